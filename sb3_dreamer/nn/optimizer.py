"""The optimiser of one network."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.config import OptimizerSettings
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from sb3_dreamer.nn.layers import Precision


class _Stack(NamedTuple):
    """Weight matrices of one shape, which are preconditioned as one batch. Each tensor is (N, rows, columns)."""

    basis: Eigenbasis
    gradient: Tensor
    momentum: Tensor
    square: Tensor


class Optimizer:
    """Adaptive gradient clipping (AGC), then LaProp or Adam with a linear warm-up, then weight decay.

    With `precondition_every`, weight matrices take that step in the eigenbases of their gradients (SOAP).

    The gradients of all parameters that are not frozen lie in one flat vector, and so does each of their two moments.
    That makes a step a few large operations.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], settings: OptimizerSettings, precision: Precision) -> None:
        self.names, self.parameters = list(parameters), list[Tensor](parameters.values())
        self.settings, self.precision = settings, precision
        self.steps = torch.zeros((), dtype=torch.int64, device=self.parameters[0].device)
        self.learning_rate = self.parameters[0].new_zeros(())
        self._allocate_state({})

    def __getstate__(self) -> dict[str, Any]:
        """Pickling would give each view a memory of its own, so a copy lays its state out anew."""
        return {name: x for name, x in vars(self).items() if not name.startswith("_")} | {"state": self.state_dict()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        state = attributes.pop("state")
        vars(self).update(attributes)
        self._allocate_state(state)

    @property
    def moving(self) -> list[Tensor]:
        """The parameters that a step changes."""
        return self._moving

    def follow_freezing(self) -> bool:
        """From now on, moves just the parameters that ask for a gradient. Returns whether those are other ones."""
        if changed := [p.requires_grad for p in self.parameters] != self._moves:
            self._allocate_state(self.state_dict())
        return changed

    def make_room_for(self, keys: Iterable[str]) -> None:
        """Adds moments for the frozen parameters that have them among these keys of a `state_dict`."""
        self._allocate_state(self.state_dict(), also=set(keys))

    def _allocate_state(self, state: dict[str, Tensor], also: Container[str] = ()) -> None:
        """Gives each parameter its place in the flat vectors, and fills in `state`.

        A frozen parameter keeps the moments that it has. One that has always been frozen has none.
        """
        named = dict(zip(self.names, self.parameters, strict=True))
        moving = {name: p for name, p in named.items() if p.requires_grad}
        self._moves, self._moving = [p.requires_grad for p in self.parameters], list(moving.values())
        self._decaying = [
            p for name, p in moving.items() if self.settings.decay_biases or name.rpartition(".")[2] == "weight"
        ]
        self._state = {"steps": self.steps}
        resting = [name for name in named if name not in moving and ((key := f"square.{name}") in state or key in also)]
        self._allocate({name: named[name] for name in resting})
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
                stacks.append(_Stack(basis := Eigenbasis(matrices[0], self.precision), *matrices))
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
    def prepare_step(self) -> None:
        """Moves the moments, and turns the gradients last taken into the direction of a step. No parameter changes."""
        for stack in self._stacks:
            stack.basis.track(stack.gradient)
            stack.basis.enter(stack.gradient)
        s, n, gradient = self.settings, self.steps.add_(1).float(), self._gradient
        self._square.lerp_(squared := gradient.square(), 1 - s.beta2)
        spread = torch.div(self._square, 1 - s.beta2**n, out=squared).sqrt_().add_(s.eps)
        self._momentum.lerp_(gradient.div_(spread) if s.method == "laprop" else gradient, 1 - s.beta1)
        direction = self._momentum if s.method == "laprop" else self._momentum / spread
        warmup = ((n - 1) / s.warmup).clamp(max=1) if s.warmup else 1
        torch.mul(direction, warmup / (1 - s.beta1**n), out=gradient)
        for stack in self._stacks:
            stack.basis.leave(stack.gradient)

    @torch.no_grad()
    def step(self) -> None:
        """Takes the step that was prepared, at the present learning rate."""
        if self.settings.weight_decay and self._decaying:
            torch._foreach_mul_(self._decaying, 1 - self.settings.weight_decay)
        if self._moving:
            self._gradient.mul_(self.learning_rate)
            torch._foreach_sub_(self._moving, self._gradients)

    def descend(self, loss: Tensor) -> None:
        """A whole step on `loss`, whose gradient reaches no other parameters. What is not finite counts as 0."""
        if self._moving:
            loss.backward(inputs=self._moving)
            self.take_gradients()
            self._gradient.nan_to_num_(0, 0, 0)
            self.prepare_step()
            self.step()

    @torch.no_grad()
    def maintain(self, updates: int) -> None:
        """Refreshes the SOAP eigenbases every `precondition_every` updates, and more often during the first ones."""
        every = self.settings.precondition_every
        if every and (updates % every == 0 or (updates < every and updates.bit_count() == 1)):
            for stack in self._stacks:
                stack.basis.refresh(stack.momentum, stack.square)

    def state_dict(self) -> dict[str, Tensor]:
        """The state by parameter name. Until the freezing changes, the tensors are live: copying into them loads."""
        return dict(self._state)
