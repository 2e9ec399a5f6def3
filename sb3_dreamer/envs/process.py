"""Keeps what simulators and renderers do to global state from outlasting the call that does it."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym


@contextmanager
def environment_variables(**values: str | None) -> Iterator[None]:
    """Sets variables for the block, and then gives them their old values. None stands for one that is not set."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


def _assign(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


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
        with environment_variables(SDL_VIDEODRIVER="dummy"):
            return self.env.render()
