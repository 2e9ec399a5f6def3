"""Backpropagation through time, with the weights' gradients taken out of the time loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime

Step = Callable[..., tuple[Tensor, Tensor]]
# With this many rows, a CPU multiplies one step's gradients as efficiently as those of all steps together.
_ENOUGH_ROWS = 32


def scan(
    step: Step, weights: nn.Module, state: Tensor, inputs: Sequence[Tensor], runtime: Runtime
) -> tuple[Tensor, Tensor]:
    """Runs `state, output = step(state, *inputs[t])` over time, and returns all states and outputs, stacked.

    Values and gradients are those of the plain loop, except that the first `state` gets no gradient. The plain loop
    adds a product to the gradient of each of the `weights` at every step, which is slow if that product is thin. Then
    the loop carries the state's gradient alone, and all steps are repeated as one batch, which gives each weight one
    large product.
    """
    # The first step asks for a gradient as the later ones do, so that one compiled graph serves them all.
    start = state.detach().requires_grad_(torch.is_grad_enabled())
    if not torch.is_grad_enabled() or (start.is_cpu and len(start) >= _ENOUGH_ROWS):
        return _loop(step, start, inputs, runtime)[0]
    with frozen(weights):
        looped, states = _loop(step, start, [x.detach() for x in inputs], runtime)
    previous = torch.cat([x.detach() for x in (start, *states[:-1])])
    batched = runtime.run(step, previous, *(x.flatten(0, 1) for x in inputs))
    return _ThroughTime.apply(*batched, looped, states)


def _loop(
    step: Step, state: Tensor, inputs: Sequence[Tensor], runtime: Runtime
) -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
    """The stacked states and outputs, and the states one by one."""
    states, outputs = [], []
    for row in zip(*inputs, strict=True):
        state, output = runtime.run_step(step, state, *row)
        # Through a view, so that the state's gradient leaves out what this step's own output adds to it.
        states.append(state := state.view_as(state))
        outputs.append(output)
    return (torch.stack(states), torch.stack(outputs)), states


class _ThroughTime(torch.autograd.Function):
    """Has the loop's values, and hands each batched step the gradient that its state gets from all later steps."""

    @staticmethod
    def forward(
        ctx: Any, _states: Tensor, _outputs: Tensor, looped: tuple[Tensor, Tensor], states: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        ctx.loop = looped, states
        return looped[0].detach(), looped[1].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        looped, states = ctx.loop
        # An output need not depend on the state.
        used = [i for i in range(2) if looped[i].requires_grad]
        through_time = torch.autograd.grad([looped[i] for i in used], states, [gradients[i] for i in used])
        return torch.cat(through_time), gradients[1].flatten(0, 1), None, None
