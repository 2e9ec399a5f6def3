"""Keeps a GPU busy. Its kernels are so short that launching them, and waiting for batches, would be the whole cost."""

import warnings
from collections.abc import Callable
from typing import Any, Generic

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_dreamer.nn.runtime import Result

# Calls that run as they are, so that compiling, tuning and lazy set-up are over before the capture.
_WARM_UP = 3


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
                return self._run_aside(args)
            for own, given in zip(tree_leaves(self.inputs), tree_leaves(args), strict=True):
                if own is not None:
                    own.copy_(given, non_blocking=True)
            self.graph.replay()
            return self.outputs

    def _run_aside(self, args: tuple[Any, ...]) -> Result:
        """Autograd ties each parameter to the stream of its first use, which must be the stream of the capture."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function(*args)
        torch.cuda.current_stream().wait_stream(self.stream)
        return result

    def _capture(self, args: tuple[Any, ...]) -> None:
        self.inputs, graph = tree_map_only(Tensor, Tensor.clone, args), torch.cuda.CUDAGraph()
        graph.register_generator_state(self.generator)
        try:
            # Other threads, such as a renderer's, may go on using the GPU.
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.outputs = self.function(*self.inputs)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            warnings.warn(f"Dreamer runs without a CUDA graph, which is slower: {cause}", stacklevel=2)
        else:
            self.graph = graph


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies to the device. On a GPU the copy is queued behind the running update, and the CPU does not wait for it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
