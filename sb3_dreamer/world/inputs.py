"""Observations as the networks see them. Each function takes (N, *spec.shape)."""

import torch
from torch import Tensor

from sb3_dreamer.nn.distributions import one_hot, symlog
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


def flat_input(x: Tensor, spec: ObservationSpec) -> Tensor:
    """(N, flat_width): the symlog of a vector, or the one-hot code of symbols."""
    x = x.reshape(len(x), -1)
    if spec.kind == "vector":
        return symlog(x)
    classes, variables = symbol_layout(spec)
    x = x.int()
    if classes != spec.classes:
        x = torch.cat([(x >> (_DIGIT_BITS * digit)) & (classes - 1) for digit in range(variables // spec.size)], -1)
    return one_hot(x, classes).flatten(1)


def image_input(x: Tensor, spec: ObservationSpec) -> Tensor:
    """(N, height, width, channels) between 0 and 1. An image without bounds is its symlog, centred on ½."""
    axis = spec.height_axis + 1
    x = x.movedim((axis, axis + 1), (1, 2)).reshape(len(x), *spec.resolution, -1).float()
    if spec.bounds is None:
        return symlog(x) + 0.5
    low, high = spec.bounds
    return (x - low) * (1 / (high - low))


def image_groups(specs: dict[str, ObservationSpec]) -> list[dict[str, ObservationSpec]]:
    """The image keys, grouped by resolution. A group is joined along its channels and has one network."""
    groups: dict[tuple[int, int], dict[str, ObservationSpec]] = {}
    for key, spec in specs.items():
        if spec.kind == "image":
            groups.setdefault(spec.resolution, {})[key] = spec
    return list(groups.values())
