"""Gradient clipping for each row of a batch on its own.

Through unstable dynamics, the gradients of a few rollouts explode. Clipping the batch's sum would keep their direction,
and lose that of all the others.
"""

from typing import Any

import torch
from torch import Tensor

from sb3_dreamer.nn import ranks


class _ClipRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, limit: float) -> Tensor:
        ctx.limit = limit
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        norms = gradient.norm(dim=-1, keepdim=True) + 1e-30
        # One huge norm would decide the plain mean. Where most rollouts have ended, the median would be 0.
        typical = ranks.mean(norms.sqrt().mean()).square()
        return gradient * (ctx.limit * typical / norms).clamp(max=1), None


def clip_row_gradients(x: Tensor, limit: float) -> Tensor:
    """(N, F) as it is. In the backward pass, no row's gradient has more than `limit` times the typical row's norm."""
    return _ClipRows.apply(x, limit) if limit and x.requires_grad else x
