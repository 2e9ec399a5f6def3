"""The one way in which the world model is rolled forward without observations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.nn.clipping import clip_row_gradients
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rssm import Carry, PriorNoise


class Driver(NamedTuple):
    """Where a rollout's actions come from: `choose(carry, *constants, *(x[t] for x in sequences))` at step t.

    `choose` is a pure function, which is compiled together with the step. It returns the (N, A) action, followed by
    anything else that is to be kept of each step.
    """

    choose: Callable[..., tuple[Tensor, ...]]
    constants: tuple[Any, ...] = ()
    sequences: tuple[Tensor | None, ...] = ()


class Rollout(NamedTuple):
    feature: Tensor
    """(H + 1, N, F), with the starts in row 0."""
    action: Tensor
    """(H, N, A)"""
    kept: list[Tensor]
    """(H, N, ...): the driver's further results."""


def open_loop(actions: Tensor) -> Driver:
    """Takes these (H, N, A) actions, whatever happens."""
    return Driver(_given, sequences=(actions,))


def _given(carry: Carry, action: Tensor) -> tuple[Tensor]:
    return (action,)


def rollout(
    world: WorldModel,
    start: Carry,
    driver: Driver,
    steps: int,
    noise: PriorNoise,
    runtime: Runtime,
    absorbing: bool = False,
    gradient_clip: float = 0.0,
) -> Rollout:
    """Takes `steps` steps, with `noise` from `RSSM.prior_noise`. No gradient reaches the world model's parameters.

    If `absorbing`, a state that ends the episode stays as it is, so that no later action has an effect.
    `gradient_clip` limits what a state gets from later steps, and not from what is predicted of the state itself.
    """
    carries, results = [start], []
    with frozen(world):
        for t in range(steps):
            inputs = *driver.constants, *(None if x is None else x[t] for x in driver.sequences)
            carry = clip_row_gradients(carries[-1], gradient_clip)
            carry, *result = runtime.run_step(_step, world, carry, driver.choose, inputs, noise.at(t), absorbing)
            carries.append(carry)
            results.append(result)
    action, *kept = map(torch.stack, zip(*results, strict=True))
    return Rollout(torch.stack(carries), action, kept)


def _step(
    world: WorldModel,
    carry: Carry,
    choose: Callable[..., tuple[Tensor, ...]],
    inputs: tuple[Any, ...],
    noise: PriorNoise,
    absorbing: bool,
) -> tuple[Tensor, ...]:
    action, *kept = choose(carry, *inputs)
    following = world.rssm.imagine(carry, action, *noise)
    if absorbing:
        following = torch.where(world.terminal_probability(carry)[:, None] > 0.5, carry, following)
    return following, action, *kept
