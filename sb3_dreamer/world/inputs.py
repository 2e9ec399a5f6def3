"""Observations as the networks see them. Each function takes (N, *spec.shape)."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from sb3_dreamer.config import PolicySettings
from sb3_dreamer.nn.distributions import one_hot, symexp, symlog
from sb3_dreamer.nn.moments import Moments
from sb3_dreamer.nn.origin import Origin
from sb3_dreamer.world.specs import ObservationSpec

_DIGIT_BITS = 4
_MIN_SHRUNK_SIDE = 32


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
    x = x.reshape(-1, spec.size).int()
    if classes != spec.classes:
        x = torch.cat([(x >> (_DIGIT_BITS * digit)) & (classes - 1) for digit in range(variables // spec.size)], -1)
    return one_hot(x, classes).flatten(1)


def _shrunk(spec: ObservationSpec, factor: int) -> ObservationSpec:
    """An image as the networks get it: channels last, and smaller by `factor` if that leaves enough of it."""
    if spec.kind != "image":
        return spec
    factor = factor if min(spec.resolution) >= factor * _MIN_SHRUNK_SIDE and not spec.binary else 1
    return replace(spec, shape=(*(-(-side // factor) for side in spec.resolution), spec.channels), height_axis=0)


def _averaged(x: Tensor, axis: int, factor: int) -> Tensor:
    """The mean of each run of `factor` entries, of which the last may be shorter. `avg_pool2d` is far slower."""
    whole = x.shape[axis] // factor * factor
    first, *others = x.narrow(axis, 0, whole).unflatten(axis, (-1, factor)).unbind(axis + 1)
    means = sum(others, first) / factor
    if whole == x.shape[axis]:
        return means
    return torch.cat([means, x.narrow(axis, whole, x.shape[axis] - whole).mean(axis, keepdim=True)], axis)


class Inputs(nn.Module):
    """Symbols become one-hot codes (N, flat_width), and vectors (N, size), usually by their symlog.

    Images become (N, height, width, channels) between -½ and ½, or their symlog if they have no bounds.
    With `standardize`, vectors and images are then measured against those seen in training.
    """

    def __init__(self, specs: dict[str, ObservationSpec], settings: PolicySettings) -> None:
        super().__init__()
        self.given, self.symlog, self.shrink = specs, settings.symlog, settings.image_shrink
        self.specs = {key: _shrunk(spec, settings.image_shrink) for key, spec in specs.items()}
        numeric = {k: s for k, s in self.specs.items() if s.kind != "symbols" and not (s.binary and settings.bernoulli)}
        self.moments = {
            key: Moments(
                (spec.size,) if spec.kind == "vector" else spec.shape, spec.kind == "image", spec.dtype is not None
            )
            for key, spec in numeric.items()
            if settings.standardize
        }
        # An image has one origin, as it has one deviation.
        self.origins = {
            key: Origin(spec.shape if spec.kind == "vector" else (), getattr(torch, spec.dtype), self.symlog)
            for key, spec in specs.items()
            if key in self.moments and spec.dtype is not None
        }
        # A key may hold a dot, which the name of a module may not.
        self.statistics = nn.ModuleList([*self.moments.values(), *self.origins.values()])

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: self.encode(key, observation[key]) for key in self.specs}

    def encode(self, key: str, x: Tensor) -> Tensor:
        x = _symbols(x, self.specs[key]) if self.specs[key].kind == "symbols" else self._numbers(key, x)
        return self.moments[key](x) if key in self.moments else x

    def adapt(self, observation: dict[str, Tensor]) -> None:
        """Takes a batch into the running statistics."""
        for key, origin in self.origins.items():
            origin.adapt(observation[key].reshape(-1, *origin.value.shape))
        for key, moments in self.moments.items():
            moments.adapt(self._numbers(key, observation[key]))

    def rounded(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """With float32 in place of the wider types, which a user's own layers would not take."""
        return {key: x if self.given[key].dtype is None else x.float() for key, x in observation.items()}

    def _numbers(self, key: str, x: Tensor) -> Tensor:
        spec = self.given[key]
        x = self.origins[key](x) if key in self.origins else x if spec.dtype is None else x.float()
        if spec.kind == "vector":
            x = x.reshape(-1, spec.size)
        else:
            axis, x = spec.height_axis + 1, x.float()
            if self.specs[key].resolution != spec.resolution:
                x = _averaged(_averaged(x, axis, self.shrink), axis + 1, self.shrink)
            x = x.movedim((axis, axis + 1), (1, 2)).reshape(-1, *self.specs[key].shape)
        if spec.bounds is None:
            return symlog(x) if self.symlog and key not in self.origins else x
        low, high = spec.bounds
        return (x - (low + high) / 2) * (1 / (high - low))

    def restore(self, key: str, x: Tensor, exact: bool = False, eager: bool = False) -> Tensor:
        """The inverse of `forward`. Symbols are the most likely ones, and a shrunk image is enlarged.

        The result is float32, or if `exact`, of a wider type where float32 would round it. For `eager`, see `Origin`.
        """
        spec = self.given[key]
        if spec.kind == "symbols":
            digits = x.unflatten(1, symbol_layout(spec)).argmax(1).unflatten(1, (-1, spec.size))
            places = _DIGIT_BITS * torch.arange(digits.shape[1], device=x.device)[:, None]
            symbols = (digits << places).sum(1).clamp(max=spec.classes - 1).reshape(len(x), *spec.shape)
            return symbols if exact else symbols.float()
        x = self.moments[key].restore(x) if key in self.moments else x
        x = x.reshape(len(x), *spec.shape) if spec.kind == "vector" else x
        if key in self.origins:
            x = self.origins[key].restore(x, exact, eager)
        elif spec.bounds is not None:
            x = (x * (spec.bounds[1] - spec.bounds[0]) + sum(spec.bounds) / 2).clamp(*spec.bounds)
        elif self.symlog:
            x = symexp(x)
        if spec.kind == "vector":
            return x
        (height, width), axis = spec.resolution, spec.height_axis
        if self.specs[key].resolution != spec.resolution:
            x = x.repeat_interleave(self.shrink, 1).repeat_interleave(self.shrink, 2)[:, :height, :width]
        channels = *spec.shape[:axis], *spec.shape[axis + 2 :]
        return x.reshape(len(x), height, width, *channels).movedim((1, 2), (axis + 1, axis + 2))


def image_groups(specs: Mapping[str, ObservationSpec]) -> list[dict[str, ObservationSpec]]:
    """The image keys, grouped by resolution. A group is joined along its channels and has one network."""
    groups: dict[tuple[int, int], dict[str, ObservationSpec]] = {}
    for key, spec in specs.items():
        if spec.kind == "image":
            groups.setdefault(spec.resolution, {})[key] = spec
    return list(groups.values())


def group_shape(group: dict[str, ObservationSpec]) -> tuple[int, int, int]:
    return *next(iter(group.values())).resolution, sum(spec.channels for spec in group.values())
