"""Ctrl-C and SIGTERM as a request to stop, which the program answers where it is safe to."""

import signal
import threading
from types import FrameType
from typing import Any, Self

GRACE_SECONDS = 3.0


class Overdue(KeyboardInterrupt):
    """Interrupts whatever has kept the program from answering a request to stop."""


def signal_main_thread(number: int) -> None:
    if hasattr(signal, "pthread_kill"):  # This also ends a system call that blocks. Windows lacks it.
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)


class StopSignals:
    """Notes the two signals while it is entered. On leaving, it hands them to the handlers that they had before.

    So Ctrl-C still ends in a `KeyboardInterrupt`. Only SIGTERM's default, to end the process, is left to the caller. A
    SIGINT that the program ignores, or handles itself, is no request. Outside the main thread, nothing is noted.

    :param insist: Whether to raise `Overdue` if `settle` has not been called `GRACE_SECONDS` after the first request.
    """

    def __init__(self, insist: bool = False) -> None:
        self.received: set[int] = set()
        self._insist, self._overdue = insist, False
        self._previous: dict[int, Any] = {}
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None stands for a handler that was not set from Python.
                self._previous[number] = signal.getsignal(number) or signal.SIG_DFL
                signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        if signal.SIGTERM in self.received and callable(self._previous[signal.SIGTERM]):
            signal.raise_signal(signal.SIGTERM)
        if signal.SIGINT in self.received:
            signal.raise_signal(signal.SIGINT)

    def settle(self) -> None:
        """From now on, nothing is interrupted."""
        self._insist = False
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()

    def release(self) -> None:
        """From now on, signals go to their earlier handlers."""
        self.settle()
        for number, handler in self._previous.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        previous = self._previous[number]
        if number == signal.SIGINT and self._overdue:
            self._overdue = False
            if self._insist:
                raise Overdue
        elif number == signal.SIGINT and previous not in (signal.default_int_handler, signal.SIG_DFL):
            if callable(previous):
                previous(number, frame)
        else:
            self.received.add(number)
            if self._insist and self._timer is None:
                self._timer = threading.Timer(GRACE_SECONDS, self._interrupt)
                self._timer.start()

    def _interrupt(self) -> None:
        """By SIGINT, which `uninterrupted` holds back while a model is half changed."""
        self._overdue = True
        signal_main_thread(signal.SIGINT)
