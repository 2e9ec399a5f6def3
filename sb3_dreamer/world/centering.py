"""Reward centring, so that a constant added to every reward does not drown their differences.

The reward head predicts the reward less an offset. Critics predict the value less what the offset alone is worth. That
is potential-based shaping with a constant potential (Ng et al. 1999), so it changes no policy's rank: where episodes
terminate, the offset comes back as a reward for going on.

Rewards that are constant, or near 0 for their spread, are left as they are. Under a constant cost, values that start
at 0 are optimistic, and that is how such a task's goal is found.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks

# Without a discount or terminations, the offset would be worth infinitely much.
_MAX_HORIZON = 1000
# In ranges of the rewards.
_LEAST_OFFSET = 2


class Centering(nn.Module):
    offset: Tensor
    """From the first batch whose rewards vary: without their outer 5%, the one that is nearest to 0."""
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

    def is_due(self, reward: Tensor, is_first: Tensor) -> Tensor:
        """1 if `fit` is to be called with this batch, else 0. An episode's first row has no reward."""
        varies = reward.masked_fill(is_first, -torch.inf).max() > reward.masked_fill(is_first, torch.inf).min()
        return ((ranks.mean(varies.float()) > 0) & ~self.is_fitted).float()

    def fit(self, reward: Tensor, is_first: Tensor, is_terminal: Tensor) -> bool:
        """Chooses the offset for good. Returns whether there is one."""
        reward, is_first, is_terminal = (ranks.all_gather(x.flatten()) for x in (reward, is_first, is_terminal))
        ordered = sorted(x for x, skipped in zip(reward.tolist(), is_first.tolist(), strict=True) if not skipped)
        low, high = ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]
        offset = max(low, 0) + min(high, 0)
        self.is_fitted.fill_(True)
        if abs(offset) <= _LEAST_OFFSET * (high - low or ordered[-1] - ordered[0]):
            return False
        self.offset.fill_(offset)
        self.terminal_rate.copy_(is_terminal.sum() / len(ordered))
        return True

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
