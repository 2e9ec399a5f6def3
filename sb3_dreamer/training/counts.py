"""Count-based exploration on the graph of recent transitions, which leads back to rarely visited observations.

An actor and a world model need many updates to learn the way to a new place. Counts have no such lag. They compare
observations exactly, so they do nothing where none comes twice.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sb3_dreamer.replay import Steps
from sb3_dreamer.spaces.episode import Arrays

_MOST_STEPS = 32_768
_DISCOUNT, _MOST_SWEEPS = 0.98, 128
# A reward is rare this many standard deviations above the mean. Its edge counts as new for this many tries.
_RARE_REWARD, _REWARD_TRIES = 3, 30
_NONE = -1


def _digest(arrays: Iterable[np.ndarray], row: int) -> int:
    return int.from_bytes(hashlib.sha256(b"".join(array[row].tobytes() for array in arrays)).digest()[:7])


@dataclass
class Counts:
    steps: np.ndarray = field(default_factory=lambda: np.zeros((5, 0), np.int64))
    """A column for each step: digests of its observation, of that with the action (the edge), and of the outcome; its
    environment while the episode lasts; and whether the episode had seen the outcome before. A reset is a step too."""
    rewards: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    def __post_init__(self) -> None:
        self._planned, self._values = 0, dict[int, float]()

    def record(self, steps: Steps, seeks_reward: bool) -> None:
        """One step of the environments."""
        if len(self.rewards) >= _MOST_STEPS:
            self.steps, self.rewards = self.steps[:, _MOST_STEPS // 2 :], self.rewards[_MOST_STEPS // 2 :]
            self._planned, self._values = 0, {}
        columns, rewards = [], []
        *_, outcomes, envs, _ = self.steps
        for row, env in enumerate(range(len(steps.done)) if steps.envs is None else steps.envs):
            here, outcome = _digest(steps.observation.values(), row), _digest(steps.next_observation.values(), row)
            if steps.episode_start[row]:
                envs[envs == env] = _NONE
                columns.append((_NONE, _NONE, here, env, False))
                rewards.append(np.nan)
            repeated = outcome == here or outcome in outcomes[envs == env]
            # Nothing leads on from a terminal observation, even if another state looks the same.
            outcome = ~outcome if steps.terminal[row] else outcome
            columns.append((here, here ^ _digest([steps.action], row), outcome, env, repeated))
            rewards.append(steps.reward[row] * seeks_reward)
        self.steps = np.concatenate([self.steps, np.array(columns, np.int64).reshape(-1, 5).T], 1)
        self.rewards = np.append(self.rewards, np.array(rewards, np.float32))

    def choose(self, observation: Arrays, starts: np.ndarray, candidates: np.ndarray, plans: bool) -> np.ndarray:
        """Of each environment's (K, A) candidate actions, the first of those that are best.

        The best have least often led back to an observation of the episode. If it `plans`, they are also new here, or
        lead to the rarest observations. That needs discrete actions: nearly every continuous one is new.
        """
        chosen = candidates[:, 0].copy()
        for env, actions in enumerate(candidates):
            here = _digest(observation.values(), env)
            _, edges, _, envs, repeated = self.steps[:, self.steps[0] == here]
            if len(edges):
                own = [here ^ _digest([actions], i) for i in range(len(actions))]
                taken, value = edges == np.array(own)[:, None], np.zeros(len(own))
                if plans:
                    values, novelty = self._edge_values(), len(edges) ** -0.5 / (1 + taken.sum(1)) ** 2
                    value = np.maximum(novelty, [values.get(edge, 0) for edge in own])
                repeats = (taken * repeated * (envs == env)).sum(1) * (not starts[env])
                chosen[env] = actions[np.lexsort((-value, repeats))[0]]
        return chosen

    def _edge_values(self) -> dict[int, float]:
        """Planning is repeated less often as it gets dearer. It depends on the steps alone, so a saved run resumes."""
        count = len(self.rewards)
        count -= count % (8 * (1 + count // 4096))
        if count != self._planned:
            observations, edges, outcomes = self.steps[:3, :count]
            self._planned, self._values = count, plan(observations, edges, outcomes, self.rewards[:count])
        return self._values


def plan(observations: np.ndarray, edges: np.ndarray, outcomes: np.ndarray, rewards: np.ndarray) -> dict[int, float]:
    """Each edge's value, by value iteration. A path ends at an observation, for one over its visits, or a rare reward.

    Outcomes have their leave-one-out probability. Those of noise do not come twice, so no path leads to them.
    """
    nodes, (sources, targets) = np.unique([observations, outcomes], return_inverse=True)
    names, first, edge, tries = np.unique(edges, return_index=True, return_inverse=True, return_counts=True)
    is_rare = rewards > np.nanmean(rewards) + _RARE_REWARD * np.nanstd(rewards)
    reward_values = np.bincount(edge, is_rare) / tries * _REWARD_TRIES / tries
    pairs, counts = np.unique(edge * len(nodes) + targets, return_counts=True)
    edge, target = np.divmod(pairs, len(nodes))
    weight = _DISCOUNT * np.where(tries[edge] > 1, (counts - 1) / np.maximum(tries[edge] - 1, 1), 1)

    value = 1 / np.bincount(targets, minlength=len(nodes)).clip(1)
    for _ in range(_MOST_SWEEPS):
        edge_values, before = np.maximum(np.bincount(edge, weight * value[target]), reward_values), value.copy()
        np.maximum.at(value, sources[first], edge_values)
        if (value <= before * 1.001).all():
            break
    return dict(zip(names.tolist(), edge_values.tolist(), strict=True))
