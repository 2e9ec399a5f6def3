"""Noise on encoded actions, after the actor."""

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import ActionSpec

_MEAN_HOLD = 16


def shifted(action: Tensor, shift: Tensor) -> Tensor:
    """Adds (N, continuous) to the continuous numbers of (N, A) actions, within their bounds.

    An actor's action may lie beyond a bound, from where a small shift would never bring it back.
    """
    count = shift.shape[-1]
    return torch.cat([(action[:, :count].clamp(-1, 1) + shift).clamp(-1, 1), action[:, count:]], -1)


def add_action_noise(action: Tensor, spec: ActionSpec, kind: str, amount: float, draws: Runtime) -> Tensor:
    rows = len(action)
    if not amount:
        return action
    if kind == "normal":
        return shifted(action, amount * draws.normal(rows, spec.continuous))
    uniform = uniform_action(spec, action_noise(spec, draws, rows))
    return uniform if kind == "random" else torch.where(draws.uniform(rows, 1) < amount, uniform, action)


def ez_greedy_action(previous: Tensor, starts: Tensor, spec: ActionSpec, draws: Runtime) -> Tensor:
    """Mostly the (N, A) previous actions, and now and then, or at an episode's start, random ones.

    Half of the new continuous numbers lie on a bound, which moves a body furthest.
    """
    uniform = add_action_noise(previous, spec, "random", 1, draws)
    changes = starts[:, None] | (draws.uniform(len(previous), 1) < 1 / _MEAN_HOLD)
    return torch.where(changes, (2 * uniform).clamp(-1, 1), previous)
