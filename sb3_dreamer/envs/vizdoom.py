"""ViZDoom, through its own Gymnasium environments."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from PIL import Image

from sb3_dreamer.envs.wrappers import Size, resized
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.utils.extras import require

_KEYS = {"screen": "pixels"}
_PICTURES = ("screen", "automap", "depth", "labels")
_SMALLEST_SCREEN = (120, 160)


@contextmanager
def _engine_may_end() -> Iterator[None]:
    """The engine is a process, which a signal to the whole job ends. It counts as a lost worker."""
    package = require("vizdoom", "vizdoom")
    try:
        yield
    except package.ViZDoomUnexpectedExitException as error:
        raise ConnectionError(f"The process of the ViZDoom environment has ended: {error}") from error


class Doom(gym.Wrapper):
    """Gives small frames, tells a timeout from a death, and leaves no files in the current folder."""

    def __init__(self, env: gym.Env, size: Size, repeat: int) -> None:
        super().__init__(env)
        self.size, self.action_repeat, self.words = size, repeat, Tokens()
        self.metadata = env.metadata | {"render_fps": env.metadata["render_fps"] / repeat}
        offered: Any = env.observation_space
        parts = {_KEYS.get(key, key): self._space(key, space) for key, space in offered.items()}
        self.observation_space = spaces.Dict(parts) if len(parts) > 1 else parts["pixels"]
        self.seen: dict[str, Any] = {}
        # The engine writes its settings when it ends, and reads them when it next starts.
        game, folder = env.get_wrapper_attr("game"), tempfile.mkdtemp(prefix="vizdoom-")
        self._end = weakref.finalize(self, _end, game, folder)
        if not game.get_doom_config_path():
            game.set_doom_config_path(str(Path(folder, "settings.ini")))

    def _space(self, key: str, space: Any) -> spaces.Space:
        if key in _PICTURES:
            return spaces.Box(0, 255, (*self.size, space.shape[-1]), np.uint8)
        return self.words if key == "notifications" else space

    def _value(self, key: str, value: Any) -> Any:
        if key in _PICTURES:
            # The mean of two objects' labels would be a third's.
            return resized(value, self.size, Image.Resampling.NEAREST if key == "labels" else Image.Resampling.BOX)
        return self.words.encode(value or "") if key == "notifications" else value

    def _observe(self) -> Any:
        parts = {_KEYS.get(key, key): self._value(key, value) for key, value in self.seen.items()}
        return parts if len(parts) > 1 else parts["pixels"]

    @_engine_may_end()
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        starting = not self.env.get_wrapper_attr("game").is_running()
        self.seen, info = self.env.reset(seed=seed, options=options)
        if starting:
            # The engine makes this folder, and has no option against it. One with files in it stays.
            with suppress(OSError):
                Path("_vizdoom").rmdir()
        return self._observe(), info

    @_engine_may_end()
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        seen, reward, finished, timed_out, info = self.env.step(_with_scalars(action))
        # An episode that has finished shows only zeros, so the last observation is given again.
        self.seen = self.seen if finished else seen
        return self._observe(), reward, finished and not timed_out, timed_out, info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return self.env.render()
        return np.broadcast_to(self.seen["screen"], (*self.seen["screen"].shape[:2], 3)).copy()

    def close(self) -> None:
        self.env.close()
        self._end()


def _end(game: Any, folder: str) -> None:
    game.close()
    shutil.rmtree(folder, ignore_errors=True)


def _with_scalars(action: Any) -> Any:
    """ViZDoom would press every button for an array with no axes, which is how `predict` gives a Discrete action."""
    if isinstance(action, dict):
        return {key: _with_scalars(part) for key, part in action.items()}
    return np.asarray(action)[()]


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    package = require("vizdoom", "vizdoom")
    require("vizdoom.gymnasium_wrapper", "vizdoom")
    if "frame_skip" in options:
        raise ValueError("frame_skip is called action_repeat here, and is 4 for ViZDoom.")
    size, repeat = size or (64, 64), repeat or 4
    defaults: dict[str, Any] = {"render_mode": "rgb_array", "frame_skip": repeat}
    if size[0] <= _SMALLEST_SCREEN[0] and size[1] <= _SMALLEST_SCREEN[1]:
        defaults["screen_resolution"] = package.ScreenResolution.RES_160X120
    return Doom(gym.make(env_id.replace("vizdoom/", "Vizdoom"), **defaults | options), size, repeat)
