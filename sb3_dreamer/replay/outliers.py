"""Keeps one outlying reward, such as a sensor's glitch, from outweighing all others."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sb3_dreamer.replay.buffer import Windows

_FIRST_TERMINATIONS = 3


@dataclass
class RewardRange:
    """The two highest and the two lowest rewards that have been replayed, each from a different step.

    A reward far outside the range of all others is clipped until a second step confirms it. The first terminations
    have nothing to be compared with, and count in full: they may be the only times that the goal was reached.
    """

    highest: list[tuple[float, int]] = field(default_factory=list)
    """Rewards with the numbers of their rows, the highest first."""
    lowest: list[tuple[float, int]] = field(default_factory=list)
    """The same, of the negated rewards."""
    terminal_rows: list[int] = field(default_factory=list)
    """Those of the first terminations."""

    def renumbered(self, shift: int) -> "RewardRange":
        """For a replay whose rows' numbers are lower by `shift`."""
        highest, lowest = ([(value, row - shift) for value, row in pairs] for pairs in (self.highest, self.lowest))
        return RewardRange(highest, lowest, [row - shift for row in self.terminal_rows])

    def clipped(self, windows: "Windows", limit: float) -> "Windows":
        """Takes in the windows, and clips their rewards to within `limit` times the range of the others."""
        counted = ~windows.is_first
        if len(self.terminal_rows) < _FIRST_TERMINATIONS:
            self.terminal_rows = sorted({*self.terminal_rows, *windows.rows[windows.is_terminal].tolist()})
            counted &= ~windows.is_terminal
        reward, rows = windows.reward[counted], windows.rows[counted]
        self.highest, self.lowest = _top_two(self.highest, reward, rows), _top_two(self.lowest, -reward, rows)
        if len(self.highest) < 2 or (high := self.highest[1][0]) <= (low := -self.lowest[1][0]):
            return windows
        margin = limit * (high - low)
        return windows._replace(
            reward=np.where(counted, windows.reward.clip(low - margin, high + margin), windows.reward)
        )


def _top_two(known: list[tuple[float, int]], values: np.ndarray, rows: np.ndarray) -> list[tuple[float, int]]:
    higher = values > (known[1][0] if len(known) == 2 else -np.inf)
    pairs = sorted([*known, *zip(values[higher].tolist(), rows[higher].tolist(), strict=True)])
    highest_by_row = {row: value for value, row in pairs}
    return sorted(((value, row) for row, value in highest_by_row.items()), reverse=True)[:2]
