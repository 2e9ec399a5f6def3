"""What a `VecEnv`'s step returns, checked, so that a mistake in it is named at the step that shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_dreamer.spaces.observations import fits_float32


def unpack(result: Any, n_envs: int) -> tuple[Any, Any, np.ndarray, list[dict[str, Any]]]:
    """The observations and rewards as they are, the dones as (n_envs,) booleans, and the infos as a list."""
    if not isinstance(result, Sequence) or len(result) != 4:
        found = f"{len(result)} values" if isinstance(result, Sequence) else f"{result!r:.80}"
        raise ValueError(f"A VecEnv's step must return (observations, rewards, dones, infos), but returned {found}.")
    observations, rewards, dones, infos = result
    flags = _one_each(dones, n_envs, "dones")
    done = flags.astype(bool)
    if np.count_nonzero(flags != done):
        raise ValueError(f"The environment's 'dones' must be true or false, but are {dones!r:.80}.")
    is_list = isinstance(infos, Sequence | np.ndarray) and len(infos) == n_envs
    if not is_list or not all(isinstance(info, Mapping) for info in infos):
        raise ValueError(f"A VecEnv's 'infos' must be a list of {n_envs} dicts, but are {infos!r:.80}.")
    return observations, rewards, done, list(infos)


def finite_rewards(rewards: Any, n_envs: int) -> np.ndarray:
    """A new (n_envs,) array."""
    given = _one_each(rewards, n_envs, "rewards")
    if np.count_nonzero(finite := fits_float32(given)) < n_envs:
        i = finite.argmin()
        raise ValueError(f"The 'reward' of environment {i} is {given[i]}, which is not a finite float32.")
    return given.astype(np.float32)


def _one_each(values: Any, n_envs: int, name: str) -> np.ndarray:
    try:
        array = np.asarray(values).reshape(n_envs)
        if array.dtype.kind in "fiubO":
            return array.astype(np.float64) if array.dtype.kind == "O" else array
    except (TypeError, ValueError, RuntimeError):
        pass
    raise ValueError(f"The environment's {name!r} must be {n_envs} numbers, one a copy, but are {values!r:.80}.")
