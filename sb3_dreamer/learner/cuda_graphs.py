"""A pass as a CUDA graph, which takes one launch in place of thousands."""

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Result
from sb3_dreamer.utils.user_warnings import warn

# Calls that run as they are, so that compiling, tuning and lazy set-up are over before the capture.
CALLS_BEFORE_CAPTURE = 3


@functools.cache
def _stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    """One for all graphs of a thread. A capture must run on the stream on which autograd first met a parameter."""
    return torch.cuda.Stream(device)


class CudaGraph(Generic[Result]):
    """`replay` sets `outputs` to `function(*inputs)`: by calling it at first, and then from a graph."""

    def __init__(self, function: Callable[..., Result], inputs: tuple[Any, ...], generator: torch.Generator) -> None:
        self.function, self.inputs, self.generator, self.calls = function, inputs, generator, 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream = _stream(generator.device, threading.get_ident())

    def replay(self) -> None:
        with torch.cuda.device(self.generator.device):
            self.calls += 1
            if self.calls == CALLS_BEFORE_CAPTURE + 1:
                self._capture()
            if self.graph is not None:
                self.graph.replay()
                return
            with self._on_own_stream():
                self.outputs = self.function(*self.inputs)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as a renderer's, may go on using the GPU.
        capturing = torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        # Texts and not errors, whose tracebacks would keep the memory of a failed capture.
        faults: list[str] = []
        try:
            # From torch 2.14 on, a capture finds its generators by itself.
            if torch.__version__ < "2.14":
                graph.register_generator_state(self.generator)
            # When a capture fails, `torch.cuda.graph` does not put the stream back, and raises an error of its own.
            with _no_garbage_collection(), self._on_own_stream(), capturing:
                try:
                    self.outputs = self.function(*self.inputs)
                except RuntimeError as error:
                    faults.append(str(error))
        except RuntimeError as error:
            faults.append(str(error))
        if faults:
            cause = faults[0].strip().partition("\n")[0]
            warn(f"Dreamer runs without a CUDA graph, which is slower: {cause}")
        else:
            self.graph = graph


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying an old graph during a capture would spoil the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies to the device. On a GPU the copy is queued behind the running update, and the CPU does not wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
