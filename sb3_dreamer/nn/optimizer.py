"""DreamerV3's optimiser."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.runtime import Runtime


class LaProp:
    """Adaptive gradient clipping per tensor, then RMS normalisation, then momentum, with a linear warm-up.

    The moments of all parameters lie in two flat vectors, so that a step is a few large operations.
    """

    def __init__(
        self, parameters: dict[str, nn.Parameter], *, clip: float, beta1: float, beta2: float, eps: float, warmup: int
    ) -> None:
        self.names, self.parameters = list(parameters), list[Tensor](parameters.values())
        self.clip, self.beta1, self.beta2, self.eps, self.warmup = clip, beta1, beta2, eps, warmup
        first = self.parameters[0]
        self.sizes = [p.numel() for p in self.parameters]
        self.square, self.momentum, self._flat = (first.new_zeros(sum(self.sizes)) for _ in range(3))
        self._views = self._unflatten(self._flat)
        self.steps = torch.zeros((), dtype=torch.int64, device=first.device)
        self.learning_rate = first.new_zeros(())

    def _unflatten(self, flat: Tensor) -> list[Tensor]:
        return [part.view_as(p) for part, p in zip(flat.split(self.sizes), self.parameters, strict=True)]

    @torch.no_grad()
    def take_gradients(self) -> Tensor:
        """Moves the parameters' gradients into the optimiser, clipped, and returns their norm before clipping."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        torch._foreach_copy_(self._views, gradients)
        norms = torch.stack(torch._foreach_norm(self._views))
        if self.clip:
            limits = self.clip * torch.stack(torch._foreach_norm(self.parameters)).clamp(min=1e-3)
            torch._foreach_div_(self._views, (norms / limits).clamp(min=1).unbind())
        self.zero_grad()
        return norms.norm()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, apply: Tensor, runtime: Runtime) -> None:
        """Applies the gradients last taken. If the boolean `apply` is false, nothing changes."""
        runtime.run(self._advance, apply)
        torch._foreach_sub_(self.parameters, self._views)

    def _advance(self, apply: Tensor) -> None:
        n = self.steps + 1.0
        rate = self.learning_rate * ((n - 1) / self.warmup).clamp(max=1) if self.warmup else self.learning_rate
        square = self.beta2 * self.square + (1 - self.beta2) * self._flat.square()
        normalised = self._flat / ((square / (1 - self.beta2**n)).sqrt() + self.eps)
        momentum = self.beta1 * self.momentum + (1 - self.beta1) * normalised
        self._flat.copy_(torch.where(apply, momentum * (rate / (1 - self.beta1**n)), 0.0))
        self.square.copy_(torch.where(apply, square, self.square))
        self.momentum.copy_(torch.where(apply, momentum, self.momentum))
        self.steps.add_(apply)

    def state_dict(self) -> dict[str, Tensor]:
        """The state by parameter name. The tensors are live: copying into them loads a state."""
        return {"steps": self.steps} | {
            f"{kind}.{name}": view
            for kind, flat in (("square", self.square), ("momentum", self.momentum))
            for name, view in zip(self.names, self._unflatten(flat), strict=True)
        }
