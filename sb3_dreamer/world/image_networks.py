"""Image encoders and decoders. All work on (N, height, width, channels), with sides that are multiples of `STRIDE`."""

import math
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn.layers import (
    BlockLinear,
    Conv,
    Dense,
    Linear,
    NormAct,
    Style,
    UpsampleConv,
    from_patches,
    to_patches,
)
from sb3_dreamer.world.specs import Sizes

STRIDE = 16
_CONV_DEPTHS = (2, 3, 4, 4)
_PATCH_DEPTHS, _PATCH_SIDES = (2, 4, 4), (4, 2, 2)


def coarse_shape(resolution: tuple[int, int], depth: int) -> tuple[int, int, int]:
    """The last feature map of an encoder, which is also the first of a decoder."""
    return -(-resolution[0] // STRIDE), -(-resolution[1] // STRIDE), 4 * depth


class ConvEncoder(nn.Module):
    def __init__(self, channels: int, depth: int, style: Style) -> None:
        super().__init__()
        depths = [depth * factor for factor in _CONV_DEPTHS]
        self.convs = nn.ModuleList(Conv(a, b, 5) for a, b in pairwise([channels, *depths]))
        self.norms = nn.ModuleList(NormAct(width, style) for width in depths)

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(F.max_pool2d(conv(x).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1))
        return x


class ConvDecoder(nn.Module):
    def __init__(self, sizes: Sizes, resolution: tuple[int, int], channels: int, depth: int) -> None:
        super().__init__()
        self.shape, self.deter = coarse_shape(resolution, depth), sizes.deter
        self.blocks = math.gcd(8, sizes.deter, self.shape[-1])
        self.from_deter = BlockLinear(sizes.deter, math.prod(self.shape), self.blocks)
        self.from_stoch = nn.Sequential(
            Dense(sizes.stoch, 2 * sizes.units, sizes.style), Linear(2 * sizes.units, math.prod(self.shape))
        )
        depths = [depth * factor for factor in reversed(_CONV_DEPTHS)]
        self.norms = nn.ModuleList(NormAct(width, sizes.style) for width in depths)
        self.convs = nn.ModuleList(UpsampleConv(a, b) for a, b in pairwise([*depths, channels]))

    def forward(self, feature: Tensor) -> Tensor:
        # Each block of the deterministic state gives its share of the channels at all positions.
        x = self.from_deter(feature[:, : self.deter]).unflatten(1, (self.blocks, *self.shape[:2], -1))
        x = x.movedim(1, 3).flatten(3) + self.from_stoch(feature[:, self.deter :]).unflatten(1, self.shape)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            x = conv(norm(x))
        return x


class PatchEncoder(nn.Module):
    def __init__(self, channels: int, depth: int, style: Style) -> None:
        super().__init__()
        depths = pairwise([channels, *(depth * factor for factor in _PATCH_DEPTHS)])
        self.layers = nn.ModuleList(
            Dense(side**2 * a, b, style) for side, (a, b) in zip(_PATCH_SIDES, depths, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        for side, layer in zip(_PATCH_SIDES, self.layers, strict=True):
            x = layer(to_patches(x, side))
        return x


class PatchDecoder(nn.Module):
    def __init__(self, sizes: Sizes, resolution: tuple[int, int], channels: int, depth: int) -> None:
        super().__init__()
        self.shape = coarse_shape(resolution, depth)
        self.from_feature = Linear(sizes.feature, math.prod(self.shape))
        depths = [depth * factor for factor in reversed(_PATCH_DEPTHS)]
        self.norms = nn.ModuleList(NormAct(width, sizes.style) for width in depths)
        stages = zip(reversed(_PATCH_SIDES), pairwise([*depths, channels]), strict=True)
        self.layers = nn.ModuleList(Linear(a, side**2 * b) for side, (a, b) in stages)

    def forward(self, feature: Tensor) -> Tensor:
        x = self.from_feature(feature).unflatten(1, self.shape)
        for side, norm, layer in zip(reversed(_PATCH_SIDES), self.norms, self.layers, strict=True):
            x = from_patches(layer(norm(x)), side)
        return x


ENCODERS = {"conv": ConvEncoder, "patch": PatchEncoder}
DECODERS = {"conv": ConvDecoder, "patch": PatchDecoder}
