"""The optimiser of one network."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from sb3_dreamer.nn.threads import ALONE, Helper
from sb3_dreamer.settings import OptimizerSettings


class _Stack(NamedTuple):
    """Weight matrices of one shape, which are preconditioned as one batch. Each tensor is (N, rows, columns)."""

    basis: Eigenbasis
    gradient: Tensor
    momentum: Tensor
    square: Tensor

    def enter(self) -> None:
        self.basis.track(self.gradient)
        self.basis.enter(self.gradient)


class Optimizer:
    """Adaptive gradient clipping (AGC), then LaProp or Adam with a linear warm-up, then weight decay.

    With `precondition_every`, weight matrices take that step in the eigenbases of their gradients (SOAP).

    The gradients of all parameters that are not frozen lie in one flat vector, and so does each of their two moments.
    That makes a step a few large operations.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], settings: OptimizerSettings) -> None:
        self.names, self.parameters, self.settings = list(parameters), list[Tensor](parameters.values()), settings
        self.sizes = [p.numel() for p in self.parameters]
        self.steps = torch.zeros((), dtype=torch.int64, device=self.parameters[0].device)
        self.learning_rate = self.parameters[0].new_zeros(())
        self._lay_out({})

    def __getstate__(self) -> dict[str, Any]:
        """Pickling would give each view a memory of its own, so a copy lays its state out anew."""
        return {name: x for name, x in vars(self).items() if not name.startswith("_")} | {"state": self.state_dict()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        state = attributes.pop("state")
        vars(self).update(attributes)
        self._lay_out(state)

    def follow_freezing(self) -> None:
        """From now on, leaves alone the parameters that ask for no gradient, and their moments."""
        if [p.requires_grad for p in self.parameters] != self._moves:
            self._lay_out(self.state_dict())

    def _lay_out(self, state: dict[str, Tensor]) -> None:
        """Gives each parameter its place in the flat vectors, and fills in `state`."""
        named = dict(zip(self.names, self.parameters, strict=True))
        moving = {name: p for name, p in named.items() if p.requires_grad}
        self._moves, self._moving = [p.requires_grad for p in self.parameters], list(moving.values())
        self._decaying = [
            p for name, p in moving.items() if self.settings.decay_biases or name.rpartition(".")[2] == "weight"
        ]
        self._state = {"steps": self.steps}
        self._allocate({name: p for name, p in named.items() if name not in moving})
        (self._gradient, self._momentum, self._square), gradients, self._stacks = self._allocate(moving)
        self._gradients = [gradients[name] for name in moving]
        for key, x in state.items():
            self._state[key].copy_(x)

    def _allocate(self, parameters: dict[str, Tensor]) -> tuple[list[Tensor], dict[str, Tensor], list[_Stack]]:
        """Enters new moments into the state. Returns the flat vectors, each parameter's gradient, and the stacks."""
        groups: dict[str | tuple[int, int], list[str]] = {}
        for name, p in parameters.items():
            # A convolution's kernel counts as a matrix with a row for each output.
            rotates = self.settings.precondition_every and p.ndim in (2, 4)
            groups.setdefault((len(p), p.shape[1:].numel()) if rotates else name, []).append(name)
        sizes = [sum(parameters[name].numel() for name in names) for names in groups.values()]
        flat = [self.learning_rate.new_zeros(sum(sizes)) for _ in range(3)]
        gradients, stacks = {}, []
        for (shape, names), *parts in zip(groups.items(), *(x.split(sizes) for x in flat), strict=True):
            for i, name in enumerate(names):
                gradients[name], momentum, square = (x.view(len(names), *parameters[name].shape)[i] for x in parts)
                self._state |= {f"square.{name}": square, f"momentum.{name}": momentum}
            if isinstance(shape, tuple):
                matrices = [x.view(len(names), *shape) for x in parts]
                stacks.append(_Stack(basis := Eigenbasis(matrices[0]), *matrices))
                for kind, stacked in basis.state_dict().items():
                    self._state |= {f"{kind}.{name}": stacked[i] for i, name in enumerate(names)}
        return flat, gradients, stacks

    @torch.no_grad()
    def take_gradients(self) -> Tensor:
        """Moves the parameters' gradients into the optimiser, clipped, and returns their norm before clipping."""
        if not self._moving:
            return torch.zeros_like(self.learning_rate)
        torch._foreach_copy_(self._gradients, [torch.zeros_like(p) if p.grad is None else p.grad for p in self._moving])
        if ranks.count() > 1:
            self._gradient.copy_(ranks.mean(self._gradient))
        norms = torch.stack(torch._foreach_norm(self._gradients))
        if self.settings.clip:
            limits = self.settings.clip * torch.stack(torch._foreach_norm(self._moving)).clamp(min=1e-3)
            torch._foreach_div_(self._gradients, (norms / limits).clamp(min=1).unbind())
        if self.settings.max_norm:
            self._gradient /= (self._gradient.norm() / self.settings.max_norm).clamp(min=1)
        self.zero_grad()
        return norms.norm()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, apply: Tensor, helper: Helper = ALONE) -> None:
        """Applies the gradients last taken. If the boolean `apply` is false, no parameter or moment changes."""
        # A CPU takes several times as long over `masked_fill_`.
        self._gradient.nan_to_num_().mul_(apply.float())
        helper.share(stack.enter for stack in self._stacks)
        self._gradient_to_step(apply)
        helper.share(partial(stack.basis.leave, stack.gradient) for stack in self._stacks)
        if self.settings.weight_decay and self._decaying:
            torch._foreach_mul_(self._decaying, 1 - self.settings.weight_decay * apply)
        if self._moving:
            torch._foreach_sub_(self._moving, self._gradients)

    def descend(self, loss: Tensor) -> None:
        """A whole step on `loss`, whose gradient reaches no other parameters."""
        if self._moving:
            loss.backward(inputs=self._moving)
            self.step(self.take_gradients().isfinite())

    def _gradient_to_step(self, apply: Tensor) -> None:
        """Moves the moments, and overwrites the gradient with what is to be taken from the parameters."""
        s, n, gradient = self.settings, self.steps + 1.0, self._gradient
        rate = self.learning_rate * ((n - 1) / s.warmup).clamp(max=1) if s.warmup else self.learning_rate
        self.steps.add_(apply)
        # Where nothing is applied, the gradient is 0 and the moments move at a rate of 0.
        self._square.lerp_(squared := gradient.square(), (1 - s.beta2) * apply)
        spread = torch.div(self._square, 1 - s.beta2**n, out=squared).sqrt_().add_(s.eps)
        self._momentum.lerp_(gradient.div_(spread) if s.method == "laprop" else gradient, (1 - s.beta1) * apply)
        direction = self._momentum if s.method == "laprop" else self._momentum / spread
        torch.mul(direction, apply * rate / (1 - s.beta1**n), out=gradient)

    @torch.no_grad()
    def maintain(self, updates: int, helper: Helper = ALONE) -> None:
        """The work between steps, once this many have been made. Early on, the bases are refreshed more often."""
        every = self.settings.precondition_every
        if every and (updates % every == 0 or (updates < every and updates.bit_count() == 1)):
            helper.share(partial(stack.basis.refresh, stack.momentum, stack.square) for stack in self._stacks)

    def state_dict(self) -> dict[str, Tensor]:
        """The state by parameter name. Until the freezing changes, the tensors are live: copying into them loads."""
        return dict(self._state)
