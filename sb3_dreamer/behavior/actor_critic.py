"""The losses of an actor and its critics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined, follows_dynamics, imagine
from sb3_dreamer.behavior.returns import lambda_returns
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.specs import Observed


def task_reward(imagined: Imagined, runtime: Runtime) -> Tensor:
    return imagined.reward


class Stream(NamedTuple):
    """One kind of reward that an actor pursues."""

    name: str
    critic: Critic
    weight: float = 1.0
    reward: Callable[[Imagined, Runtime], Tensor] = task_reward
    on_replay: bool = False
    """Whether the critic also learns from the replayed rewards, with gradients into the world model."""


def actor_critic_losses(
    name: str,
    actor: Actor,
    streams: Sequence[Stream],
    world: WorldModel,
    observed: Observed,
    settings: Settings,
    runtime: Runtime,
) -> tuple[Named, Named]:
    """Weighted loss terms and metrics, from one rollout of the actor called `name`."""
    options = settings.actor_critic_kwargs
    dynamics, imagined = follows_dynamics(actor, settings), imagine(world, actor, observed.feature, settings, runtime)
    feature, survival, width = imagined.feature, imagined.survival, world.sizes.feature
    losses, metrics = {}, {f"{name}_entropy": imagined.entropy.detach().mean()}
    objective = options.entropy_scale * imagined.entropy

    for stream in streams:
        critic, reward = stream.critic, stream.reward(imagined, runtime)
        with frozen(critic):
            value = runtime.run_rows(critic.value, feature.flatten(0, 1), floats_per_row=width).view(len(feature), -1)
        returns = lambda_returns(reward, imagined.discount, value[1:], options.return_lambda)
        scale = critic.return_scale(returns)
        advantage = stream.weight * (returns - value[:-1].detach()) / scale
        objective = objective + (advantage if dynamics else imagined.log_prob * advantage.detach())

        returns = returns.detach()
        rows = feature[:-1].detach().flatten(0, 1), returns.flatten()
        losses[stream.name] = (survival.flatten() * runtime.run_rows(critic.errors, *rows, floats_per_row=width)).mean()
        if stream.on_replay and options.replay_scale:
            losses[f"{stream.name}_replay"] = _replay_loss(critic, observed, returns[0], settings, runtime)
        metrics |= {f"{stream.name}_value": value.detach().mean(), f"{stream.name}_return_scale": scale}

    losses[name] = -(survival * objective).mean()
    return losses, metrics


def _replay_loss(
    critic: Critic, observed: Observed, imagined_return: Tensor, settings: Settings, runtime: Runtime
) -> Tensor:
    """The critic's loss on real rewards, which bootstrap from the imagined return of each replayed state."""
    options, batch, feature = settings.actor_critic_kwargs, observed.batch, observed.feature
    with torch.no_grad():
        bootstrap = imagined_return.view(-1, feature.shape[1])
        if options.start_stride > 1:
            # States from which nothing was imagined fall back on their value.
            value = runtime.run(critic.value, feature.detach())
            value[:: options.start_stride] = bootstrap
            bootstrap = value
        discount, goes_on = settings.gamma * ~batch.is_terminal[1:], ~batch.is_last
        returns = lambda_returns(batch.reward[1:], discount, bootstrap[1:], options.return_lambda * goes_on[1:])
    errors = runtime.run(critic.errors, feature[:-1].flatten(0, 1), returns.flatten())
    return options.replay_scale * (goes_on[:-1].flatten() * errors).mean()
