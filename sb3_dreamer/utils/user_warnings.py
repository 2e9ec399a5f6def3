"""Warnings that point at the user's own line. From Python 3.12 on, `skip_file_prefixes` does this."""

import inspect
import traceback
import warnings

_LIBRARIES = ("sb3_dreamer", "stable_baselines3", "torch", "contextlib")


def warn(message: str) -> None:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames)
    depth = next((depth for depth, package in enumerate(packages, 1) if package not in _LIBRARIES), 2)
    warnings.warn(message, stacklevel=depth)
