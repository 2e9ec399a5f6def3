"""Transitions in the order in which they were made, cut into episodes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_dreamer.spaces.episode import Arrays
from sb3_dreamer.utils.user_warnings import warn

# D4RL's names, and ours.
_NAMES = {"terminals": "terminations", "timeouts": "truncations"}
_NEXT = "next_observations"


def flattened(record: Mapping[str, Any], prefix: str = "") -> Arrays:
    """Nested arrays, under the names that an `.npz` file gives them."""
    flat: Arrays = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}/") if isinstance(value, Mapping) else {name: np.asarray(value)}
    return flat


def episode_records(record: Arrays) -> Iterator[Arrays]:
    """A record that has no "next_observations" is one episode already.

    Otherwise an episode ends where it is flagged, and where the next transition does not start from its outcome.
    """
    seen = [key.removeprefix("next_") for key in record if key.partition("/")[0] == _NEXT]
    if not seen:
        yield record
        return
    record = {_NAMES.get(key, key): x for key, x in record.items()}
    if missing := [key for key in (*seen, "rewards", "terminations") if key not in record]:
        raise ValueError(f"It lacks {missing[0]!r}. It has {', '.join(record)}.")
    used = ("observations", _NEXT, "actions", "rewards", "terminations", "truncations", "costs", "action_masks")
    rows = {key: len(np.atleast_1d(x)) for key, x in record.items() if key.partition("/")[0] in used}
    if len(set(rows.values())) > 1 or not (count := rows["rewards"]):
        raise ValueError(f"Each array needs one row for each transition, but their lengths are {rows}.")
    record = {key: x for key, x in record.items() if x.shape[:1] == (count,)}
    flags = [key for key in ("terminations", "truncations") if key in record]
    record |= {key: record[key].reshape(count) for key in ("rewards", *flags)}
    flagged, jumps = np.any([record[key] for key in flags], 0)[:-1], np.zeros(count - 1, bool)
    for key in seen:
        if record[key].shape != record[f"next_{key}"].shape:
            raise ValueError(f"{key!r} and 'next_{key}' must have the same shape.")
        differs = record[f"next_{key}"][:-1] != record[key][1:]
        jumps |= differs.any(tuple(range(1, differs.ndim)))
    if np.count_nonzero(jumps & ~flagged) > count / 2:
        warn(
            "Most transitions do not start where the one before ended, so each becomes an episode of one step. "
            "Dreamer learns from sequences: give them unshuffled, one environment after another."
        )
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(flagged | jumps) + 1), count]):
        episode = {key: x[start:stop] for key, x in record.items()}
        yield episode | {key: np.concatenate([episode[key], episode[f"next_{key}"][-1:]]) for key in seen}


def buffer_transitions(buffer: ReplayBuffer) -> Iterator[Arrays]:
    """The transitions of each of its environments, oldest first, in the environment's units."""
    if buffer.optimize_memory_usage:
        raise ValueError("With optimize_memory_usage it has kept neither an episode's last observation nor timeouts.")
    if not buffer.size():
        raise ValueError("It is empty.")
    order = np.arange(buffer.pos - buffer.size(), buffer.pos)
    space = buffer.observation_space

    def read(stored: Any, space: Any, env: int) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: read(stored[key], part, env) for key, part in space.items()}
        return stored[order, env].reshape(-1, *space.shape)

    for env in range(buffer.n_envs):
        done, timeout = buffer.dones[order, env] > 0, buffer.timeouts[order, env] > 0
        yield flattened(
            {
                "observations": read(buffer.observations, space, env),
                _NEXT: read(buffer.next_observations, space, env),
                "actions": _unscaled(read(buffer.actions, buffer.action_space, env), buffer.action_space),
                "rewards": buffer.rewards[order, env],
                "terminations": done & ~timeout,
                "truncations": done & timeout,
            }
        )


def _unscaled(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return actions
    if (largest := np.abs(actions).max()) > 1.001:
        raise ValueError(
            f"SB3's algorithms store continuous actions scaled to between -1 and 1, but it has one of {largest:.4g}. "
            "If they are in the environment's units, pass its arrays as a dict of transitions."
        )
    return space.low + (actions + 1) / 2 * (space.high - space.low)
