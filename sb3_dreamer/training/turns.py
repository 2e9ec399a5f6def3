"""Who collects: an actor, or after a turn in which it found no reward, held random actions (εz-greedy).

An actor that has seen no reward draws independent actions, which cancel out. One that has seen a few may chase an error
of the model. With `task_weight="auto"`, the actors' turns are shared between the explorer and the task's actor. Each
pursues its own reward alone: in a weighted sum, a cost of acting would hold the explorer back before the task's reward
is found, and the bonus would distract the task's actor afterwards.
"""

from dataclasses import dataclass, field

import numpy as np

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.replay import SequenceReplayBuffer, Steps
from sb3_dreamer.training.reward_detection import add_products, has_state_dependent_reward, is_explained

_LONGEST_TURN = 1000
# The search must end: where the only rewards are rare penalties, a good actor finds none.
_FINDS = 10
_LEAST_SHARE, _MOST_SHARE = 1 / 16, 1 / 2
_COMPARED_TURNS = 4


@dataclass
class Turns:
    """A turn ends with an episode of the first environment, or after `_LONGEST_TURN` steps. The fields are plain data.

    A turn finds a reward unless the action alone explains its rewards: unless they are constant, or a cost of acting.
    Until one has, the explorer has all of the actors' turns. From then on it has at most half. Its share halves
    whenever the task's actor does as well as the explorer's best recent turn, and doubles when it does not.
    """

    finds_left: int | None = None
    """How many more turns must find a reward before the search ends for good, or None before the first step."""
    stalled: bool = False
    """Whether the search goes on, and the latest turn of an actor found no reward."""
    searching: bool = False
    """Whether held random actions have the present turn."""
    explorers: bool = True
    """Whether the actors' present or latest turn is the explorer's."""
    share: float = 1.0
    credit: float = 0.0
    """The shares of past turns, less the turns that the explorer has had."""
    steps: int = 0
    episodes: int = 0
    total: float = 0.0
    """The present turn's sum of rewards, in the first environment."""
    worst: float | None = None
    explorer_totals: list[float] = field(default_factory=list)
    products: np.ndarray | None = None
    """The present turn's sums of squares and products, for regressing the reward on the action."""

    def end_search(self) -> None:
        self.finds_left, self.stalled, self.searching = 0, False, False

    def end_search_if_prepared(self, actor: Actor, buffer: SequenceReplayBuffer) -> None:
        """Before the first step. A policy that was learned in another way may find no reward because it never errs."""
        # Biases start at zero. Unlike a count of updates, they also show weights that were copied from another model.
        biases = (parameter for name, parameter in actor.named_parameters() if name.endswith("bias"))
        if self.finds_left is None and (
            any(bias.any() for bias in biases) or has_state_dependent_reward(buffer, actor)
        ):
            self.end_search()

    def record(self, steps: Steps, continuous: int, shortest: int, shared: bool) -> None:
        """One step of the environments, of whose encoded actions the first `continuous` entries are continuous.

        A turn has at least `shortest` steps of all environments, and 0 means no search. `shared` is `"auto"`.
        """
        self.finds_left = _FINDS if self.finds_left is None else self.finds_left
        # A reward that depends on the action's direction alone ends a search, but not an explorer's turns.
        products = add_products(self.products, steps.action, steps.reward, steps.terminal, continuous, directed=shared)
        self.products = products
        if steps.envs is not None and 0 not in steps.envs:
            return
        self.steps, self.episodes = self.steps + 1, self.episodes + int(steps.done[0])
        self.total += float(steps.reward[0])
        # With hardly more steps than terms, a regression would explain any reward.
        if (steps.done[0] or self.steps >= _LONGEST_TURN) and products[0, 0] >= max(shortest, 2 * len(products)):
            self._end_turn(not is_explained(products), shortest > 0, shared)

    def _end_turn(self, found: bool, may_search: bool, shared: bool) -> None:
        if shared and not self.searching:
            self._compare(self.total / max(self.episodes, 1))
        if shared and found:
            self.share = min(self.share, _MOST_SHARE)
        self.finds_left = max((self.finds_left or 0) - found, 0)
        self.stalled = may_search and self.finds_left > 0 and (self.stalled if self.searching else not found)
        self.searching = self.stalled and not self.searching
        if shared and not self.searching:
            self.credit += self.share
            self.explorers = self.credit >= 1
            self.credit -= self.explorers
        self.steps, self.episodes, self.total, self.products = 0, 0, 0.0, None

    def _compare(self, mean_return: float) -> None:
        self.worst = mean_return if self.worst is None else min(self.worst, mean_return)
        if self.explorers:
            self.explorer_totals = [*self.explorer_totals, mean_return][-_COMPARED_TURNS:]
        # A tie does not count while all turns have the same return.
        elif mean_return >= max(self.explorer_totals, default=mean_return) and mean_return > self.worst:
            self.share = max(self.share / 2, _LEAST_SHARE)
        else:
            self.share = min(2 * self.share, _MOST_SHARE)
