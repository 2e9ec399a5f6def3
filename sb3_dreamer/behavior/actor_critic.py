"""The losses of an actor and its critics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined, dynamics_share, starts_of
from sb3_dreamer.behavior.masks import max_entropy
from sb3_dreamer.behavior.returns import lambda_returns
from sb3_dreamer.behavior.targets import COUNTING_OWN_REWARD, Targets, v3_targets
from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.specs import Replayed


class Stream(NamedTuple):
    """One kind of reward that an actor pursues."""

    name: str
    critic: Critic
    weight: Tensor | float = 1.0
    reward: Callable[[Imagined, Runtime], Tensor] | None = None
    """(H, N) for a rollout's steps. None is the task's reward, as the world model predicts it."""
    on_replay: bool = False
    """Whether the critic also learns from the replayed rewards, with gradients into the world model."""
    has_unit_size: bool = False
    """Whether `reward` is scaled already, so that a usual one that is not 0 has size 1."""


class Advantages(NamedTuple):
    """The returns and advantages of a rollout, under one stream of rewards."""

    stream: Stream
    targets: Targets
    advantage: Tensor
    """(K, N): weighted and scaled, for the first K actions."""
    reward_size: Tensor
    """A typical reward, or the range of the returns if that is smaller, scaled as the advantages are."""
    metrics: Named


def compute_advantages(
    stream: Stream,
    actor: Actor,
    world: WorldModel,
    replayed: Replayed,
    imagined: Imagined,
    settings: Settings,
    runtime: Runtime,
) -> Advantages:
    """For an actor's rollouts out of the replayed states."""
    options, critic = settings.actor_critic_kwargs, stream.critic
    start_discount = settings.gamma * ~starts_of(replayed.is_terminal, settings)
    reward = _reward(stream, world, imagined, settings, runtime)
    # A predicted reward is never quite 0, so only the replayed ones show how large a sparse reward is.
    as_replayed = stream.reward is None and options.reward_momentum == 1
    if not stream.has_unit_size:
        runtime.defer(critic.output.calibrate, replayed.reward if as_replayed else reward)
    feature = with_task(imagined.feature, imagined.task, actor.task_size)
    with frozen(critic):
        value = runtime.run_rows(critic.target, feature.flatten(0, 1), floats_per_row=world.sizes.feature)
    value = value.view(len(feature), -1)
    targets = _targets(imagined, reward, value, start_discount, settings)

    scale = critic.return_scale(targets.returns, critic.output.unit, runtime)
    advantage = stream.weight * (targets.outcome - value[: len(targets.outcome)].detach())
    offset = world.centering.discounted_offset(world.gamma) if world.centering and stream.reward is None else 0
    metrics = {f"{stream.name}_value": value.detach().mean() + offset, f"{stream.name}_return_scale": scale}
    divisor, reward_size = scale if options.scale_returns else 1, critic.return_scale.range.minimum(critic.output.unit)
    return Advantages(stream, targets, advantage / divisor, reward_size / divisor, metrics)


def actor_loss(
    actor: Actor,
    advantages: Sequence[Advantages],
    world: WorldModel,
    imagined: Imagined,
    settings: Settings,
    runtime: Runtime,
) -> Tensor:
    """Minus the advantages of all streams, and minus the entropy's bonus."""
    options, share = settings.actor_critic_kwargs, dynamics_share(actor.spec, settings)
    objectives: list[Tensor] = []
    for _, targets, advantage, reward_size, _ in advantages:
        steps = len(advantage)
        objective = share * advantage if share else 0
        if share and options.maximize == "start":
            objective = F.pad(steps * share * advantage[:1], (0, 0, 0, steps - 1))
        if share < 1:
            objective = objective + (1 - share) * imagined.log_prob[:steps] * advantage.detach()
        if not objectives:
            legal, entropy = world.legal(imagined.feature[:steps]), imagined.entropy[:steps]
            choices = None if legal is None else max_entropy(actor.spec, legal)
            runtime.defer(actor.temperature.track, entropy, targets.actor_weight, choices)
            objective = objective + actor.temperature(entropy)
            if options.relative_entropy_scale:
                weight = options.relative_entropy_scale * reward_size
                objective = objective + actor.temperature.relative_bonus(entropy, weight)
            if imagined.barrier is not None and options.barrier_scale:
                objective = objective - options.barrier_scale * imagined.barrier[:steps]
        objectives.append((targets.actor_weight * objective).mean())
    return -torch.stack(objectives).sum()


def critic_loss(advantages: Advantages, actor: Actor, imagined: Imagined, runtime: Runtime) -> Tensor:
    """On imagined states, against their returns."""
    critic, targets, returns = advantages.stream.critic, advantages.targets, advantages.targets.returns.detach()
    runtime.defer(critic.track, returns)
    # On all states, as in `compute_advantages`, so that a recorded update makes this forward pass only once.
    feature = with_task(imagined.feature.detach(), imagined.task, actor.task_size)
    padded = returns.new_zeros(feature.shape[:2])
    padded[targets.states] = returns
    errors = runtime.run_rows(
        critic.errors, feature.flatten(0, 1), padded.flatten(), floats_per_row=imagined.feature.shape[2]
    )
    return targets.critic_weight * errors.view_as(padded)[targets.states]


def replay_loss(
    critic: Critic,
    replayed: Replayed,
    imagined_returns: Tensor | None,
    settings: Settings,
    runtime: Runtime,
) -> Tensor:
    """The critic's loss on real rewards. Its gradient reaches the replayed states too.

    The returns bootstrap from the (N,) `imagined_returns` of the states at which rollouts started, else from values.
    """
    options = settings.actor_critic_kwargs
    feature = with_task(replayed.feature, None, settings.policy_kwargs.task_size)
    with torch.no_grad():
        bootstrap = runtime.run(critic.target, feature.detach().flatten(0, 1)).view_as(replayed.reward).clone()
        if imagined_returns is not None:
            bootstrap[:: options.start_stride] = imagined_returns.view(-1, feature.shape[1])
        reward, goes_on = replayed.reward, ~replayed.is_last
        discount = settings.gamma * ~replayed.is_terminal
        returns = lambda_returns(reward[1:], discount[1:], bootstrap[1:], options.return_lambda * goes_on[1:])
    if imagined_returns is not None:
        runtime.defer(critic.track, returns)
    errors = runtime.run(critic.errors, feature.flatten(0, 1), F.pad(returns, (0, 0, 0, 1)).flatten())
    return options.replay_scale * goes_on[:-1] * errors.view_as(goes_on)[:-1]


def _reward(stream: Stream, world: WorldModel, imagined: Imagined, settings: Settings, runtime: Runtime) -> Tensor:
    """For states 1 to H, or from state 0 on if a value counts the reward of its own state."""
    if stream.reward is not None:
        reward = stream.reward(imagined, runtime)
    elif settings.actor_critic_kwargs.targets == "v3":
        reward = world.centered(imagined.reward)
    else:
        reward = world.centered(torch.cat([imagined.start_reward[None], imagined.reward]))
    return reward if stream.critic.reward_scale is None else stream.critic.reward_scale(reward, runtime)


def _targets(imagined: Imagined, reward: Tensor, value: Tensor, start_discount: Tensor, settings: Settings) -> Targets:
    options = settings.actor_critic_kwargs
    # A reward that belongs to a step has none for state 0, so its values are always counted as V3's are.
    if len(reward) < len(value):
        return v3_targets(imagined, reward, value, options.return_lambda)
    return COUNTING_OWN_REWARD[options.targets](imagined, reward, start_discount, value, options.return_lambda)
