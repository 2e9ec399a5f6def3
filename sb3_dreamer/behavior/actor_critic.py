"""The losses of an actor and its critics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined, dynamics_share, starts_of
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


class Rated(NamedTuple):
    """What one stream makes of a rollout."""

    stream: Stream
    targets: Targets
    advantage: Tensor
    """(K, N): weighted and scaled, for the first K actions."""
    metrics: Named


def rate(
    stream: Stream,
    actor: Actor,
    world: WorldModel,
    batch: Batch,
    imagined: Imagined,
    settings: Settings,
    runtime: Runtime,
) -> Rated:
    """The returns and advantages of an actor's rollouts out of the batch's states. They move the critic's scales."""
    options, critic, reward = settings.actor_critic_kwargs, stream.critic, _reward(stream, imagined, settings, runtime)
    # A predicted reward is never quite 0, so only the replayed ones show how large a sparse reward is.
    as_replayed = stream.reward is None and options.reward_momentum == 1
    critic.output.calibrate(world.clipped(batch.reward) if as_replayed else reward)
    feature = with_task(imagined.feature, imagined.task, actor.task_size)
    with frozen(critic):
        value = runtime.run_rows(critic.target, feature.flatten(0, 1), floats_per_row=world.sizes.feature)
    value = value.view(len(feature), -1)
    start_discount = settings.gamma * ~starts_of(batch.is_terminal, settings)
    targets = _targets(imagined, reward, value, start_discount, settings)

    scale = critic.return_scale(targets.returns, critic.output.unit)
    advantage = stream.weight * (targets.outcome - value[: len(targets.outcome)].detach())
    metrics = {f"{stream.name}_value": value.detach().mean(), f"{stream.name}_return_scale": scale}
    return Rated(stream, targets, advantage / scale if options.scale_returns else advantage, metrics)


def actor_loss(
    actor: Actor, ratings: Sequence[Rated], world: WorldModel, imagined: Imagined, settings: Settings
) -> Tensor:
    """Minus the advantages of all streams, and minus the entropy's bonus."""
    share = dynamics_share(actor.spec, settings)
    objectives: list[Tensor] = []
    for _, targets, advantage, _ in ratings:
        steps = len(advantage)
        objective = share * advantage if share else 0
        if share < 1:
            objective = objective + (1 - share) * imagined.log_prob[:steps] * advantage.detach()
        if not objectives:
            legal = world.legal(imagined.feature[:steps])
            choices = None if legal is None else max_entropy(actor.spec, legal)
            objective = objective + actor.temperature(imagined.entropy[:steps], targets.actor_weight, choices)
        objectives.append((targets.actor_weight * objective).mean())
    return -torch.stack(objectives).sum()


def critic_loss(rated: Rated, actor: Actor, imagined: Imagined, runtime: Runtime) -> Tensor:
    """On imagined states, against their returns."""
    critic, targets, returns = rated.stream.critic, rated.targets, rated.targets.returns.detach()
    critic.track(returns)
    feature = with_task(imagined.feature[targets.states].detach(), imagined.task, actor.task_size).flatten(0, 1)
    errors = runtime.run_rows(critic.errors, feature, returns.flatten(), floats_per_row=imagined.feature.shape[2])
    return targets.critic_weight * errors.view_as(returns)


def replay_loss(
    rated: Rated, actor: Actor, world: WorldModel, observed: Observed, settings: Settings, runtime: Runtime
) -> Tensor:
    """The critic's loss on real rewards, which bootstrap from the imagined return of each replayed state."""
    options, critic, batch = settings.actor_critic_kwargs, rated.stream.critic, observed.batch
    feature = with_task(observed.feature, None, actor.task_size)
    with torch.no_grad():
        bootstrap = rated.targets.returns[0].view(-1, feature.shape[1])
        if options.start_stride > 1:
            # States from which nothing was imagined fall back on their value.
            value = runtime.run(critic.target, feature.detach())
            value[:: options.start_stride] = bootstrap
            bootstrap = value
        reward, discount, goes_on = world.clipped(batch.reward), settings.gamma * ~batch.is_terminal, ~batch.is_last
        returns = lambda_returns(reward[1:], discount[1:], bootstrap[1:], options.return_lambda * goes_on[1:])
    critic.track(returns)
    errors = runtime.run(critic.errors, feature[:-1].flatten(0, 1), returns.flatten())
    return options.replay_scale * goes_on[:-1] * errors.view_as(returns)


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
