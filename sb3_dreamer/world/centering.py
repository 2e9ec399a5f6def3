"""Reward centring, so that a constant added to every reward does not drown their differences.

The reward head and the critics learn the rewards less an offset. That changes no policy's rank as long as no step
terminates, or every step does, as in a bandit. Once there have been both kinds, the offset is part of the task, and is
no longer taken out.

Rewards that are constant, or near 0 for their range, are left as they are. Under a constant cost, values that start at
0 are optimistic, and that is how such a task's goal is found.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks

# In ranges of the rewards.
_LEAST_OFFSET = 2
# Without a discount, the offset would be worth infinitely much.
_MAX_HORIZON = 1000


class Centering(nn.Module):
    """The methods take a batch's tensors. An episode's first row is no step, and has no reward."""

    offset: Tensor
    """From the first batch whose rewards vary: without their outer 5%, the one that is nearest to 0."""
    is_fitted: Tensor
    has_terminated: Tensor
    """Until an episode has, imagination ends none."""
    has_continued: Tensor
    value_offset: Tensor
    """What the task's critic leaves out of its values."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("offset", "value_offset"):
            self.register_buffer(name, torch.zeros(()))
        for name in ("is_fitted", "has_terminated", "has_continued"):
            self.register_buffer(name, torch.tensor(False))

    def note_terminations(self, is_first: Tensor, is_terminal: Tensor) -> None:
        self.has_terminated |= _anywhere(is_terminal)
        self.has_continued |= _anywhere(~(is_terminal | is_first))

    def is_due(self, reward: Tensor, is_first: Tensor) -> Tensor:
        """1 if `fit` is to be called with this batch, else 0."""
        varies = reward.masked_fill(is_first, -torch.inf).max() > reward.masked_fill(is_first, torch.inf).min()
        return ((_anywhere(varies) & ~self.is_fitted) | (self._is_mixed & (self.offset != 0))).float()

    def fit(self, reward: Tensor, is_first: Tensor) -> bool:
        """Chooses the offset. Returns whether it has changed."""
        rewards, firsts = (ranks.all_gather(x.flatten()).tolist() for x in (reward, is_first))
        ordered = sorted(x for x, skipped in zip(rewards, firsts, strict=True) if not skipped)
        low, high = ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]
        offset, before = max(low, 0) + min(high, 0), float(self.offset)
        is_large = abs(offset) > _LEAST_OFFSET * (high - low or ordered[-1] - ordered[0])
        self.offset.fill_(offset if is_large and not self._is_mixed else 0)
        self.is_fitted.fill_(True)
        return float(self.offset) != before

    def discounted_offset(self, gamma: float) -> Tensor:
        """The sum of the offset over an episode."""
        return self.offset / (1 - gamma * self.has_continued).clamp(min=1 / _MAX_HORIZON)

    def set_value_offset(self, offset: Tensor) -> None:
        self.value_offset.copy_(offset)

    @property
    def _is_mixed(self) -> Tensor:
        return self.has_terminated & self.has_continued


def _anywhere(condition: Tensor) -> Tensor:
    """Whether it holds for an entry on any rank."""
    return ranks.mean(condition.any().float()) > 0
