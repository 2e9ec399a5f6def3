"""Keeps Ctrl-C and SIGTERM out of the few moments in which a model is half changed."""

# `signal` only wraps these functions, and its conversions to enums cost a twentieth of a step of collecting.
import _signal as signal  # type: ignore[import-not-found]
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Runs the Python handlers of these signals at the block's end, once for each signal that arrived inside it.

    A signal that is ignored, or that ends the process, is left as it is.
    """
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {int(number): handler for number in numbers if callable(handler := signal.getsignal(number))}
    arrived: dict[int, FrameType | None] = {}
    inside = True

    def put_off(number: int, frame: FrameType | None) -> None:
        if inside:
            arrived[number] = frame
        else:  # Code in the block took this for the previous handler, and has put it back.
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, put_off)
        yield
    finally:
        inside = False
        for number, handler in handlers.items():
            if signal.getsignal(number) is put_off:
                signal.signal(number, handler)
        # Not raised again: an event loop has heard of the signal already, and would hear of it twice.
        for number, frame in arrived.items():
            handlers[number](number, frame)
