"""The number format and the library with which this machine multiplies fastest."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sb3_dreamer.nn.layers import Precision

# A bfloat16 product on a CPU has a fixed cost, which float32 makes up for below this many multiplications.
_MIN_CPU_PRODUCT, _MIN_AMX_PRODUCT = 2**21, 2**23
# On a GPU a smaller product takes the time of its launch in either format, and casts would add launches.
_MIN_GPU_PRODUCT = 2**24


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulation is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return False


def choose_precision(precision: str, device: torch.device) -> Precision:
    if precision != "auto":
        return Precision(getattr(torch, precision))
    if not has_fast_bfloat16(device):
        return Precision()
    if device.type != "cpu":
        return Precision(torch.bfloat16, _MIN_GPU_PRODUCT)
    return Precision(torch.bfloat16, _MIN_AMX_PRODUCT if _has_amx() else _MIN_CPU_PRODUCT)


@contextmanager
def fastest_large_products(precision: Precision, device: torch.device) -> Iterator[None]:
    """Sends float32 products to oneDNN on CPUs such as Zen 4 and 5, where large ones take twice as long in MKL.

    torch's only switch for that allows oneDNN to round to bfloat16, which it does with AMX alone.
    """
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    try:
        if precision.dtype == torch.float32 and device.type == "cpu" and has_fast_bfloat16(device) and not _has_amx():
            matmul.fp32_precision = "bf16"
        yield
    finally:
        matmul.fp32_precision = before


def _has_amx() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))
