"""The number format in which this machine multiplies fastest."""

import torch

# A bfloat16 product on a CPU has a fixed cost, which float32 makes up for below this many multiplications.
_MIN_CPU_PRODUCT, _MIN_AMX_PRODUCT = 2**21, 2**23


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
    if device.type != "cpu":
        return torch.bfloat16, 0
    return torch.bfloat16, _MIN_AMX_PRODUCT if torch.cpu.get_capabilities().get("amx_bf16") else _MIN_CPU_PRODUCT
