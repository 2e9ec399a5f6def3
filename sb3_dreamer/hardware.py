"""What this machine does fast: its number formats, and compiled code."""

import types
import warnings
from collections.abc import Callable
from typing import Any

import torch

from sb3_dreamer.nn.runtime import Result, Runtime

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


def missing_compiler(device: torch.device) -> str | None:
    """Why `torch.compile` cannot work on this device, or None if it can."""
    if device.type == "cuda":
        from torch.utils._triton import has_triton

        return None if has_triton() else "Triton is missing or does not support this GPU"
    if device.type != "cpu":
        return f"it is not supported on {device.type}"
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except (RuntimeError, OSError):
        return "no C++ compiler was found"
    return None


class CompilingRuntime(Runtime):
    """Runs hot functions through `torch.compile` once `enable` has been called."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.compiling = False
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._required = self._gave_up = False

    def enable(self, required: bool) -> None:
        """Starts compiling. Where that cannot work it is an error if `required`, and otherwise one warning."""
        self._required = required
        if not self.compiling and not self._gave_up:
            if reason := missing_compiler(self.device):
                self._give_up(reason)
            self.compiling = not self._gave_up

    def _give_up(self, reason: str) -> None:
        if self._required:
            raise RuntimeError(f"compile=True cannot be followed: {reason}. Pass compile='auto' or compile=False.")
        warnings.warn(f"Dreamer runs without torch.compile, which is slower: {reason}.", stacklevel=2)
        self.compiling, self._gave_up = False, True

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        if not self.compiling:
            return function(*args)
        if isinstance(function, types.MethodType):
            function, args = function.__func__, (function.__self__, *args)
        if function not in self._compiled:
            # The recompile limit counts per function. Isolated, it is not used up by other models in the process.
            self._compiled[function] = torch.compile(
                function, fullgraph=True, dynamic=False, isolate_recompiles=True, recompile_limit=32
            )
        try:
            return self._compiled[function](*args)
        except torch._dynamo.exc.TorchDynamoException as error:
            self._give_up(f"compiling {function.__qualname__} failed ({str(error).strip().splitlines()[0]})")
            return function(*args)
