"""`continued_share`: rollouts that go on where earlier ones ended.

An actor learns what to do within a horizon of the states at which its rollouts start. While it collects, the replay
holds the states that it leads to. While an explorer collects, or under a new reward, the replay may never hold them:
a pole that stands still, or a steady gait. Only imagination gets there.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime

# Fixed, so that a saved model can go on with any batch. A larger one takes each end several times.
_ROWS = 128


class Continuation(nn.Module):
    """The last states of the task actor's latest rollouts, and the chance that each episode goes on there."""

    ends: Tensor
    chances: Tensor

    def __init__(self, feature: int, share: float) -> None:
        super().__init__()
        self.share = share
        self.register_buffer("ends", torch.zeros(_ROWS, feature))
        self.register_buffer("chances", torch.zeros(_ROWS))

    def starts(self, replayed: Tensor, is_terminal: Tensor, runtime: Runtime) -> Tensor:
        """The (N, F) replayed states, of which some give way to ends. Terminal ones stay, as they have no value."""
        rows = torch.arange(len(replayed), device=replayed.device) % _ROWS
        goes_on = (runtime.uniform(len(rows)) < self.share * self.chances[rows]) & ~is_terminal
        return torch.where(goes_on[:, None], self.ends[rows], replayed)

    def keep(self, last_states: Tensor, survival: Tensor) -> None:
        """Stores the (N, F) last states of a batch of rollouts, with the probability that each goes on."""
        own = last_states, survival
        # All ranks keep the same rows, some of each one's, because one file holds the state of them all.
        ends, chances = (ranks.all_gather(x[:_ROWS])[:: ranks.count()] for x in own)
        # An update that is not finite is skipped, and must not spoil the next.
        self.ends[: len(ends)] = ends.nan_to_num(0, 0, 0)
        self.chances[: len(ends)] = torch.where(ends.isfinite().all(-1), chances.nan_to_num(), 0)
