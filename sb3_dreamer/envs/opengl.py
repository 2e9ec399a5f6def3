"""Finds an OpenGL backend for MuJoCo, which reads its choice once, on import."""

import importlib
import importlib.util
import os
import subprocess
import sys
import warnings
from unittest.mock import patch

from sb3_dreamer.envs.process import logging_left_unconfigured

# Triton and Mesa's software renderer each bring an LLVM, and the process crashes if Mesa's is loaded first.
if importlib.util.find_spec("triton") is not None:
    importlib.import_module("torch._dynamo")

HELP = (
    "On Debian or Ubuntu, run `apt-get install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri` (or `libosmesa6`). Leave "
    "MUJOCO_GL unset and call make_env before importing dm_control or shimmy, or set it to egl, osmesa or glfw."
)

_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 8, 8) as renderer:
    renderer.update_scene(mujoco.MjData(model))
    renderer.render()
"""


def _works(backend: str) -> bool:
    # In a process of its own, since a backend that fails cannot be unloaded, and may crash.
    try:
        command, variables = [sys.executable, "-c", _PROBE], os.environ | {"MUJOCO_GL": backend}
        return subprocess.run(command, env=variables, capture_output=True, timeout=120).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def import_with_backend(module: str) -> None:
    """Imports a module that imports MuJoCo, with a backend that renders or with none, unless the user has chosen."""
    backend = os.environ.get("MUJOCO_GL")
    if sys.platform == "linux" and not backend and "dm_control.mujoco" not in sys.modules:
        backend = next(filter(_works, ("egl", "osmesa", "glfw")), "disable")
    # The import sets PyOpenGL's variable, which would bind the processes that the user starts later.
    variables = patch.dict(os.environ, {"MUJOCO_GL": backend} if backend else {})
    with variables, logging_left_unconfigured(), warnings.catch_warnings():
        importlib.import_module(module)
