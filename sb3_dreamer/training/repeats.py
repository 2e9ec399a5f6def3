"""Episodic counts of the actions that led nowhere new, so that an exploring agent tries another at once.

An actor and a world model need many updates to learn of a new place. Meanwhile the actor may walk into one wall for
whole episodes, and the model never sees the action that leads on. Counts have no such lag. They compare observations
exactly, so they do nothing where none comes twice.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from sb3_dreamer.replay import Steps
from sb3_dreamer.spaces.episode import Arrays

_MOST_OBSERVATIONS = 1000


def _digest(arrays: Iterable[np.ndarray], row: int) -> str:
    return hashlib.sha256(b"".join(array[row].tobytes() for array in arrays)).hexdigest()[:16]


@dataclass
class Repeats:
    counts: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    """By environment, observation of its episode, and action: how often that led to an observation seen before."""

    def record(self, steps: Steps) -> None:
        """One step of the environments."""
        for row, env in enumerate(map(str, range(len(steps.done)) if steps.envs is None else steps.envs)):
            seen = self.counts.setdefault(env, {})
            if steps.episode_start[row] or len(seen) >= _MOST_OBSERVATIONS:
                seen.clear()
            actions = seen.setdefault(_digest(steps.observation.values(), row), {})
            if _digest(steps.next_observation.values(), row) in seen:
                action = _digest([steps.action], row)
                actions[action] = actions.get(action, 0) + 1
            if steps.done[row]:
                seen.clear()

    def replace_repeated(
        self, observation: Arrays, action: np.ndarray, draw: Callable[[int], np.ndarray]
    ) -> np.ndarray:
        """Replaces each of the (N, A) actions that led nowhere new by a random one that did so less often.

        `draw` gives the random candidates for the environment with this number.
        """
        action = action.copy()
        for env in range(len(action)):
            counts = self.counts.get(str(env), {}).get(_digest(observation.values(), env), {})
            if _digest([action], env) in counts:
                candidates = np.concatenate([action[env, None], draw(env)])
                repeats = [counts.get(_digest([candidates], i), 0) for i in range(len(candidates))]
                action[env] = candidates[np.argmin(repeats)]
        return action
