"""Ctrl-C and SIGTERM, held back until the program is where it is safe to stop."""

# `signal` only wraps these functions, and its conversions to enums cost a twentieth of a step of collecting.
import _signal as signal  # type: ignore[import-not-found]
import threading
from types import FrameType
from typing import Any, Self

GRACE_SECONDS = 3.0


class Overdue(KeyboardInterrupt):
    """Interrupts whatever has kept the program from answering a request to stop."""


def signal_main_thread(number: int) -> None:
    if hasattr(signal, "pthread_kill"):  # This also ends a system call that blocks. Windows lacks it.
        signal.pthread_kill(threading.main_thread().ident, number)
    else:
        signal.raise_signal(number)


class HeldSignals:
    """A block at whose end the Python handlers of the two signals run, once for each signal that arrived inside it.

    A signal that is ignored, or that ends the process, is left as it is. Outside the main thread, nothing is held.
    """

    def __init__(self) -> None:
        self.received: dict[int, FrameType | None] = {}
        self._previous: dict[int, Any] = {}
        self._released = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None stands for a handler that was not set from Python.
                if self._holds(number, handler := signal.getsignal(number) or signal.SIG_DFL):
                    self._previous[number] = handler
                    signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        # SIGTERM comes first, because Ctrl-C raises.
        for number in sorted(self.received, reverse=True):
            self._hand_on(number, self.received[number])

    def release(self) -> None:
        """From now on, signals go to their earlier handlers."""
        self._released = True
        for number, handler in self._previous.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, handler)

    def _holds(self, number: int, handler: Any) -> bool:
        return callable(handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._released:  # Code in the block took this for the previous handler, and has put it back.
            self._hand_on(number, frame)
        else:
            self.received[number] = frame

    def _hand_on(self, number: int, frame: FrameType | None) -> None:
        # Not raised again: an event loop has heard of the signal already, and would hear of it twice.
        if callable(handler := self._previous[number]):
            handler(number, frame)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt


class StopSignals(HeldSignals):
    """Takes the signals as a request to stop, which the block answers by reading `received`.

    Ctrl-C still ends in a `KeyboardInterrupt`. SIGTERM's default, to end the process, is left to the caller. A SIGINT
    that the program ignores, or handles itself, is no request.

    :param insist: Whether to raise `Overdue` if `settle` has not been called `GRACE_SECONDS` after the first request.
    """

    def __init__(self, insist: bool = False) -> None:
        super().__init__()
        self._insist, self._overdue = insist, False
        self._timer: threading.Timer | None = None

    def settle(self) -> None:
        """From now on, nothing is interrupted."""
        self._insist = False
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()

    def release(self) -> None:
        self.settle()
        super().release()

    def _holds(self, number: int, handler: Any) -> bool:
        return number == signal.SIGTERM or handler in (signal.default_int_handler, signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        super()._handle(number, frame)
        if self._insist and self._overdue:
            self._overdue = False
            raise Overdue
        if self._insist and self._timer is None:
            self._timer = threading.Timer(GRACE_SECONDS, self._interrupt, [number])
            self._timer.start()

    def _interrupt(self, number: int) -> None:
        """By the same signal again, which an inner `HeldSignals` holds back while a model is half changed."""
        self._overdue = True
        signal_main_thread(number)
