"""Tuning of glibc's allocator."""

import ctypes
import os
import platform


def keep_freed_memory() -> None:
    """Tells glibc to keep freed blocks for the next update, unless the user has tuned it.

    By default it hands them back to the kernel, and every update pays for its temporaries again in page faults.
    """
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        # Older versions refuse more than 32 MiB.
        if mallopt(mmap_threshold, 2**28) or mallopt(mmap_threshold, 2**25):
            mallopt(trim_threshold, 2**31 - 1)


def return_freed_memory() -> None:
    """Hands back to the kernel what glibc has kept, after large blocks that nothing will reuse have been freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
