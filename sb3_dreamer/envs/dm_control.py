"""dm-control, through Shimmy."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from sb3_dreamer.envs import opengl
from sb3_dreamer.envs.distractors import Blobs, Frames
from sb3_dreamer.envs.process import logging_left_unconfigured
from sb3_dreamer.envs.wrappers import Size
from sb3_dreamer.utils.extras import require

PREFIX = "dm_control/"
ACTION_REPEAT = 2
# The quadruped's first camera does not follow it.
_CAMERAS = {"quadruped": 2}
# MuJoCo's mjOBJ_GEOM and mjGEOM_PLANE. Importing it here would settle how it renders before `opengl` has.
_GEOM, _PLANE = 5, 0
_HOW_TO_INSTALL = (
    "From Python 3.13 on, dm-control cannot come with sb3-dreamer, because its requirement labmaze has no wheels. Only "
    'the locomotion tasks use that. For all others run, in a clone, `pip install ".[control]"` and then '
    "`pip install --no-deps dm-control`."
)


def register() -> None:
    # Shimmy would import without these, and register nothing. Neither of them imports MuJoCo.
    for module in ("dm_control", "dm_env"):
        require(module, advice=_HOW_TO_INSTALL)
    if "shimmy" not in sys.modules:
        # Without labmaze, Shimmy prints a warning about the locomotion tasks, whichever task is asked for.
        with redirect_stdout(io.StringIO()):
            opengl.import_with_backend("shimmy")


def require_task(env_id: str) -> None:
    """Registers the tasks, and says what is missing if this one cannot be."""
    register()
    if env_id.startswith((f"{PREFIX}CmuHumanoid", f"{PREFIX}Rodent")):
        require("labmaze", advice="dm-control's locomotion tasks need Python 3.12 or earlier, for which it has wheels.")


def is_raw(env: Any) -> bool:
    return "dm_env" in sys.modules and isinstance(env, sys.modules["dm_env"].Environment)


def is_wrapped(env: gym.Env) -> bool:
    return type(env.unwrapped).__name__ == "DmControlCompatibilityV0"


def wrap(env: Any) -> gym.Env:
    register()
    from shimmy import DmControlCompatibilityV0

    return DmControlCompatibilityV0(env, render_mode="rgb_array")


def _own_camera(model: Any) -> int:
    return _CAMERAS.get(model.name, 0) if model.ncam else -1


def prepare_for_videos(env: Any) -> None:
    """Shimmy gives a step's milliseconds as the frame rate, and films with a camera that does not follow the agent."""
    inner = env.unwrapped
    inner.metadata = inner.metadata | {"render_fps": 1 / inner.dt}
    if inner.render_mode != "multi_camera":
        inner.render_kwargs = {"camera_id": _own_camera(inner.physics.model)} | inner.render_kwargs


class Background(gym.Wrapper):
    """Keeps the picture that `camera_view` puts in place of the sky and the floor."""

    def __init__(self, env: gym.Env, source: Blobs | Frames) -> None:
        super().__init__(env)
        self.source, self.generator = source, np.random.default_rng()
        self.picture: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # A generator of its own, so that the task's episodes are the same with and without it.
        self.generator = self.generator if seed is None else np.random.default_rng([seed, 1])
        self.source.reset(self.generator)
        self.picture = self.source.advance()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.picture = self.source.advance()
        return self.env.step(action)


def camera_view(env: Any, size: Size, camera: int | str | None, quality: str) -> Callable[[Any], np.ndarray]:
    """A function that draws the environment. One frame is drawn here, so that a fault shows at once."""
    model = env.unwrapped.physics.model
    names = [model.id2name(i, "camera") for i in range(model.ncam)]
    if camera is None:
        camera = _own_camera(model)
    if camera not in (*names, *range(-1, len(names))):
        raise ValueError(
            f"There is no camera {camera!r}. Give a number from -1 to {len(names) - 1}, or one of {names}."
        )
    draw = _View(size, camera, fast=quality == "fast")
    try:
        draw(env)
    except Exception as error:
        raise RuntimeError(f"MuJoCo cannot render ({error}). {opengl.HELP}") from error
    return draw


class _View:
    """Keeps dm-control's camera between frames, since making one takes longer than drawing with it."""

    def __init__(self, size: Size, camera: int | str, fast: bool) -> None:
        self.size, self.camera, self.fast = size, camera, fast
        self._kept: tuple[Any, Any] = None, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": (None, None)}

    def _camera_for(self, physics: Any) -> Any:
        # Some tasks build a new model for each episode.
        if self._kept[0] is not physics.model:
            from dm_control.mujoco import Camera

            visual = physics.model.vis
            if self.fast:
                visual.quality.offsamples = 0
            visual.global_.offheight = max(visual.global_.offheight, self.size[0])
            visual.global_.offwidth = max(visual.global_.offwidth, self.size[1])
            self._kept = physics.model, Camera(physics, *self.size, self.camera)
        return self._kept[1]

    @logging_left_unconfigured()
    def __call__(self, env: Any) -> np.ndarray:
        physics = env.unwrapped.physics
        flags = {"shadow": False, "reflection": False} if self.fast else None
        # The camera draws every frame into the same array.
        frame = self._camera_for(physics).render(render_flag_overrides=flags).copy()
        if not isinstance(env, Background) or env.picture is None:
            return frame
        # Smoothed edges would blend the colours that stand for objects.
        quality = physics.model.vis.quality
        samples, quality.offsamples = quality.offsamples, 0
        number, kind = np.moveaxis(physics.render(*self.size, self.camera, segmentation=True), -1, 0)
        quality.offsamples = samples
        planes = np.flatnonzero(physics.model.geom_type == _PLANE)
        behind = (number < 0) | ((kind == _GEOM) & np.isin(number, planes))
        return np.where(behind[..., None], env.picture, frame)
