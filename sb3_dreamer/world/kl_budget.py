"""Keeps noisy observations from crowding the rest out of the state.

A state that must redraw dozens of unforeseeable numbers has no room for the few that steer the task. So while more
than a budget of news enters it at each step, numbers count for less in reconstruction, and the least for those that do
not carry over from step to step. Within the budget all count in full: a cue does not carry over either.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.moments import move_towards
from sb3_dreamer.world.specs import ObservationSpec

_PERSISTENCE_RATE, _PRESSURE_RATE, _MOST_PRESSURE = 0.02, 0.05, 7.0


class KLBudget(nn.Module):
    persistence: Tensor
    """Of each observed number, the correlation with its value one step earlier."""
    pressure: Tensor
    """Minus the log of the weight of a number with no persistence."""

    def __init__(self, vectors: Mapping[str, ObservationSpec], nats: float) -> None:
        super().__init__()
        edges = [0, *accumulate(spec.size for spec in vectors.values())]
        self.places = {key: slice(*ends) for key, ends in zip(vectors, pairwise(edges), strict=True)}
        self.nats = nats
        self.register_buffer("persistence", torch.ones(edges[-1]))
        self.register_buffer("pressure", torch.zeros(()))

    def weights(self, key: str) -> Tensor:
        """For each number of a vector, between 0 and 1."""
        return torch.exp(self.pressure * (self.persistence[self.places[key]].square() - 1))

    def adapt(self, inputs: Mapping[str, Tensor], is_first: Tensor, kl: Tensor) -> None:
        """Takes in the (T, B, ...) vectors of a batch, and its mean divergence in nats."""
        x = torch.cat([inputs[key] for key in self.places], -1)
        x, follows = x - x.mean((0, 1)), ~is_first[1:, :, None]
        pairs = torch.stack([x[1:] * x[:-1], (x[1:].square() + x[:-1].square()) / 2])
        covariance, variance = ranks.mean((pairs * follows).sum((1, 2)))
        move_towards(self.persistence, covariance / variance, _PERSISTENCE_RATE)
        excess = (ranks.mean(kl) / self.nats - 1).nan_to_num().clamp(max=1)
        self.pressure.add_(_PRESSURE_RATE * excess).clamp_(0, _MOST_PRESSURE)
