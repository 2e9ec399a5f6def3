"""What this machine does fast: its number formats and its allocator."""

import ctypes
import os
import platform

import torch

# A bfloat16 product on a CPU has a fixed cost, which float32 makes up for below this many multiplications.
_MIN_CPU_PRODUCT = 2**21


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulation is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return False


def choose_precision(precision: str, device: torch.device) -> tuple[torch.dtype, int]:
    """The format of matrix products, and the least number of multiplications for which it is used."""
    if precision != "auto":
        return getattr(torch, precision), 0
    if not has_fast_bfloat16(device):
        return torch.float32, 0
    return torch.bfloat16, _MIN_CPU_PRODUCT if device.type == "cpu" else 0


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
