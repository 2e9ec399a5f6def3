"""The optimiser of one network."""

from typing import Any

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import OptimizerSettings


class Optimizer:
    """Clipping, then LaProp or Adam with a linear warm-up, then weight decay.

    The moments of all parameters lie in two flat vectors, so that a step is a few large operations.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], settings: OptimizerSettings) -> None:
        self.names, self.parameters, self.settings = list(parameters), list[Tensor](parameters.values()), settings
        first = self.parameters[0]
        self.sizes = [p.numel() for p in self.parameters]
        self.square, self.momentum, self._flat = (first.new_zeros(sum(self.sizes)) for _ in range(3))
        self.steps = torch.zeros((), dtype=torch.int64, device=first.device)
        self.learning_rate = first.new_zeros(())
        self._make_views()
        self._bases = {i: Eigenbasis(x) for i, x in self._matrices.items() if settings.precondition_every}
        self.follow_freezing()

    def _make_views(self) -> None:
        self._views = self._unflatten(self._flat)
        # A convolution's kernel counts as a matrix with a row for each output.
        self._matrices = {i: x.flatten(1) for i, x in enumerate(self._views) if x.ndim in (2, 4)}

    def __getstate__(self) -> dict[str, Any]:
        """Pickling would give each view a memory of its own."""
        return {name: x for name, x in vars(self).items() if name not in ("_views", "_matrices")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_views()

    def _unflatten(self, flat: Tensor) -> list[Tensor]:
        return [part.view_as(p) for part, p in zip(flat.split(self.sizes), self.parameters, strict=True)]

    def follow_freezing(self) -> None:
        """From now on, leaves alone the parameters that ask for no gradient, and their moments."""
        moving = [p.requires_grad for p in self.parameters]
        self._moves = None
        if not all(moving):
            self._moves = torch.tensor(moving).repeat_interleave(torch.tensor(self.sizes)).to(self._flat.device)
        self._rotated = [i for i in self._bases if moving[i]]
        self._decaying = [
            p
            for name, p in zip(self.names, self.parameters, strict=True)
            if p.requires_grad and (self.settings.decay_biases or name.rpartition(".")[2] == "weight")
        ]

    @torch.no_grad()
    def take_gradients(self) -> Tensor:
        """Moves the parameters' gradients into the optimiser, clipped, and returns their norm before clipping."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        torch._foreach_copy_(self._views, gradients)
        if ranks.count() > 1:
            self._flat.copy_(ranks.mean(self._flat))
        norms = torch.stack(torch._foreach_norm(self._views))
        if self.settings.clip:
            limits = self.settings.clip * torch.stack(torch._foreach_norm(self.parameters)).clamp(min=1e-3)
            torch._foreach_div_(self._views, (norms / limits).clamp(min=1).unbind())
        if self.settings.max_norm:
            self._flat /= (self._flat.norm() / self.settings.max_norm).clamp(min=1)
        self.zero_grad()
        return norms.norm()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, apply: Tensor, runtime: Runtime) -> None:
        """Applies the gradients last taken. If the boolean `apply` is false, no parameter or moment changes."""
        self._flat.masked_fill_(~apply, 0)
        for i in self._rotated:
            self._bases[i].track(self._matrices[i])
            self._matrices[i].copy_(self._bases[i].enter(self._matrices[i]))
        runtime.run(self._advance, apply)
        for i in self._rotated:
            self._matrices[i].copy_(self._bases[i].leave(self._matrices[i]))
        if self.settings.weight_decay and self._decaying:
            torch._foreach_mul_(self._decaying, 1 - self.settings.weight_decay * apply)
        torch._foreach_sub_(self.parameters, self._views)

    def descend(self, loss: Tensor, runtime: Runtime) -> None:
        """A whole step on `loss`, whose gradient reaches no other parameters."""
        if moving := [p for p in self.parameters if p.requires_grad]:
            loss.backward(inputs=moving)
            self.step(self.take_gradients().isfinite(), runtime)

    def _advance(self, apply: Tensor) -> None:
        s, n, gradient = self.settings, self.steps + 1.0, self._flat
        rate = self.learning_rate * ((n - 1) / s.warmup).clamp(max=1) if s.warmup else self.learning_rate
        self.steps.add_(apply)
        apply = apply if self._moves is None else apply & self._moves
        # Where nothing is applied, the gradient is 0 and the moments move at a rate of 0.
        self.square.lerp_(gradient.square(), (1 - s.beta2) * apply)
        spread = (self.square / (1 - s.beta2**n)).sqrt_().add_(s.eps)
        self.momentum.lerp_(gradient.div_(spread) if s.method == "laprop" else gradient, (1 - s.beta1) * apply)
        direction = self.momentum if s.method == "laprop" else self.momentum / spread
        gradient.copy_(direction * (apply * rate / (1 - s.beta1**n)))

    @torch.no_grad()
    def maintain(self, updates: int) -> None:
        """The work between steps, once this many have been made. Early on, the bases are refreshed more often."""
        every = self.settings.precondition_every
        if every and (updates % every == 0 or (updates < every and updates.bit_count() == 1)):
            momenta, squares = self._unflatten(self.momentum), self._unflatten(self.square)
            for i in self._rotated:
                self._bases[i].refresh(momenta[i].flatten(1), squares[i].flatten(1))

    def state_dict(self) -> dict[str, Tensor]:
        """The state by parameter name. The tensors are live: copying into them loads a state."""
        state = {"steps": self.steps}
        for kind, flat in (("square", self.square), ("momentum", self.momentum)):
            state |= {f"{kind}.{name}": x for name, x in zip(self.names, self._unflatten(flat), strict=True)}
        for i, basis in self._bases.items():
            state |= {f"{kind}.{self.names[i]}": x for kind, x in basis.state_dict().items()}
        return state
