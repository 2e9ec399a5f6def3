"""Decides from its space how an observation key is read."""

import numpy as np
from gymnasium import spaces

from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.world.specs import ObservationSpec

# Anything narrower is taken for a grid of symbols or a table of numbers.
_MIN_IMAGE_SIDE = 16
# MiniGrid declares its grids of ids as 0 to 255, as if they were images, and a full view is up to 25 cells wide.
_MIN_IMAGE_SIDE_BESIDE_MISSION = 26
_MAX_BOX_SYMBOLS = 64


def value_range(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each element."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        start = np.asarray(space.start, np.int64)
        return start, np.asarray(start + np.asarray(count, np.int64) - 1)
    return np.zeros(space.shape or (), np.int64), np.ones(space.shape or (), np.int64)


def is_integer(space: spaces.Space) -> bool:
    return np.dtype(space.dtype).kind in "iub"


def height_axis(shape: tuple[int, ...]) -> int:
    """The first of the two neighbouring axes that form the largest picture."""
    return max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))


def is_picture(space: spaces.Space, min_side: int = _MIN_IMAGE_SIDE) -> bool:
    """Whether a leaf has two long axes, and values that are not just a few symbols."""
    shape = space.shape or ()
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(shape) < 2:
        return False
    axis = height_axis(shape)
    return min(shape[axis : axis + 2]) >= min_side and not (
        is_integer(space) and 2 < _classes(space) <= _MAX_BOX_SYMBOLS
    )


def _classes(space: spaces.Space) -> float:
    low, high = value_range(space)
    return float((high.astype(float) - low.astype(float)).max()) + 1


def guess(space: spaces.Space, beside_mission: bool) -> str:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | Tokens):
        return "symbols"
    if is_picture(space, _MIN_IMAGE_SIDE_BESIDE_MISSION if beside_mission else _MIN_IMAGE_SIDE):
        return "image"
    byte_grid = space.dtype == np.uint8 and len(space.shape or ()) >= 2
    return "symbols" if is_integer(space) and (_classes(space) <= _MAX_BOX_SYMBOLS or byte_grid) else "vector"


def spec_for(key: str, space: spaces.Space, reading: str) -> ObservationSpec:
    shape = tuple(int(n) for n in space.shape or ())
    if reading == "vector":
        return ObservationSpec("vector", shape)
    if reading == "symbols":
        if not _classes(space) < 2**31:
            raise ValueError(f"The observation {key!r} cannot be read as symbols: {space} has too many values.")
        return ObservationSpec("symbols", shape, classes=max(2, int(_classes(space))))
    if len(shape) < 2:
        raise ValueError(f"The observation {key!r} cannot be read as an image: its shape {shape} has no two axes.")
    axes = {"image_channels_first": len(shape) - 2, "image_channels_last": max(0, len(shape) - 3)}
    low, high = float(value_range(space)[0].min()), float(value_range(space)[1].max())
    bounds = (low, high) if 0 < high - low < 2**17 else None
    return ObservationSpec("image", shape, height_axis=axes.get(reading, height_axis(shape)), bounds=bounds)
