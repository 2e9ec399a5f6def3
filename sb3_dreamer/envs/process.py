"""Undoes the changes that simulators and renderers make to logging and to environment variables."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym


@contextmanager
def logging_left_unconfigured() -> Iterator[None]:
    """For calls into dm-control, which logs through Abseil.

    Abseil configures a root logger that has no handler, after which the user's `logging.basicConfig` does nothing.
    """
    placeholder = logging.NullHandler() if logging.root.handlers else logging.StreamHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


class Offscreen(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Keeps pygame from looking for a display where there is none, which prints an error about XDG_RUNTIME_DIR."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    @logging_left_unconfigured()
    def render(self) -> Any:
        if sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))):
            return self.env.render()
        os.environ["SDL_VIDEODRIVER"] = "dummy"
        try:
            return self.env.render()
        finally:
            os.environ.pop("SDL_VIDEODRIVER", None)
