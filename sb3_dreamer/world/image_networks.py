"""Image encoders and decoders. All work on (N, height, width, channels), of any height and width.

An encoder has the `size` of its flattened output. A decoder may draw more than the image, and is then cropped.
"""

import math
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.config import PolicySettings
from sb3_dreamer.nn.convolutions import Conv, TransposedConv, UpsampleConv, from_patches, to_patches
from sb3_dreamer.nn.layers import MLP, BlockLinear, Dense, Linear, NormAct, Style

Shape = tuple[int, int, int]

_STRIDE = 16
_CONV_DEPTHS = (2, 3, 4, 4)
_PATCH_DEPTHS, _PATCH_SIDES = (2, 4, 4), (4, 2, 2)


def _style(settings: PolicySettings) -> Style:
    return Style(settings.norm, settings.image_activation or settings.activation)


def _coarse(shape: Shape, depth: int) -> Shape:
    """The last feature map of a `conv` or `patch` encoder, which is also the first of its decoder."""
    return -(-shape[0] // _STRIDE), -(-shape[1] // _STRIDE), 4 * depth


def _padded(x: Tensor, height: int, width: int) -> Tensor:
    missing = max(0, height - x.shape[1]), max(0, width - x.shape[2])
    return F.pad(x, (0, 0, 0, missing[1], 0, missing[0])) if any(missing) else x


class ConvEncoder(nn.Module):
    """DreamerV3's: 5×5 convolutions, each followed by max pooling."""

    def __init__(self, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.coarse, depths = _coarse(shape, settings.image_depth), [settings.image_depth * n for n in _CONV_DEPTHS]
        self.size = math.prod(self.coarse)
        self.convs = nn.ModuleList(Conv(a, b, 5, padding=2) for a, b in pairwise([shape[2], *depths]))
        self.norms = nn.ModuleList(NormAct(width, _style(settings)) for width in depths)

    def forward(self, x: Tensor) -> Tensor:
        x = _padded(x, _STRIDE * self.coarse[0], _STRIDE * self.coarse[1])
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(F.max_pool2d(conv(x).permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1))
        return x


class ConvDecoder(nn.Module):
    def __init__(self, deter: int, stoch: int, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.shape, self.deter, style = _coarse(shape, settings.image_depth), deter, _style(settings)
        self.blocks, size, hidden = math.gcd(8, deter, self.shape[-1]), math.prod(self.shape), 2 * settings.units
        self.from_deter = BlockLinear(deter, size, self.blocks) if deter else None
        self.from_stoch = nn.Sequential(Dense(stoch, hidden, style), Linear(hidden, size)) if stoch else None
        depths = [settings.image_depth * factor for factor in reversed(_CONV_DEPTHS)]
        self.norms = nn.ModuleList(NormAct(width, style) for width in depths)
        self.convs = nn.ModuleList(UpsampleConv(a, b) for a, b in pairwise([*depths, shape[2]]))

    def forward(self, feature: Tensor) -> Tensor:
        parts = []
        if self.from_deter is not None:
            # Each block of the deterministic state gives its share of the channels at all positions.
            x = self.from_deter(feature[:, : self.deter]).unflatten(1, (self.blocks, *self.shape[:2], -1))
            parts.append(x.movedim(1, 3).flatten(3))
        if self.from_stoch is not None:
            parts.append(self.from_stoch(feature[:, self.deter :]).unflatten(1, self.shape))
        x = sum(parts[1:], parts[0])
        for norm, conv in zip(self.norms, self.convs, strict=True):
            x = conv(norm(x))
        return x


class PatchEncoder(nn.Module):
    """Dense layers on patches that do not overlap."""

    def __init__(self, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.coarse = _coarse(shape, settings.image_depth)
        self.size = math.prod(self.coarse)
        depths = pairwise([shape[2], *(settings.image_depth * factor for factor in _PATCH_DEPTHS)])
        stages = zip(_PATCH_SIDES, depths, strict=True)
        self.layers = nn.ModuleList(Dense(side**2 * a, b, _style(settings)) for side, (a, b) in stages)

    def forward(self, x: Tensor) -> Tensor:
        x = _padded(x, _STRIDE * self.coarse[0], _STRIDE * self.coarse[1])
        for side, layer in zip(_PATCH_SIDES, self.layers, strict=True):
            x = layer(to_patches(x, side))
        return x


class PatchDecoder(nn.Module):
    def __init__(self, deter: int, stoch: int, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.shape = _coarse(shape, settings.image_depth)
        self.from_feature = Linear(deter + stoch, math.prod(self.shape))
        depths = [settings.image_depth * factor for factor in reversed(_PATCH_DEPTHS)]
        self.norms = nn.ModuleList(NormAct(width, _style(settings)) for width in depths)
        stages = zip(reversed(_PATCH_SIDES), pairwise([*depths, shape[2]]), strict=True)
        self.layers = nn.ModuleList(Linear(a, side**2 * b) for side, (a, b) in stages)

    def forward(self, feature: Tensor) -> Tensor:
        x = self.from_feature(feature).unflatten(1, self.shape)
        for side, norm, layer in zip(reversed(_PATCH_SIDES), self.norms, self.layers, strict=True):
            x = from_patches(layer(norm(x)), side)
        return x


def _grown(side: int, kernels: tuple[int, ...], stride: int) -> int:
    """The side after transposed convolutions. Reversed, the kernels of an encoder give the least side that it takes."""
    for kernel in kernels:
        side = (side - 1) * stride + kernel
    return side


class StridedEncoder(nn.Module):
    """DreamerV1's and V2's: convolutions without padding, each of which doubles the channels."""

    stride = 2

    def __init__(self, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        kernels, self.layers = settings.encoder_kernels, nn.Sequential()
        self.least = _grown(1, kernels[::-1], self.stride)
        sides, channels = [max(side, self.least) for side in shape[:2]], shape[2]
        for i, kernel in enumerate(kernels):
            depth = settings.image_depth * 2**i
            self.layers.extend([Conv(channels, depth, kernel, self.stride), NormAct(depth, _style(settings))])
            sides, channels = [(side - kernel) // self.stride + 1 for side in sides], depth
        self.size = math.prod(sides) * channels

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(_padded(x, self.least, self.least))


class StridedDecoder(nn.Module):
    """Transposed convolutions, from the smallest map that they grow to the image's size: 1×1 for the published ones."""

    stride = 2

    def __init__(self, deter: int, stoch: int, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        kernels, style = settings.decoder_kernels, _style(settings)
        height, width = (
            next(n for n in range(1, side + 1) if _grown(n, kernels, self.stride) >= side) for side in shape[:2]
        )
        depths, self.layers = self._depths(settings.image_depth, len(kernels)), nn.Sequential()
        self.shape = height, width, depths[0]
        self.from_feature = Linear(deter + stoch, math.prod(self.shape))
        for i, (kernel, (a, b)) in enumerate(zip(kernels, pairwise([*depths, shape[2]]), strict=True)):
            if i or self.stride == 1:
                self.layers.append(NormAct(a, style))
            self.layers.append(TransposedConv(a, b, kernel, self.stride))

    @staticmethod
    def _depths(depth: int, stages: int) -> list[int]:
        return [depth * 2 ** (stages + 1), *(depth * 2**i for i in reversed(range(stages - 1)))]

    def forward(self, feature: Tensor) -> Tensor:
        return self.layers(self.from_feature(feature).unflatten(1, self.shape))


class GridEncoder(StridedEncoder):
    """The MinAtar Dreamer's, for small grids: the same without a stride."""

    stride = 1


class GridDecoder(StridedDecoder):
    stride = 1

    @staticmethod
    def _depths(depth: int, stages: int) -> list[int]:
        return [depth * 2 ** (stages - 1), *(depth * 2**i for i in reversed(range(1, stages)))]


class DenseEncoder(nn.Module):
    """No convolutions: an MLP on all pixels."""

    def __init__(self, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.size = settings.units if settings.encoder_layers else math.prod(shape)
        self.mlp = MLP(math.prod(shape), settings.units, settings.encoder_layers, _style(settings))

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(x.flatten(1))


class DenseDecoder(nn.Module):
    def __init__(self, deter: int, stoch: int, shape: Shape, settings: PolicySettings) -> None:
        super().__init__()
        self.shape = shape
        self.mlp = MLP(deter + stoch, settings.units, settings.decoder_layers, _style(settings), math.prod(shape))

    def forward(self, feature: Tensor) -> Tensor:
        return self.mlp(feature).unflatten(1, self.shape)


IMAGE_NETWORKS: dict[str, tuple[type[nn.Module], type[nn.Module]]] = {
    "conv": (ConvEncoder, ConvDecoder),
    "patch": (PatchEncoder, PatchDecoder),
    "strided": (StridedEncoder, StridedDecoder),
    "grid": (GridEncoder, GridDecoder),
    "dense": (DenseEncoder, DenseDecoder),
}
