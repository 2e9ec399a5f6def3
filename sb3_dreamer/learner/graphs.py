"""Captures passes once and replays them: as CUDA graphs on a GPU, and as tapes on a CPU.

A small model's kernels are so short that Python, autograd and launching them would be much of the cost.
"""

import threading
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Generic

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from sb3_dreamer.config import Settings
from sb3_dreamer.learner.cuda_graphs import CudaGraph
from sb3_dreamer.learner.tape import Tape
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Result

# Recording a tape takes as long as a few dozen replays save, so a pass that is seldom made gets none.
CALLS_BEFORE_TAPING = 12
# An explorer on the default schedule needs about 20.
_MAX_GRAPHS = 32
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_gradient_hooks = attrgetter("_backward_hooks")


def may_capture(settings: Settings, device: torch.device) -> bool:
    """For passes without the user's code. A replay runs kernels alone, so it would drop what that does in Python."""
    return settings.compile is not False and device.type in ("cpu", "cuda") and ranks.count() == 1


def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def leaves_of(tree: Any) -> list[Any]:
    """What nested tuples, lists and dicts hold. torch's `tree_leaves` would be a tenth of the time of `predict`."""
    if isinstance(tree, (tuple, list, dict)):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves_of(item)]
    return [tree]


def signature(function: Callable[..., Any], leaves: list[Any]) -> tuple[Any, ...]:
    """The key of a captured pass: its function, its tensors' shapes and types, and its other arguments."""
    return function, *((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)


class Capture(Generic[Result]):
    """A pass, with tensors of its own for its arguments."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.inputs = tree_map_only(Tensor, lambda x: x.clone(memory_format=torch.contiguous_format), args)
        self._tensors = [(i, x) for i, x in enumerate(leaves_of(self.inputs)) if isinstance(x, Tensor)]
        self.calls = 0
        self.graph: Tape[Result] | CudaGraph[Result] | None = None

    def fill(self, leaves: list[Any]) -> None:
        for i, own in self._tensors:
            own.copy_(leaves[i], non_blocking=True)


class GraphCache:
    """A capture of each of the functions and shapes that were last used with some networks."""

    def __init__(
        self, networks: Iterable[nn.Module], generator: torch.Generator, unused: Iterable[nn.Module] = ()
    ) -> None:
        """`unused` are parts of the networks that none of the functions runs."""
        self.generator, left_out = generator, {*nn.ModuleList(unused).modules()}
        modules = [module for module in nn.ModuleList(networks).modules() if module not in left_out]
        # Walking the modules anew for each call would take longer than a step of acting.
        tables = (table for module in modules for table in (module._parameters, module._buffers))
        self._tables = [table for table in tables if table]
        self._hooks = [getattr(module, kind) for module in modules for kind in _HOOKS]
        self._addresses: list[int] = []
        self.has_hooks = False
        """A replay would not call them, so while there are any, nothing is replayed."""
        self.clear()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"captures": {}, "_scratch": {}}

    def clear(self) -> None:
        self.captures: dict[tuple[Any, ...], Capture] = {}
        self._scratch: dict[int, Tensor] = {}

    def follow_networks(self) -> bool:
        """Drops all captures if hooks came or went, or `.to` or `load_from_vector` moved a weight, and says if so."""
        tensors = [x for table in self._tables for x in table.values() if x is not None]
        found = [x.data_ptr() for x in tensors], any(self._hooks) or any(map(_gradient_hooks, tensors))
        if changed := found != (self._addresses, self.has_hooks):
            self.clear()
            self._addresses, self.has_hooks = found
        return changed

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(*args)`. Arguments that are not tensors must be hashable. The next call overwrites the results.

        The function must do the same work on every call, keep all its state in tensors that it changes in place, and
        draw only from `generator`. Call `follow_networks` first, if the user may have changed them.
        """
        if self.has_hooks:
            return function(*args)
        leaves, thread = leaves_of(args), threading.get_ident()
        key = thread, signature(function, leaves)
        self.captures[key] = capture = self.captures.pop(key, None) or Capture(args)
        if len(self.captures) > _MAX_GRAPHS:
            del self.captures[next(iter(self.captures))]
        capture.fill(leaves)
        capture.calls += 1
        if capture.graph is None:
            if _is_gpu(self.generator.device):
                capture.graph = CudaGraph(function, capture.inputs, self.generator)
            elif capture.calls > CALLS_BEFORE_TAPING:
                scratch = self._scratch.setdefault(thread, torch.empty(0, dtype=torch.uint8))
                capture.graph = Tape(function, capture.inputs, self.generator, scratch)
            else:
                return function(*capture.inputs)
        capture.graph.replay()
        return capture.graph.outputs


class InferenceGraphs:
    """Replays passes that train nothing, where the settings allow it, on whichever device the networks are moved to."""

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        self.networks = list(networks)
        self.caches: dict[torch.device, GraphCache] = {}

    def run(self, settings: Settings, device: torch.device, function: Callable[..., Result], *args: Any) -> Result:
        """As `GraphCache.run`."""
        if settings.has_user_modules or not may_capture(settings, device):
            return function(*args)
        if device not in self.caches:
            self.caches = {device: GraphCache(self.networks, torch.Generator(device))}
        self.caches[device].follow_networks()
        return self.caches[device].run(function, *args)
