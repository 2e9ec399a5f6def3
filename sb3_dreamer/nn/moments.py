"""Running statistics."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks

# An entry's statistics start again when a batch's mean squared deviation is this many times its running variance.
_RESTART_RATIO = 1e4


def moved_towards(average: Tensor, value: Tensor, rate: Tensor | float) -> Tensor:
    """A moving average after one more step. A value that is not finite leaves it as it was."""
    return torch.where(value.isfinite(), average + rate * (value - average), average)


def move_towards(average: Tensor, value: Tensor, rate: Tensor | float) -> None:
    """As `moved_towards`, in place."""
    average.copy_(moved_towards(average, value, rate))


class Moments(nn.Module):
    """Subtracts a running mean from each entry, and divides by its deviation or, if `pooled`, by that of all entries.

    The statistics are those of all batches so far, until old ones start to fade. They start again for an entry that
    begins to vary far more than it did, or its scale would drift for thousands of updates. A variance counts as at
    least `floor`. If `any_scale`, that holds only until the entry has varied, and then the floor is 1e-24.
    """

    count: Tensor
    restart: Tensor
    """For each deviation, the count of the batches before those that it rests on."""
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(
        self, shape: tuple[int, ...], pooled: bool = False, any_scale: bool = False, floor: float = 1e-6
    ) -> None:
        super().__init__()
        self.pooled, self.any_scale, self.floor = pooled, any_scale, floor
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.zeros(() if pooled else shape))
        self.register_buffer("restart", torch.zeros_like(self.variance))
        self.register_buffer("scale", torch.ones_like(self.variance))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean) * self.scale
        # An entry that has hardly varied so far must not swamp the others when it does.
        return x if self.pooled else 5 * torch.asinh(x / 5)

    def restore(self, x: Tensor) -> Tensor:
        """The inverse of `forward`."""
        return (x if self.pooled else 5 * torch.sinh(x / 5)) / self.scale + self.mean

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Takes in (N, *shape)."""
        before = x - self.mean
        square = ranks.mean(before.square().mean() if self.pooled else before.square().mean(0))
        self.restart.copy_(torch.where(square > _RESTART_RATIO * self.variance, self.count, self.restart))
        self.count += 1
        rate = (1 / (self.count - self.restart)).clamp(min=1e-3)
        self.mean += rate * ranks.mean(before.mean(0))
        spread = before * (x - self.mean)
        self.variance.lerp_(ranks.mean(spread.mean() if self.pooled else spread.mean(0)), rate)
        floor = torch.where((self.variance > 0) & self.any_scale, 1e-24, self.floor)
        self.scale.copy_(self.variance.maximum(floor).rsqrt())
