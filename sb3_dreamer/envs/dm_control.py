"""dm-control, through Shimmy."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_dreamer.envs import opengl
from sb3_dreamer.envs.wrappers import Size

ACTION_REPEAT = 2
# The quadruped's first camera does not follow it.
_CAMERAS = {"quadruped": 2}


def register() -> None:
    opengl.configure()
    importlib.import_module("shimmy")


def is_raw(env: Any) -> bool:
    return "dm_env" in sys.modules and isinstance(env, sys.modules["dm_env"].Environment)


def is_wrapped(env: gym.Env) -> bool:
    return type(env.unwrapped).__name__ == "DmControlCompatibilityV0"


def wrap(env: Any) -> gym.Env:
    from shimmy import DmControlCompatibilityV0

    return DmControlCompatibilityV0(env, render_mode="rgb_array")


def camera_view(env: Any, size: Size, camera: int | str | None, quality: str) -> Callable[[Any], np.ndarray]:
    """A function that draws the environment. One frame is drawn here, so that a fault shows at once."""
    model = env.unwrapped.physics.model
    names = [model.id2name(i, "camera") for i in range(model.ncam)]
    if camera is None:
        camera = _CAMERAS.get(model.name, 0) if names else -1
    if camera not in (*names, *range(-1, len(names))):
        raise ValueError(
            f"There is no camera {camera!r}. Give a number from -1 to {len(names) - 1}, or one of {names}."
        )
    draw = functools.partial(_draw, size=size, camera=camera, fast=quality == "fast")
    try:
        draw(env)
    except Exception as error:
        raise RuntimeError(
            f"MuJoCo cannot render with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')!r} ({error}). {opengl.HELP}"
        ) from error
    return draw


def _draw(env: Any, size: Size, camera: int | str, fast: bool) -> np.ndarray:
    # Some tasks build a new model for each episode, so this cannot be set once.
    physics = env.unwrapped.physics
    visual = physics.model.vis
    if fast:
        visual.quality.offsamples = 0
    if size[0] > visual.global_.offheight or size[1] > visual.global_.offwidth:
        visual.global_.offheight, visual.global_.offwidth = size
    return physics.render(*size, camera, render_flag_overrides={"shadow": False, "reflection": False} if fast else None)
