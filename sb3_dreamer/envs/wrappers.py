"""Wrappers that belong to no single suite."""

from collections.abc import Callable, Collection
from numbers import Real
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image
from stable_baselines3.common.env_util import is_wrapped

from sb3_dreamer.spaces.structure import lookup

Size = tuple[int, int]
# Above Atari's own limit of 27,000.
_MOST_STEPS = 30_000


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Takes each action several times, or until the episode ends, and sums the rewards and any `info["cost"]`."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.action_repeat = repeat
        self.summed_steps = repeat * (
            env.get_wrapper_attr("summed_steps") if env.has_wrapper_attr("summed_steps") else 1
        )
        """How many rewards of the innermost environment make up one of this. Goal relabelling reads it."""
        if rate := (env.metadata or {}).get("render_fps"):
            self.metadata = env.metadata | {"render_fps": rate / repeat}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total, costs = 0.0, []
        for _ in range(self.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            # A "cost" that is not a number means something else.
            if isinstance(cost := info.get("cost"), Real | np.bool_ | np.ndarray):
                costs.append(cost)
            if terminated or truncated:
                break
        if costs:
            info = info | {"cost": sum(costs)}
        return observation, total, terminated, truncated, info


def repeated(env: gym.Env, repeat: int) -> gym.Env:
    return ActionRepeat(env, repeat) if repeat > 1 else env


def resized(frame: np.ndarray, size: Size, method: Image.Resampling = Image.Resampling.BOX) -> np.ndarray:
    frame = np.ascontiguousarray(frame)
    if frame.shape[:2] == size:
        return frame
    image = Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)
    return np.array(image.resize(size[::-1], method)).reshape(*size, *frame.shape[2:])


class Pixels(gym.ObservationWrapper):
    """Observes the frames that `draw` makes of the environment.

    With `state`, or with keys to `keep`, the observation is a Dict whose key "pixels" is the frame.
    """

    def __init__(
        self, env: gym.Env, draw: Callable[[Any], Any], size: Size, state: bool, keep: Collection[str] = ()
    ) -> None:
        super().__init__(env)
        self._draw, self._size = draw, size
        inner = env.observation_space
        self._is_dict = isinstance(inner, spaces.Dict)
        parts = inner.spaces if isinstance(inner, spaces.Dict) else {"state": inner}
        kept = {key: space for key, space in parts.items() if state or key in keep}
        if "pixels" in kept:
            raise ValueError("The observation has a key 'pixels' already. Leave out pixels=True.")
        self._kept = list(kept)
        frame = spaces.Box(0, 255, (*size, 3), np.uint8)
        self.observation_space = spaces.Dict({**kept, "pixels": frame}) if kept else frame

    def observation(self, observation: Any) -> Any:
        frame = resized(_as_rgb(self._draw(self.env)), self._size)
        parts = observation if self._is_dict else {"state": observation}
        return {**{key: parts[key] for key in self._kept}, "pixels": frame} if self._kept else frame


def _as_rgb(frame: Any) -> np.ndarray:
    """Also takes the frames with an alpha channel that Matplotlib draws, and grey ones."""
    array = np.asarray(frame)
    is_bytes = array.dtype.kind in "iu" or (array.dtype.kind == "f" and array.max(initial=0) > 1)
    if not is_bytes or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        found = None if frame is None else f"{array.dtype} with shape {array.shape}"
        raise ValueError(f"The environment's render() must return uint8 with shape (height, width, 3), not {found}.")
    return np.broadcast_to(np.atleast_3d(array)[..., :3], (*array.shape[:2], 3)).astype(np.uint8, order="C")


class MasksFromKey(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Offers the action masks of the info or the observation through `action_masks()`, as sb3-contrib does."""

    def __init__(self, env: gym.Env, key: str) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        gym.Wrapper.__init__(self, env)
        self._key, self._observation, self._info = key, None, dict[str, Any]()

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._observation, self._info = result = self.env.reset(**arguments)
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._observation, *_, self._info = result = self.env.step(action)
        return result

    def action_masks(self) -> np.ndarray:
        try:
            masks = self._info[self._key] if self._key in self._info else lookup(self._observation, self._key)
        except KeyError:
            raise ValueError(
                f"mask_key={self._key!r} is in neither the observation nor the info, which has {list(self._info)}. "
                "Both reset() and step() must give it."
            ) from None
        # For MultiDiscrete, Gymnasium has a tuple with a mask for each element.
        return np.hstack(masks) if isinstance(masks, tuple) else np.array(masks).ravel()


def evaluation_limit(env: gym.Env) -> int | None:
    """The steps after which to cut an episode that might never end, or None if it has a time limit."""
    return None if is_wrapped(env, gym.wrappers.TimeLimit) else _MOST_STEPS
