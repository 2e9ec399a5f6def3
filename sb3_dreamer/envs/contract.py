"""Checks steps against the API of Gymnasium and `VecEnv`. Harmless deviations are corrected, and others raise."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.spaces.observations import fits_float32
from sb3_dreamer.spaces.structure import NUMERIC

RESET_RESULTS = ("observation", "info")
STEP_RESULTS = ("observation", "reward", "terminated", "truncated", "info")
_OLD_GYM = "If it was written for Gym's old interface, see https://gymnasium.farama.org/introduction/migration_guide/."


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return f"{len(value)} values" if isinstance(value, tuple) else f"{value!r:.80}"


def check_spaces(env: Any, *names: str) -> None:
    for name in names:
        if not isinstance(space := getattr(env, name, None), spaces.Space):
            raise TypeError(f"The environment's {name} must be one of gymnasium.spaces, but is {space!r:.80}.")


def unpacked(result: Any, method: str, names: tuple[str, ...], advice: str = _OLD_GYM) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise ValueError(
            f"The environment's {method}() must return ({', '.join(names)}), but returned {_described(result)}. "
            + advice
        )
    return result


def numbers(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """The value as an array of that shape, from which its own may differ by axes of length one."""
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        # An array of objects may hold numbers, as a row of a pandas table does.
        array = np.asarray(array.tolist()) if array.dtype.kind == "O" else array
    except ValueError:  # Rows of unequal lengths.
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.squeeze().shape != tuple(side for side in shape if side != 1):
        expected = f"numbers of shape {shape}" if shape else "one number"
        found = _described(array if array.dtype.kind in "biuf" else value)
        raise ValueError(f"The environment's {name} must be {expected}, but is {found}.")
    return array.reshape(shape)


def flags(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """None is false, since that is what `x and y` may give."""
    return np.zeros(shape, bool) if value is None else numbers(value, shape, f"flag {name!r}").astype(bool)


def info_dict(info: Any, method: str) -> dict[str, Any]:
    if not isinstance(info, Mapping) and not (info is None or (isinstance(info, list | tuple | str) and not info)):
        raise ValueError(f"The info that the environment's {method}() returns must be a dict, not {_described(info)}.")
    return dict(info or {})


def member(value: Any, space: spaces.Space, name: str = "observation") -> Any:
    """A copy of the value, with the structure, shapes and dtypes of the space. Its bounds are not enforced."""
    if isinstance(space, spaces.Dict):
        if not hasattr(value, "keys"):
            raise ValueError(f"The environment's {name} must be a dict, as its space is, but is {_described(value)}.")
        if missing := [key for key in space.spaces if key not in value]:
            raise ValueError(f"The environment's {name} lacks the keys {missing} of its space. It has {list(value)}.")
        return {key: member(value[key], part, f"{name}[{key!r}]") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
            raise ValueError(f"The environment's {name} must be a tuple of {len(space)}, but is {_described(value)}.")
        return tuple(member(value[i], part, f"{name}[{i}]") for i, part in enumerate(space))
    if isinstance(space, spaces.Text) and not isinstance(value, str):
        raise ValueError(f"The environment's {name} must be a string, but is {_described(value)}.")
    if not isinstance(space, NUMERIC):
        return value
    array = numbers(value, space.shape or (), name)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(space.dtype)
    if cast.dtype != array.dtype and cast.dtype.kind != "f" and _loses_information(array, cast):
        raise ValueError(
            f"The environment's {name} has values from {array.min()} to {array.max()}, which its space's dtype "
            f"{space.dtype} cannot hold. Give the observation_space a dtype that can, or convert the values."
        )
    return cast[()] if isinstance(space, spaces.Discrete) else cast


def _loses_information(array: np.ndarray, cast: np.ndarray) -> bool:
    # A frame from 0 to 255 that was resized or turned grey can spare its fractions. One from 0 to 1 cannot.
    is_frame = cast.dtype == np.uint8 and cast.ndim >= 2 and array.max(initial=0) > 1
    return not np.array_equal(np.trunc(array) if is_frame else array, cast)


class Conforming(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives results of the promised types and shapes.

    They are copies, since an environment may fill the same arrays again and again. Otherwise an episode's last
    observation would turn into the next one's first.
    """

    def __init__(self, env: gym.Env) -> None:
        check_spaces(env, "observation_space", "action_space")
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._last: Any = None
        parameters = inspect.signature(env.reset).parameters.values()
        self._takes_seed = any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in parameters)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        # Wrappers pass `options=None` on, where SB3 leaves it out.
        given = {name: value for name, value in arguments.items() if value is not None or name == "seed"}
        if not self._takes_seed and given.pop("seed", None) is not None:
            raise TypeError("The environment's reset() takes no seed. Write reset(self, *, seed=None, options=None).")
        observation, info = unpacked(self.env.reset(**given), "reset", RESET_RESULTS)
        info = info_dict(info, "reset")
        self._last = member(observation, self.observation_space)
        return self._last, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = unpacked(self.env.step(action), "step", STEP_RESULTS)
        reward, info = float(numbers(reward, (), "reward")), info_dict(info, "step")
        terminated, truncated = bool(flags(terminated, (), "terminated")), bool(flags(truncated, (), "truncated"))
        ended = terminated or truncated
        if not ended and info.get("episode") is not None and not is_episode_record(info["episode"]):
            raise ValueError(
                f"The environment's info['episode'] is {info['episode']!r:.80}, but SB3 keeps that key for a finished "
                "episode's return 'r' and length 'l'. Give it another name."
            )
        # A game that is over may have nothing left to show.
        self._last = member(self._last if ended and observation is None else observation, self.observation_space)
        return self._last, reward, terminated, truncated, info


