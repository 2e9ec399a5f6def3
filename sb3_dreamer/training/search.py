"""`search_after`: when held random actions collect in place of an actor that has nothing to learn from.

Until a reward is found, the actor's samples are independent from step to step. They cancel out, so that a pendulum
never swings up and a walk stays near its start. Actions that are held for a while get much further.
"""

from dataclasses import dataclass

import numpy as np

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.replay import SequenceReplayBuffer, Steps
from sb3_dreamer.training.finds import add_products, is_explained

# Steps of each environment. The actor has every second turn, because some rewards need quick changes of action.
_TURN = 1000
# One find is often too little to learn from.
_FINDS = 3
_PIECE_ROWS = 256


@dataclass
class Search:
    """Judges the rewards in periods of `search_after` steps. The fields are plain data.

    If the first period's rewards are constant, or a cost of acting, a search begins. It ends for good once three
    periods have had a find. It is only for an actor that learns from scratch: a policy that was learned in another way
    may get a constant reward because it never errs.
    """

    wanted: int | None = None
    """The finds that are still missing, or None in the first period."""
    steps: int = 0
    """Of each environment, since the search began."""
    unjudged: int = 0
    """The steps of the present period, which `products` sums up."""
    products: np.ndarray | None = None

    @property
    def has_turn(self) -> bool:
        return bool(self.wanted) and self.steps // _TURN % 2 == 0

    def end(self) -> None:
        self.wanted, self.unjudged, self.products = 0, 0, None

    def end_if_prepared(self, actor: Actor, buffer: SequenceReplayBuffer) -> None:
        """Before the first step: ends the search if the actor has been trained, or the replay shows a reward."""
        if self.wanted is None and not self.unjudged and (_is_trained(actor) or shows_reward(buffer, actor)):
            self.end()

    def take(self, steps: Steps, continuous: int, period: int) -> None:
        """One step of the environments, of whose encoded actions the first `continuous` entries are continuous."""
        if self.wanted == 0:
            return
        products = add_products(self.products, steps.action, steps.reward, steps.terminal, continuous, directed=False)
        self.steps += self.wanted is not None
        self.unjudged, self.products = self.unjudged + len(steps.reward), products
        # With hardly more steps than terms, a regression would explain any reward.
        if self.unjudged >= max(period, 2 * len(products)):
            found = not is_explained(products)
            self.wanted = (0 if found else _FINDS) if self.wanted is None else self.wanted - found
            self.unjudged, self.products = 0, None


def _is_trained(actor: Actor) -> bool:
    """Biases start at zero. Unlike a count of updates, they also show weights that were copied from another model."""
    return any(parameter.any() for name, parameter in actor.named_parameters() if name.endswith("bias"))


def shows_reward(buffer: SequenceReplayBuffer, actor: Actor) -> bool:
    products, read = None, buffer.read
    for start in buffer.rows[::_PIECE_ROWS]:
        rows = np.arange(start, min(start + _PIECE_ROWS, buffer.rows.stop))
        rows = rows[~read("is_first", rows) & (read("previous", rows) >= buffer.rows.start)]
        steps = read("action", read("previous", rows)), read("reward", rows), read("is_terminal", rows)
        products = add_products(products, *steps, actor.spec.continuous, directed=False)
    return products is not None and bool(products.any()) and not is_explained(products)
