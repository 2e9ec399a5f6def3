"""Tuning of glibc's allocator."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# Left to itself, glibc raises its mmap threshold up to this as large blocks are freed, and trims at twice as much.
_USUAL_MOST = 2**25

_lock, _blocks = threading.Lock(), 0


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "gnu_get_libc_version") else None


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Within the block, glibc keeps freed memory for the next update, unless the user has tuned it.

    By default it hands large blocks back to the kernel, and every update pays for its temporaries again in page faults.
    """
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(name.startswith("MALLOC_") for name in os.environ)
    _count_block(0 if tuned else 1)
    try:
        yield
    finally:
        _count_block(0 if tuned else -1)


def _count_block(change: int) -> None:
    """Blocks may nest, and overlap in threads. The thresholds are high for as long as any is open."""
    global _blocks
    if not change or (library := _glibc()) is None:
        return
    with _lock:
        _blocks += change
        # Older versions refuse more than the usual most.
        if not (_blocks and library.mallopt(_MMAP_THRESHOLD, 2**28)):
            library.mallopt(_MMAP_THRESHOLD, _USUAL_MOST)
        library.mallopt(_TRIM_THRESHOLD, 2**31 - 1 if _blocks else 2 * _USUAL_MOST)


def return_freed_memory() -> None:
    """Hands back to the kernel what glibc has kept, after large blocks that nothing will reuse have been freed."""
    if (library := _glibc()) is not None:
        library.malloc_trim(0)
