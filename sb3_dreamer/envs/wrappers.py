"""Wrappers that several suites use."""

from collections.abc import Callable, Collection
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

Size = tuple[int, int]
# Above Atari's own limit of 27,000.
_MOST_STEPS = 30_000


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Takes each action several times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, repeat=repeat)
        gym.Wrapper.__init__(self, env)
        self.action_repeat = repeat
        if rate := env.metadata.get("render_fps"):
            self.metadata = env.metadata | {"render_fps": rate / repeat}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def repeated(env: gym.Env, repeat: int) -> gym.Env:
    return ActionRepeat(env, repeat) if repeat > 1 else env


class Unshared(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Copies what a `VecEnv` keeps across a reset, since an environment may fill the same arrays again and again.

    Otherwise an episode's last observation would turn into the next one's first.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return observation, dict(info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return (
            deepcopy(observation) if terminated or truncated else observation,
            reward,
            terminated,
            truncated,
            dict(info),
        )


def resized(frame: np.ndarray, size: Size) -> np.ndarray:
    frame = np.ascontiguousarray(frame)
    return (
        frame if frame.shape[:2] == size else np.array(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BOX))
    )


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
        frame = resized(self._draw(self.env), self._size)
        parts = observation if self._is_dict else {"state": observation}
        return {**{key: parts[key] for key in self._kept}, "pixels": frame} if self._kept else frame


def evaluation_limit(env: gym.Env) -> int | None:
    """The steps after which to cut an episode that might never end, or None if it has a time limit."""
    return None if env.has_wrapper_attr("_max_episode_steps") else _MOST_STEPS
