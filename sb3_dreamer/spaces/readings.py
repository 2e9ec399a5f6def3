"""Decides from its space how an observation key is read."""

from typing import Literal

import numpy as np
from gymnasium import spaces

from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.world.specs import ObservationSpec

# A smaller array is taken for a grid of symbols or a table of numbers.
_MIN_IMAGE_SIDE, _MIN_IMAGE_AREA = 8, 16 * 16
# MiniGrid declares its grids of ids as 0 to 255, as if they were images, and a full view is up to 25 cells wide.
_MAX_MINIGRID_AREA = 25 * 25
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


def symbol_range(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """As `value_range`, but a Box always has the symbol 0, with which SB3's frame stacking pads."""
    low, high = value_range(space)
    return (np.minimum(low, 0), np.maximum(high, 0)) if isinstance(space, spaces.Box) else (low, high)


def height_axis(shape: tuple[int, ...]) -> int:
    """The first of the two neighbouring axes that form the largest picture, and of those the most square."""
    return max(range(len(shape) - 1), key=lambda axis: (min(shape[axis : axis + 2]), -max(shape[axis : axis + 2])))


def _classes(space: spaces.Space) -> float:
    low, high = symbol_range(space)
    return float((high.astype(float) - low.astype(float)).max()) + 1


def _bounds(space: spaces.Space) -> tuple[float, float] | None:
    low, high = float(value_range(space)[0].min()), float(value_range(space)[1].max())
    return (low, high) if 0 < high - low < 2**17 else None


def exact_dtype(space: spaces.Space) -> Literal["float32", "float64", "int64"]:
    """The narrowest of these that holds the space's values."""
    if not is_integer(space):
        return "float32" if np.dtype(space.dtype).itemsize <= 4 else "float64"
    size = max(np.abs(bound.astype(float)).max() for bound in value_range(space))
    return "float32" if size <= 2**24 else "int64" if size > 2**53 and space.dtype == np.int64 else "float64"


def _is_picture(space: spaces.Space, minigrid: bool) -> bool:
    shape = space.shape or ()
    if len(shape) < 2 or (len(shape) == 2 and _bounds(space) is None):
        return False
    height, width = shape[height_axis(shape) :][:2]
    large = height * width > _MAX_MINIGRID_AREA if minigrid else height * width >= _MIN_IMAGE_AREA
    few_values = is_integer(space) and 2 < _classes(space) <= _MAX_BOX_SYMBOLS
    return large and min(height, width) >= _MIN_IMAGE_SIDE and not few_values


def guess(space: spaces.Space, minigrid: bool, grids_as_images: bool = False) -> str:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | Tokens):
        return "symbols"
    binary_grid = len(space.shape or ()) == 3 and is_integer(space) and _bounds(space) == (0, 1)
    if _is_picture(space, minigrid) or (grids_as_images and binary_grid):
        return "image"
    byte_grid = space.dtype == np.uint8 and len(space.shape or ()) >= 2
    return "symbols" if is_integer(space) and (_classes(space) <= _MAX_BOX_SYMBOLS or byte_grid) else "vector"


def spec_for(key: str, space: spaces.Space, reading: str) -> ObservationSpec:
    shape = tuple(int(n) for n in space.shape or ())
    if reading == "vector":
        return ObservationSpec("vector", shape, dtype=exact_dtype(space))
    if reading == "symbols":
        if not _classes(space) < 2**31:
            raise ValueError(f"The observation {key!r} cannot be read as symbols: {space} has too many values.")
        return ObservationSpec("symbols", shape, classes=max(2, int(_classes(space))))
    if len(shape) < 2:
        raise ValueError(f"The observation {key!r} cannot be read as an image: its shape {shape} has no two axes.")
    axes = {"image_channels_first": len(shape) - 2, "image_channels_last": max(0, len(shape) - 3)}
    axis, bounds = axes.get(reading, height_axis(shape)), _bounds(space)
    binary, dtype = is_integer(space) and bounds == (0, 1), None if bounds else exact_dtype(space)
    return ObservationSpec("image", shape, height_axis=axis, bounds=bounds, binary=binary, dtype=dtype)
