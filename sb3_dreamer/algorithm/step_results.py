"""What a `VecEnv`'s step returns, checked, so that a mistake in it is named at the step that shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def unpack(result: Any, n_envs: int) -> tuple[Any, Any, np.ndarray, list[dict[str, Any]]]:
    """The observations and rewards as they are, the dones as (n_envs,) booleans, and the infos as a list."""
    if not isinstance(result, Sequence) or len(result) != 4:
        found = f"{len(result)} values" if isinstance(result, Sequence) else f"{result!r:.80}"
        raise ValueError(f"A VecEnv's step must return (observations, rewards, dones, infos), but returned {found}.")
    observations, rewards, dones, infos = result
    flags = _one_each(dones, n_envs, "dones")
    if not ((flags == 0) | (flags == 1)).all():
        raise ValueError(f"The environment's 'dones' must be true or false, but are {dones!r:.80}.")
    is_list = isinstance(infos, Sequence | np.ndarray) and len(infos) == n_envs
    if not is_list or not all(isinstance(info, Mapping) for info in infos):
        raise ValueError(f"A VecEnv's 'infos' must be a list of {n_envs} dicts, but are {infos!r:.80}.")
    return observations, rewards, flags.astype(bool), list(infos)


def finite_rewards(rewards: Any, n_envs: int) -> np.ndarray:
    """A new (n_envs,) array."""
    given = _one_each(rewards, n_envs, "rewards")
    with np.errstate(over="ignore"):
        reward = given.astype(np.float32)
    if not (finite := np.isfinite(reward)).all():
        i = finite.argmin()
        raise ValueError(f"The 'reward' of environment {i} is {given[i]}, which is not a finite float32.")
    return reward


def _one_each(values: Any, n_envs: int, name: str) -> np.ndarray:
    try:
        array = np.asarray(values).reshape(n_envs)
        if array.dtype.kind in "fiubO":
            return array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ValueError(f"The environment's {name!r} must be {n_envs} numbers, one a copy, but are {values!r:.80}.")