def is_episode_record(value: Any) -> bool:
    """Whether it is what a `Monitor` puts into info["episode"]."""
    return isinstance(value, Mapping) and "r" in value and "l" in value


def vec_step(result: Any, n_envs: int) -> tuple[Any, Any, np.ndarray, list[dict[str, Any]]]:
    """A `VecEnv`'s observations and rewards as they are, its dones as (n_envs,) booleans, and its infos as a list."""
    names = "observations", "rewards", "dones", "infos"
    observations, rewards, dones, infos = unpacked(result, "step", names, "A VecEnv does not step as Gymnasium does.")
    given = numbers(dones, (n_envs,), "'dones'")
    if np.count_nonzero(given != (done := given.astype(bool))):
        raise ValueError(f"The environment's 'dones' must be true or false, but are {dones!r:.80}.")
    is_list = isinstance(infos, Sequence | np.ndarray) and len(infos) == n_envs
    if not is_list or not all(isinstance(info, Mapping) for info in infos):
        raise ValueError(f"A VecEnv's 'infos' must be a list of {n_envs} dicts, but are {infos!r:.80}.")
    return observations, rewards, done, list(infos)


def step_cost(info: Mapping[str, Any]) -> float:
    if "cost" not in info:
        raise ValueError(
            f"cost_limit needs info['cost'] from every step, also where it is 0, but the info has only {list(info)}."
        )
    if not fits_float32(cost := numbers(info["cost"], (), "info['cost']").astype(float)):
        raise ValueError(f"The environment's info['cost'] is {cost}, which is not a finite float32.")
    return float(cost)


def finite_rewards(rewards: Any, n_envs: int) -> np.ndarray:
    """A new (n_envs,) array."""
    given = numbers(rewards, (n_envs,), "'rewards'")
    if np.count_nonzero(finite := fits_float32(given)) < n_envs:
        i = finite.argmin()
        raise ValueError(f"The 'reward' of environment {i} is {given[i]}, which is not a finite float32.")
    return given.astype(np.float32)
