"""Observations as the networks see them. Each function takes (N, *spec.shape)."""

from typing import cast

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import one_hot, symlog
from sb3_dreamer.nn.moments import Moments
from sb3_dreamer.world.specs import ObservationSpec

_DIGIT_BITS = 4


def symbol_layout(spec: ObservationSpec) -> tuple[int, int]:
    """(classes, variables) of the one-hot code for a key of symbols.

    A large alphabet is written in hexadecimal digits, one variable each. That loses nothing, and a grid that declares
    256 symbols gets 32 inputs a cell.
    """
    if spec.classes <= 64 or spec.classes * spec.size <= 2048:
        return spec.classes, spec.size
    return 2**_DIGIT_BITS, spec.size * -(-(spec.classes - 1).bit_length() // _DIGIT_BITS)


def flat_width(spec: ObservationSpec) -> int:
    classes, variables = symbol_layout(spec) if spec.kind == "symbols" else (1, spec.size)
    return classes * variables


def _symbols(x: Tensor, spec: ObservationSpec) -> Tensor:
    classes, variables = symbol_layout(spec)
    x = x.reshape(len(x), -1).int()
    if classes != spec.classes:
        x = torch.cat([(x >> (_DIGIT_BITS * digit)) & (classes - 1) for digit in range(variables // spec.size)], -1)
    return one_hot(x, classes).flatten(1)


def _numbers(x: Tensor, spec: ObservationSpec) -> Tensor:
    if spec.kind == "vector":
        return symlog(x.reshape(len(x), -1))
    axis = spec.height_axis + 1
    x = x.movedim((axis, axis + 1), (1, 2)).reshape(len(x), *spec.resolution, -1).float()
    if spec.bounds is None:
        return symlog(x)
    low, high = spec.bounds
    return (x - (low + high) / 2) * (1 / (high - low))


class Inputs(nn.Module):
    """Symbols become one-hot codes (N, flat_width), and vectors their symlog (N, size).

    Images become (N, height, width, channels) between -½ and ½, or their symlog if they have no bounds.
    With `standardize`, vectors and images are then measured against those seen in training.
    """

    def __init__(self, specs: dict[str, ObservationSpec], standardize: bool) -> None:
        super().__init__()
        self.specs = specs
        numeric = [key for key, spec in specs.items() if standardize and spec.kind != "symbols"]
        self.positions = {key: i for i, key in enumerate(numeric)}
        self.moments = nn.ModuleList(
            Moments((s.size,)) if s.kind == "vector" else Moments((*s.resolution, s.channels), pooled=True)
            for s in map(specs.__getitem__, numeric)
        )

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = {}
        for key, spec in self.specs.items():
            x = (_symbols if spec.kind == "symbols" else _numbers)(observation[key], spec)
            inputs[key] = self.moments[self.positions[key]](x) if key in self.positions else x
        return inputs

    def adapt(self, observation: dict[str, Tensor]) -> None:
        """Takes a batch into the running statistics."""
        for key, moments in zip(self.positions, self.moments, strict=True):
            cast(Moments, moments).adapt(_numbers(observation[key], self.specs[key]))


def image_groups(specs: dict[str, ObservationSpec]) -> list[dict[str, ObservationSpec]]:
    """The image keys, grouped by resolution. A group is joined along its channels and has one network."""
    groups: dict[tuple[int, int], dict[str, ObservationSpec]] = {}
    for key, spec in specs.items():
        if spec.kind == "image":
            groups.setdefault(spec.resolution, {})[key] = spec
    return list(groups.values())
