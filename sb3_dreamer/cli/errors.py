"""How a command ends when it cannot go on."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym

# The kinds of error that bad input gives, and whose message is all that a user needs.
_EXPLAINED = ValueError, OSError, ImportError, FloatingPointError, gym.error.Error


@contextmanager
def explained(traceback: bool, prefix: str = "sb3-dreamer") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except _EXPLAINED as error:
        if traceback:
            raise
        raise SystemExit(f"{prefix}: {error}") from error
