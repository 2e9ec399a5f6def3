"""`task_weight="auto"`: the explorer and the task's actor collect in turns, and the explorer gives way.

Each pursues its own reward alone. In a weighted sum, a cost of acting would hold the explorer back before the task's
reward is found, and the bonus would distract the task's actor afterwards.
"""

from dataclasses import dataclass, field

import numpy as np

from sb3_dreamer.replay import Steps
from sb3_dreamer.training.finds import add_products, is_explained

_LONGEST_TURN = 1000
_LEAST_SHARE, _MOST_SHARE = 1 / 16, 1 / 2
_COMPARED_TURNS = 4


@dataclass
class Turns:
    """A turn is an episode of the first environment, or `_LONGEST_TURN` steps of it. The fields are plain data.

    The explorer has every turn while the action alone explains the reward: while that is constant, or a cost of acting.
    From then on it has at most half. Its share halves whenever the task's actor does as well as the explorer's best
    recent turn, and doubles when it does not.
    """

    explorers: bool = True
    """Whether the present turn is the explorer's."""
    share: float = 1.0
    credit: float = 0.0
    """The shares of past turns, less the turns that the explorer has had."""
    steps: int = 0
    total: float = 0.0
    """The present turn's return so far."""
    worst: float | None = None
    explorer_totals: list[float] = field(default_factory=list)
    products: np.ndarray | None = None
    """The sums of squares and products for regressing the reward on the action."""

    def take(self, steps: Steps, continuous: int) -> None:
        """One step of the environments, of whose encoded actions the first `continuous` entries are continuous."""
        if self.share == 1:
            self.products = add_products(
                self.products, steps.action, steps.reward, steps.terminal, continuous, directed=True
            )
        if steps.envs is not None and 0 not in steps.envs:
            return
        if steps.episode_start[0]:  # A reset may have cut the last episode short.
            self.steps, self.total = 0, 0.0
        self.steps, self.total = self.steps + 1, self.total + float(steps.reward[0])
        if steps.done[0] or self.steps == _LONGEST_TURN:
            self._judge()
            self.credit += self.share
            self.explorers = self.credit >= 1
            self.credit, self.steps, self.total = self.credit - self.explorers, 0, 0.0

    def _judge(self) -> None:
        self.worst = self.total if self.worst is None else min(self.worst, self.total)
        if not self.explorers:
            # Doing as well counts for nothing while all turns do the same.
            wins = self.total >= max(self.explorer_totals) and self.total > self.worst
            self.share = max(self.share / 2, _LEAST_SHARE) if wins else min(2 * self.share, _MOST_SHARE)
            return
        self.explorer_totals = [*self.explorer_totals, self.total][-_COMPARED_TURNS:]
        if self.products is not None and not is_explained(self.products):
            self.share, self.products = _MOST_SHARE, None
