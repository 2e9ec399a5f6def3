"""What an update needs from its surroundings: random draws, and a way to run its hot functions."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

Result = TypeVar("Result")
# A method that moves running statistics, and its arguments.
Deferred = tuple[Callable[..., None], tuple[Any, ...]]


@contextmanager
def default_modes() -> Iterator[None]:
    """Whatever the caller has set: float32, gradients on, and no inference mode or autocast."""
    dtype, autocasting = torch.get_default_dtype(), [*filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps"))]
    if dtype == torch.float32 and not autocasting and torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        yield
        return
    with ExitStack() as stack:
        # This turns gradients on too.
        stack.enter_context(torch.inference_mode(False))
        stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
        for kind in autocasting:
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


class SelfTrained(nn.Module):
    """A module with an optimiser of its own, which steps inside an update whenever `Runtime.descend` is called."""


class Runtime:
    """Draws from one generator and runs functions as they are. The learner supplies one that compiles them."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device)
        self.descents: dict[SelfTrained, Callable[[Tensor], None]] = {}
        self.deferred: list[Deferred] | None = None

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float32, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=torch.float32, device=self.device)

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """Calls a function or method that is pure, has static shapes and never reads a tensor's value in Python."""
        return function(*args)

    def run_step(self, function: Callable[..., Result], *args: Any) -> Result:
        """As `run`, for the body of a loop. Those are the first functions to repay compiling."""
        return function(*args)

    def run_rows(self, function: Callable[..., Result], *args: Any, floats_per_row: int) -> Result:
        """As `run`, for a function that treats the rows of all its tensors independently.

        A CPU gets the rows in equal pieces whose widest temporary, of `floats_per_row`, stays in the cache.
        """
        tensors, structure = tree_flatten(args)
        rows = len(tensors[0])
        wanted = -(-rows * floats_per_row // 2**21) if self.device.type == "cpu" else 1
        pieces = next((n for n in range(wanted, 2 * wanted) if rows % n == 0), 1)
        if pieces == 1:
            return self.run(function, *args)
        chunks = zip(*(tensor.chunk(pieces) for tensor in tensors), strict=True)
        results = [self.run_step(function, *tree_unflatten(chunk, structure)) for chunk in chunks]
        return tree_map(lambda *parts: torch.cat(parts), *results)

    def descend(self, module: SelfTrained, loss: Tensor) -> None:
        """Takes one step on `loss`, which moves `module` alone. Outside training, nothing moves."""
        if module in self.descents and loss.requires_grad:
            self.descents[module](loss)

    @contextmanager
    def deferring(self) -> Iterator[list[Deferred]]:
        """Collects what is given to `defer` in the block."""
        try:
            self.deferred = []
            yield self.deferred
        finally:
            self.deferred = None

    def defer(self, method: Callable[..., None], *args: Any) -> None:
        """Has a module's method move its running statistics when the update is applied. Outside training, none move."""
        if self.deferred is not None:
            self.deferred.append((method, tree_map_only(Tensor, Tensor.detach, args)))

    def state_dict(self) -> dict[str, Any]:
        return {"device": self.device.type, "generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Each kind of device has its own generator, whose state means nothing to another.
        if state["device"] == self.device.type:
            self.generator.set_state(state["generator"].cpu())
