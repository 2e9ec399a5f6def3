"""Keeps a GPU busy. Its kernels are so short that launching them, and waiting for batches, would be the whole cost."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_dreamer.nn.runtime import Result

# Calls that run as they are, so that compiling, tuning and lazy set-up are over before the capture.
_WARM_UP = 3
# Each graph holds the memory of its whole pass. A greedy run needs four: acting, two shapes of batch, and the step.
# An explorer adds its own acting, and the other three with and without the task's actor.
_MAX_GRAPHS = 11


class GraphCache:
    """A CUDA graph for each of the functions and shapes that were last used with one network."""

    def __init__(self, network: nn.Module, generator: torch.Generator) -> None:
        self.generator = generator
        # Walking the modules anew for each call would take longer than a step of acting.
        self._tables = [table for module in network.modules() for table in (module._parameters, module._buffers)]
        self.graphs: dict[tuple[Any, ...], Graphed] = {}
        self._addresses: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"graphs": {}}

    def clear(self) -> None:
        self.graphs.clear()

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(*args)`, on the terms of `Graphed`. Arguments that are not tensors must be hashable."""
        # A graph knows the weights by their addresses, which `.to` and `load_from_vector` change.
        addresses = [x.data_ptr() for table in self._tables for x in table.values() if x is not None]
        if addresses != self._addresses:
            self.graphs, self._addresses = {}, addresses
        case = function, *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in tree_leaves(args))
        graphed = self.graphs.pop(case) if case in self.graphs else Graphed(function, self.generator)
        self.graphs[case] = graphed
        if len(self.graphs) > _MAX_GRAPHS:
            del self.graphs[next(iter(self.graphs))]
        differentiates = torch.is_grad_enabled()
        # What a capture allocates must stay writable, whichever mode a later call is made in.
        with torch.inference_mode(False), torch.set_grad_enabled(differentiates):
            return graphed(*args)


class Graphed(Generic[Result]):
    """Captures a function of tensors as a CUDA graph, and from then on replays it with one launch.

    The function must do the same work on every call, keep all its state in tensors that it changes in place, and draw
    only from `generator`. The tensors that a call returns are overwritten by the next.
    """

    def __init__(self, function: Callable[..., Result], generator: torch.Generator) -> None:
        self.function, self.generator, self.calls = function, generator, 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream = torch.cuda.Stream(generator.device)

    def __call__(self, *args: Any) -> Result:
        with torch.cuda.device(self.generator.device):
            self.calls += 1
            if self.calls == _WARM_UP + 1:
                self._capture(args)
            if self.graph is None:
                with self._on_own_stream():
                    return self.function(*args)
            for own, given in zip(tree_leaves(self.inputs), tree_leaves(args), strict=True):
                if isinstance(own, Tensor):
                    own.copy_(given, non_blocking=True)
            self.graph.replay()
            return self.outputs

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """Autograd ties each parameter to the stream of its first use, which must be the stream of the capture."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, args: tuple[Any, ...]) -> None:
        self.inputs, graph = tree_map_only(Tensor, Tensor.clone, args), torch.cuda.CUDAGraph()
        graph.register_generator_state(self.generator)
        # Other threads, such as a renderer's, may go on using the GPU.
        capturing = torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        faults: list[Exception] = []
        try:
            # When a capture fails, `torch.cuda.graph` does not put the stream back, and raises an error of its own.
            with _no_garbage_collection(), self._on_own_stream(), capturing:
                try:
                    self.outputs = self.function(*self.inputs)
                except RuntimeError as error:
                    faults.append(error)
        except RuntimeError as error:
            faults.append(error)
        if faults:
            cause = str(faults[0]).strip().partition("\n")[0]
            warnings.warn(f"Dreamer runs without a CUDA graph, which is slower: {cause}", stacklevel=2)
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
