"""An episode as named arrays, which is how the replay, episode files and reports exchange it."""

from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Episode(NamedTuple):
    """T steps in the form that the replay stores, with T + 1 observations."""

    observation: Arrays
    action: np.ndarray
    reward: np.ndarray
    terminated: bool
    action_masks: np.ndarray | None = None
    """The legal choices of each step, encoded. A step that allows none stands for one whose masks are not known."""
    cost: np.ndarray | None = None
