"""`search_after`: when held random actions collect in place of an actor that has nothing to learn from.

Until a reward is found, the actor's samples are independent from step to step. They cancel out, so that a pendulum
never swings up and a walk stays near its start. Actions that are held for a while get much further.
"""

from dataclasses import dataclass

import numpy as np

from sb3_dreamer.algorithm.finds import is_explained, reward_products
from sb3_dreamer.replay import Steps

# Steps of each environment. The actor has every second turn, because some rewards need quick changes of action.
_TURN = 1000
# One find is often too little to learn from.
_FINDS = 3


@dataclass
class Search:
    """Judges the rewards in periods of `search_after` steps. The fields are plain data.

    If the first period's rewards are constant, or a cost of acting, a search begins. It ends for good once three
    periods have had a find.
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

    def take(self, steps: Steps, continuous: int, period: int) -> None:
        """One step of the environments, of whose encoded actions the first `continuous` entries are continuous."""
        if self.wanted == 0:
            return
        products = reward_products(steps, continuous, directed=False) + (0 if self.products is None else self.products)
        self.steps += self.wanted is not None
        self.unjudged, self.products = self.unjudged + len(steps.reward), products
        # With hardly more steps than terms, a regression would explain any reward.
        if self.unjudged >= max(period, 2 * len(products)):
            found = not is_explained(products)
            self.wanted = (0 if found else _FINDS) if self.wanted is None else self.wanted - found
            self.unjudged, self.products = 0, None
