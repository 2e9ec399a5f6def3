"""Runs an update's hot functions through `torch.compile` where that works and pays."""

import enum
import functools
import importlib
import sys
import types
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from sb3_dreamer.config import Settings
from sb3_dreamer.nn.runtime import Result, Runtime
from sb3_dreamer.nn.threads import is_small
from sb3_dreamer.utils.user_warnings import warn

# The work above which compiling the loops pays. A CPU's gain grows with the replayed steps times the parameters.
_CPU_BREAK_EVEN = 4e11
# A model as small as `fast` gains only 2 to 6 ms an update, for half a minute of compiling.
_SMALL_BREAK_EVEN = 1.2e12
# A GPU's grows with the steps of the loops, however wide they are. This is an estimate, at 0.3 ms a step.
_GPU_BREAK_EVEN = 2e5
# One function serves every kind of rollout, and each shape of batch.
_MAX_VARIANTS = 32


class Level(enum.IntEnum):
    """How much is compiled."""

    NOTHING = 0
    LOOPS = 1
    """The steps through time, and functions that take their rows in pieces."""
    EVERYTHING = 2
    """On a CPU this takes twice as long to compile, for a few percent more, so only `compile=True` asks for it."""


def level_for(settings: Settings, device: torch.device, parameters: int, updates: float) -> Level:
    """How much to compile for so many updates. Nothing is timed, so that a seed gives the same run every time."""
    if settings.compile != "auto":
        return Level.EVERYTHING if settings.compile else Level.NOTHING
    if device.type == "cpu":
        work = settings.batch_size * settings.batch_length * parameters
        repaid = updates * work >= (_SMALL_BREAK_EVEN if is_small(work) else _CPU_BREAK_EVEN)
    else:
        repaid = updates * (settings.batch_length + settings.horizon) >= _GPU_BREAK_EVEN
    return Level.LOOPS if repaid else Level.NOTHING


def missing_compiler(device: torch.device) -> str | None:
    """Why `torch.compile` cannot work on this device, or None if it can."""
    if device.type == "cuda":
        from torch.utils._triton import has_triton

        return None if has_triton() else "Triton is missing or does not support this GPU"
    if device.type != "cpu":
        return f"it is not supported on {device.type}"
    from torch._inductor.cpp_builder import get_cpp_compiler

    # The compiler imports this, which warns of torch's own use of torch.jit. dm_control makes such warnings visible.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        importlib.import_module("torch.utils.mkldnn")

    try:
        get_cpp_compiler()
    except (RuntimeError, OSError):
        return "no C++ compiler was found"
    return None


def _options(device: torch.device) -> dict[str, Any]:
    # Dynamo's guards check the inputs already.
    options = {"size_asserts": False, "alignment_asserts": False}
    if device.type == "cpu" and sys.platform == "linux":
        # The kernels are small, and calling them from C++ saves a quarter of a small update.
        options |= {"cpp_wrapper": True, "cpp_wrapper_build_separate": True}
    return options


@functools.cache
def _compiling_backward_too() -> AbstractContextManager[None]:
    """One for all calls: each new patch leaves a context variable behind, which is never freed."""
    from torch._functorch import config

    return config.patch(force_non_lazy_backward_lowering=True)


class CompilingRuntime(Runtime):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.level = Level.NOTHING
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._required = self._gave_up = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def raise_level(self, level: Level, required: bool) -> None:
        """Compiles at least this much from now on. If it cannot, that is an error if `required`, else one warning."""
        self._required = required
        if level > self.level and not self._gave_up:
            if reason := missing_compiler(self.device):
                self._give_up(reason)
            else:
                self.level = level

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        return self._run_compiled(function, args) if self.level >= Level.EVERYTHING else function(*args)

    def run_step(self, function: Callable[..., Result], *args: Any) -> Result:
        return self._run_compiled(function, args) if self.level >= Level.LOOPS else function(*args)

    def _run_compiled(self, function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
        if isinstance(function, types.MethodType):
            return self._run_compiled(function.__func__, (function.__self__, *args))
        if function not in self._compiled:
            # The recompile limit counts per function. Isolated, other models do not use it up.
            self._compiled[function] = torch.compile(  # type: ignore[call-overload]
                function,
                fullgraph=True,
                dynamic=False,
                options=_options(self.device),
                recompile_limit=_MAX_VARIANTS,
                isolate_recompiles=True,
            )
        try:
            # Else the backward pass is compiled when it first runs, where a failure would leave half an update.
            with _compiling_backward_too():
                return self._compiled[function](*args)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            cause = str(error).strip().partition("\n")[0]
            self._give_up(f"compiling {function.__qualname__} failed ({cause})")
            return function(*args)

    def _give_up(self, reason: str) -> None:
        if self._required:
            raise RuntimeError(f"compile=True cannot be followed: {reason}. Pass compile='auto' or compile=False.")
        warn(f"Dreamer runs without torch.compile, which is slower: {reason}.")
        self.level, self._gave_up = Level.NOTHING, True
