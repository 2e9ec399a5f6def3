"""The losses of an actor and its critics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined, dynamics_share
from sb3_dreamer.behavior.masks import max_entropy
from sb3_dreamer.behavior.returns import lambda_returns
from sb3_dreamer.behavior.targets import COUNTING_OWN_REWARD, Targets, v3_targets
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.specs import Batch, Observed


class Stream(NamedTuple):
    """One kind of reward that an actor pursues."""

    name: str
    critic: Critic
    weight: float = 1.0
    reward: Callable[[Imagined, Runtime], Tensor] | None = None
    """(H, N) for a rollout's steps. None is the task's reward, as the world model predicts it."""
    on_replay: bool = False
    """Whether the critic also learns from the replayed rewards, with gradients into the world model."""


def actor_critic_losses(
    name: str,
    actor: Actor,
    streams: Sequence[Stream],
    world: WorldModel,
    observed: Observed,
    imagined: Imagined,
    settings: Settings,
    runtime: Runtime,
) -> tuple[Named, Named]:
    """Weighted loss terms and metrics, from the rollouts of the actor called `name` out of the observed states."""
    options, share, width = settings.actor_critic_kwargs, dynamics_share(actor.spec, settings), world.sizes.feature
    feature = with_task(imagined.feature, imagined.task, actor.task_size)
    start_discount = settings.gamma * ~observed.batch.is_terminal[:: options.start_stride].flatten()
    losses, metrics = {}, {f"{name}_entropy": imagined.entropy.detach().sum(-1).mean()}
    objectives: list[Tensor] = []

    for stream in streams:
        critic, reward = stream.critic, _reward(stream, imagined, settings, runtime)
        # A predicted reward is never quite 0, so only the replayed ones show how large a sparse reward is.
        as_replayed = stream.reward is None and options.reward_momentum == 1
        critic.output.calibrate(world.clipped(observed.batch.reward) if as_replayed else reward)
        with frozen(critic):
            value = runtime.run_rows(critic.target, feature.flatten(0, 1), floats_per_row=width).view(len(feature), -1)
        targets = _targets(imagined, reward, value, start_discount, settings)
        critic.track(targets.returns)

        scale, steps = critic.return_scale(targets.returns, critic.output.unit), len(targets.outcome)
        advantage = stream.weight * (targets.outcome - value[:steps].detach())
        advantage = advantage / scale if options.scale_returns else advantage
        objective = share * advantage if share else 0
        if share < 1:
            objective = objective + (1 - share) * imagined.log_prob[:steps] * advantage.detach()
        if not objectives:
            legal = world.legal(imagined.feature[:steps])
            choices = None if legal is None else max_entropy(actor.spec, legal)
            objective = objective + actor.temperature(imagined.entropy[:steps], targets.actor_weight, choices)
        objectives.append((targets.actor_weight * objective).mean())

        returns = targets.returns.detach()
        rows = feature[targets.states].detach().flatten(0, 1), returns.flatten()
        errors = runtime.run_rows(critic.errors, *rows, floats_per_row=width)
        losses[stream.name] = targets.critic_weight * errors.view_as(returns)
        if stream.on_replay and options.replay_scale:
            replayed = observed.batch._replace(reward=world.clipped(observed.batch.reward))
            states = with_task(observed.feature, None, actor.task_size)
            losses[f"{stream.name}_replay"] = _replay_loss(critic, states, replayed, returns[0], settings, runtime)
        metrics |= {f"{stream.name}_value": value.detach().mean(), f"{stream.name}_return_scale": scale}

    losses[name] = -torch.stack(objectives).sum()
    return losses, metrics


def _reward(stream: Stream, imagined: Imagined, settings: Settings, runtime: Runtime) -> Tensor:
    """For states 1 to H, or from state 0 on if a value counts the reward of its own state."""
    if stream.reward is not None:
        reward = stream.reward(imagined, runtime)
    elif settings.actor_critic_kwargs.targets == "v3":
        reward = imagined.reward
    else:
        reward = torch.cat([imagined.start_reward[None], imagined.reward])
    return stream.critic.reward_scale(reward)


def _targets(imagined: Imagined, reward: Tensor, value: Tensor, start_discount: Tensor, settings: Settings) -> Targets:
    options = settings.actor_critic_kwargs
    # A reward that belongs to a step has none for state 0, so its values are always counted as V3's are.
    if len(reward) < len(value):
        return v3_targets(imagined, reward, value, options.return_lambda)
    return COUNTING_OWN_REWARD[options.targets](imagined, reward, start_discount, value, options.return_lambda)


def _replay_loss(
    critic: Critic, feature: Tensor, batch: Batch, imagined_return: Tensor, settings: Settings, runtime: Runtime
) -> Tensor:
    """The critic's loss on real rewards, which bootstrap from the imagined return of each replayed state."""
    options = settings.actor_critic_kwargs
    with torch.no_grad():
        bootstrap = imagined_return.view(-1, feature.shape[1])
        if options.start_stride > 1:
            # States from which nothing was imagined fall back on their value.
            value = runtime.run(critic.target, feature.detach())
            value[:: options.start_stride] = bootstrap
            bootstrap = value
        discount, goes_on = settings.gamma * ~batch.is_terminal[1:], ~batch.is_last
        returns = lambda_returns(batch.reward[1:], discount, bootstrap[1:], options.return_lambda * goes_on[1:])
    critic.track(returns)
    errors = runtime.run(critic.errors, feature[:-1].flatten(0, 1), returns.flatten())
    return options.replay_scale * goes_on[:-1] * errors.view_as(returns)
