"""Adaptive weight decay, driven by the gap between the loss on new and on replayed data.

The recurrent state tells every replayed step from every other by its history, so the model can overfit to the outcomes
of stochastic steps. Weight decay stops that, but it also wipes out the weak signals from which memory is learned. So
weights decay only as far as new steps show the need.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.layers import shrink_weights
from sb3_dreamer.nn.moments import move_towards

_RATE, _MOST = 0.01, 2.5
# In weighted nats for each step: the gaps at which the decay sets in, and at which it is whole.
_HARMLESS, _SEVERE = 0.05, 0.3


class Overfitting(nn.Module):
    gap: Tensor
    """A moving average of how much worse steps are predicted before they have been trained on."""
    usual: Tensor
    """The error of the latest replayed windows, or 0 before any. With many environments, a batch may hold none."""

    def __init__(self, decay: float) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("gap", torch.zeros(()))
        self.register_buffer("usual", torch.zeros(()))

    @torch.no_grad()
    def measure(self, errors: Tensor, fresh: Tensor) -> None:
        """From (T, B) errors, and (B,) whether each window is new. Those count alike, however many come at once."""
        kinds = torch.stack([fresh, ~fresh]).float()
        counts = ranks.mean(kinds.sum(1))
        new, replayed = ranks.mean(kinds @ errors.mean(0)) / counts
        move_towards(self.usual, replayed, 1.0)
        rate = (self.usual != 0) * (1 - (1 - _RATE) ** counts[0])
        # One surprising window must not count for many.
        move_towards(self.gap, (new - self.usual).clamp(-_MOST, _MOST), rate)

    @torch.no_grad()
    def shrink(self, networks: Iterable[nn.Module]) -> None:
        """Decays the weights that are being trained."""
        need = ((self.gap - _HARMLESS) / (_SEVERE - _HARMLESS)).clamp(0, 1)
        shrink_weights(networks, self.decay * need)
