"""Layers for images, on (N, height, width, channels)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sb3_dreamer.nn.layers import Affine


class Conv(Affine):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        area = kernel * kernel
        super().__init__((outputs, inputs, kernel, kernel), (outputs,), area * inputs, area * outputs)
        self.stride, self.padding = stride, padding

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        dtype = self.precision.dtype_for(x.numel() // x.shape[-1] * weight.numel() // self.stride**2)
        weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        y = F.conv2d(x.to(dtype).permute(0, 3, 1, 2), weight, None, self.stride, self.padding)
        return y.permute(0, 2, 3, 1).float()

    def forward(self, x: Tensor) -> Tensor:
        return self.convolve(x, self.weight) + self.bias


class TransposedConv(Affine):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        area = kernel * kernel
        super().__init__((inputs, outputs, kernel, kernel), (outputs,), area * inputs, area * outputs)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1:3] == (1, 1):
            # From one pixel it is a matrix product, which runs several times as fast.
            weight = self.weight.permute(0, 2, 3, 1)
            return self.product(x.flatten(1), weight.flatten(1)).unflatten(1, weight.shape[1:]) + self.bias
        dtype = self.precision.dtype_for(x.numel() // x.shape[-1] * self.weight.numel())
        weight = self.weight.to(dtype).contiguous(memory_format=torch.channels_last)
        y = F.conv_transpose2d(x.to(dtype).permute(0, 3, 1, 2), weight, None, self.stride)
        return y.permute(0, 2, 3, 1).float() + self.bias


class UpsampleConv(Conv):
    """Nearest-neighbour doubling, then a 5×5 convolution.

    Neighbouring taps read the same source pixel, so this equals a 3×3 convolution at the source's resolution with one
    set of outputs for each of the four positions in a doubled pixel, at 9/25 of the work.
    """

    taps: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 5, padding=1)
        source = (torch.arange(2)[:, None] + torch.arange(5)) // 2
        self.register_buffer("taps", F.one_hot(source, 3).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = torch.einsum("oiyx,pyv,qxw->pqoivw", self.weight, self.taps, self.taps).flatten(0, 2)
        return from_patches(self.convolve(x, weight), 2) + self.bias


def to_patches(x: Tensor, side: int) -> Tensor:
    """(N, H, W, C) to (N, H / side, W / side, side² C)."""
    return x.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3)


def from_patches(x: Tensor, side: int) -> Tensor:
    """The inverse of `to_patches`."""
    return x.unflatten(3, (side, side, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
