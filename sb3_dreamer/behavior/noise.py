"""Noise on encoded actions, and the draws from which an actor collects."""

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import ActionSpec

_MEAN_HOLD = 16
# Of the AR(1) processes that are added to white noise. The sum's spectrum is close to 1/f for periods up to 100 steps.
_CORRELATIONS = (0.7, 0.95)


def pink_noise(white: Tensor, processes: Tensor | None, draws: Runtime) -> tuple[Tensor, Tensor]:
    """Unit normals that are correlated in time, from (N, D) independent ones, and the `processes` for the next call."""
    correlation = torch.tensor(_CORRELATIONS)[:, None, None]
    new = draws.normal(len(_CORRELATIONS), *white.shape)
    if processes is not None and processes.shape == new.shape:
        new = correlation * processes + (1 - correlation**2).sqrt() * new
    return (white + new.sum(0)) / (1 + len(new)) ** 0.5, new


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
