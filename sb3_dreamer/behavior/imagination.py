"""Rollouts of an actor inside the world model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, action_noise, with_task
from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import dropped, frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, rollout
from sb3_dreamer.world.rssm import Carry, bounded
from sb3_dreamer.world.specs import ActionSpec


class Imagined(NamedTuple):
    """Row t of an (H, N, ...) tensor belongs to the step from state t to state t + 1."""

    feature: Tensor
    """(H + 1, N, F), with the starts in row 0."""
    action: Tensor
    """Encoded: continuous numbers on a scale of -1 to 1, then one-hot choices."""
    log_prob: Tensor
    entropy: Tensor
    """(H, N, 2): of the continuous and of the discrete part of the action."""
    reward: Tensor
    """The task's reward on arriving at state t + 1."""
    discount: Tensor
    """The discount on arriving at state t + 1."""
    survival: Tensor
    """The product of the discounts of states 0 to t, without a gradient."""
    start_reward: Tensor
    """(N,): the task's reward on arriving at state 0."""
    task: Tensor | None
    """(N, task_size): the task vector of each rollout, if `adapt` was given any."""
    decode: Callable[[Tensor], dict[str, Tensor]]
    cost: Tensor | None = None
    """With a `cost_limit`, the expected cost of arriving at state t + 1."""
    barrier: Tensor | None = None
    """`Actor.barrier`."""

    @property
    def observation(self) -> dict[str, Tensor]:
        """(H, N, ...) by key: state t + 1, decoded into the units that `predict` takes. Each access decodes anew."""
        decoded = self.decode(self.feature[1:].flatten(0, 1))
        return {key: x.unflatten(0, self.reward.shape) for key, x in decoded.items()}


def checked_reward(reward: Any, imagined: Imagined, source: str) -> Tensor:
    """What a user's function gave as the rewards of a rollout."""
    if not isinstance(reward, Tensor) or reward.shape != imagined.reward.shape:
        found = f"shape {tuple(reward.shape)}" if isinstance(reward, Tensor) else f"a {type(reward).__name__}"
        raise ValueError(
            f"{source} must return one number for each imagined step, as a tensor of shape "
            f"{tuple(imagined.reward.shape)}, but returned {found}."
        )
    return reward.float()


def dynamics_share(action: ActionSpec, settings: Settings) -> float:
    """How much of the actor's gradient is taken through the dynamics. The rest is by REINFORCE."""
    options = settings.actor_critic_kwargs
    shares = {"reinforce": 0, "dynamics": 1, "auto": not action.groups, "mix": options.dynamics_share}
    return float(shares[options.gradient])


def starts_of(steps: Tensor, settings: Settings) -> Tensor:
    """Of a batch's (T, B, ...) steps, the (N, ...) from which rollouts start."""
    return steps[:: settings.actor_critic_kwargs.start_stride].flatten(0, 1)


def imagine(
    world: WorldModel, actor: Actor, start: Tensor, settings: Settings, runtime: Runtime, tasks: Tensor | None = None
) -> Imagined:
    """Rolls out from (N, F) states. No gradient reaches them, or the world model's parameters.

    Each rollout has a task vector that is drawn from the rows of `tasks`. Without them it is the environment's.
    """
    options, horizon = settings.actor_critic_kwargs, settings.horizon
    differentiable = dynamics_share(actor.spec, settings) > 0
    rows = len(start)
    noise = None if options.mean_actions else action_noise(actor.spec, runtime, horizon, rows)
    prior_noise = world.rssm.prior_noise(runtime, horizon, rows)
    task = None if tasks is None else tasks[(runtime.uniform(rows) * len(tasks)).long().clamp(max=len(tasks) - 1)]
    rate, mask = options.imagination_dropout, None
    if rate:
        mask = dropped(start.new_ones(()), rate, runtime.uniform(horizon + 1, *start.shape))
    driver = Driver(_choose, (world, actor, task, differentiable, options.closed_loop), (noise, mask))
    # The first step asks for a gradient as the later ones do, so that one compiled graph serves them all.
    start = start.detach().requires_grad_(differentiable)
    clip = options.rollout_gradient_clip
    feature, action, distribution = rollout(world, start, driver, horizon, prior_noise, runtime, gradient_clip=clip)
    feature = feature if mask is None else feature * mask
    return score_rollout(world, actor, feature, action, distribution, task, runtime)


def score_rollout(
    world: WorldModel,
    actor: Actor,
    feature: Tensor,
    action: Tensor,
    distribution: list[Tensor],
    task: Tensor | None,
    runtime: Runtime,
) -> Imagined:
    """States, actions and the actor's distributions, with what the world model and the actor make of them."""
    with frozen(world):
        predictions = runtime.run_rows(world.predict, feature.flatten(0, 1), floats_per_row=feature.shape[2])
        cost = None
        if world.cost_head is not None:
            rows = feature[1:].flatten(0, 1)
            cost = runtime.run_rows(world.cost_head.forward, rows, floats_per_row=rows.shape[1]).view(len(action), -1)
    reward, discount = (x.view(len(feature), -1) for x in predictions)
    log_prob, entropy = actor.score(distribution, action)
    survival = discount[:-1].detach().cumprod(0)
    steps = bounded(action), log_prob, entropy, reward[1:], discount[1:], survival
    return Imagined(feature, *steps, reward[0], task, world.decode, cost, actor.barrier(distribution, entropy))


def _choose(
    carry: Carry,
    world: WorldModel,
    actor: Actor,
    task: Tensor | None,
    differentiable: bool,
    closed_loop: bool,
    noise: Tensor | None,
    mask: Tensor | None,
) -> tuple[Tensor, ...]:
    """The actor's action, and its distribution."""
    seen = carry if closed_loop else carry.detach()
    seen = with_task(seen if mask is None else seen * mask, task, actor.task_size)
    legal = world.legal(carry)
    distribution = actor(seen, legal)
    with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
        action = actor.sample(distribution, noise)
        if actor.slow is not None:
            # The slow actor's choice, with the online actor's gradient.
            action = action + (actor.sample(actor(seen, legal, slow=True), noise) - action).detach()
    return action, *distribution
