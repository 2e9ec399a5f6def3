"""Reward centring, so that a constant added to every reward does not drown their differences.

The reward head predicts the reward less an offset. Critics predict the value less what the offset alone is worth. That
is potential-based shaping with a constant potential (Ng et al. 1999), so it changes no policy's rank: where episodes
terminate, the offset comes back as a reward for going on.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks

# Without a discount or terminations, the offset would be worth infinitely much.
_MAX_HORIZON = 1000


class Centering(nn.Module):
    offset: Tensor
    """Of the first batch's rewards, without their outer 5%, the one nearest to 0. It is 0 if they have both signs."""
    terminal_rate: Tensor
    """The share of that batch's steps that are terminal."""
    is_fitted: Tensor
    has_terminated: Tensor
    """Until an episode has, imagination ends none: the continue head's small errors would scale with the offset."""
    value_offset: Tensor
    """What the task's critic leaves out of its values."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("offset", "terminal_rate", "value_offset"):
            self.register_buffer(name, torch.zeros(()))
        for name in ("is_fitted", "has_terminated"):
            self.register_buffer(name, torch.tensor(False))

    def fit(self, reward: Tensor, is_first: Tensor, is_terminal: Tensor) -> None:
        """Only the first batch counts. An episode's first row has no reward."""
        reward, is_first, is_terminal = (ranks.all_gather(x.flatten()) for x in (reward, is_first, is_terminal))
        count = (~is_first).sum()
        ordered, outer = reward.masked_fill(is_first, torch.inf).sort().values, count // 20
        low, high = ordered.gather(0, torch.stack([outer, (count - 1 - outer).clamp(min=0)]))
        offset = low.clamp(min=0) + high.clamp(max=0)
        is_new = ~self.is_fitted & offset.isfinite()
        self.offset.copy_(torch.where(is_new, offset, self.offset))
        self.terminal_rate.copy_(torch.where(is_new, is_terminal.sum() / count, self.terminal_rate))
        self.is_fitted |= is_new

    def note_terminations(self, is_terminal: Tensor) -> None:
        self.has_terminated |= ranks.mean(is_terminal.any().float()) > 0

    def potential(self, gamma: float) -> Tensor:
        """The discounted sum of the offset, over an episode that terminates at `terminal_rate`."""
        return self.offset / (1 - self._usual_discount(gamma))

    def shaped(self, reward: Tensor, discount: Tensor, gamma: float) -> Tensor:
        """`reward + (discount - 1) * potential`, in an order that cancels the offset exactly."""
        return (reward - self.offset) + (discount - self._usual_discount(gamma)) * self.potential(gamma)

    def set_value_offset(self, offset: Tensor) -> None:
        self.value_offset.copy_(offset)

    def _usual_discount(self, gamma: float) -> Tensor:
        return (gamma * (1 - self.terminal_rate)).clamp(max=1 - 1 / _MAX_HORIZON)
