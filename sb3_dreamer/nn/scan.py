"""Backpropagation through time, with the weights' gradients taken out of the time loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime

Step = Callable[..., tuple[Tensor, Tensor]]


def scan(
    step: Step, weights: nn.Module, state: Tensor, inputs: Sequence[Tensor], runtime: Runtime
) -> tuple[Tensor, Tensor]:
    """Runs `state, output = step(state, *inputs[t])` over time, and returns all states and outputs, stacked.

    Values and gradients are those of the plain loop, except that the first `state` gets no gradient. The plain loop
    would add a thin product to the gradient of each of the `weights` at every step. Here the loop carries the state's
    gradient alone, and all steps are then repeated as one batch, which gives each weight one large product.
    """
    states, outputs = [state.detach().requires_grad_(torch.is_grad_enabled())], []
    with frozen(weights):
        for row in zip(*(x.detach() for x in inputs), strict=True):
            state, output = runtime.run_step(step, states[-1], *row)
            # Through a view, so that the state's gradient leaves out what this step's own output adds to it.
            states.append(state.view_as(state))
            outputs.append(output)
    looped = torch.stack(states[1:]), torch.stack(outputs)
    if not torch.is_grad_enabled():
        return looped
    previous = torch.cat([x.detach() for x in states[:-1]])
    batched = runtime.run(step, previous, *(x.flatten(0, 1) for x in inputs))
    return _ThroughTime.apply(*batched, looped, states[1:])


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
