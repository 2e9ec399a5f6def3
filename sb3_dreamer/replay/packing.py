"""Compact forms in which the replay and its files hold discrete actions and their masks.

Each has the `column` of its packed rows, and a `layout` of plain data, which is equal for two only if one can unpack
the other's rows. `pack` takes (N, ...) rows and turns zeros into zeros. `unpack` takes any leading axes.
"""

import numpy as np

from sb3_dreamer.replay.store import Column
from sb3_dreamer.world.specs import ActionSpec


class Indices:
    """Encoded actions as their continuous numbers, and then each discrete choice counted from 1. No action is all 0."""

    def __init__(self, spec: ActionSpec) -> None:
        self.spec, self.size = spec, spec.size
        self.column = Column((spec.continuous + spec.variables,), np.dtype(np.float32))
        self.layout = [spec.continuous, *map(list, spec.groups)]
        # For each variable: where its first class lies in an encoded action, and how far apart its classes lie.
        starts, counts = np.cumsum(spec.widths[:-1]), [variables for _, variables in spec.groups]
        self._firsts = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
        self._strides = np.repeat(counts, counts)

    def pack(self, values: np.ndarray) -> np.ndarray:
        start = self.spec.continuous
        parts = [values[:, :start]]
        for classes, variables in self.spec.groups:
            one_hot = values[:, start : start + classes * variables].reshape(-1, classes, variables)
            parts.append((one_hot.argmax(1) + 1) * one_hot.any(1))
            start += classes * variables
        return np.concatenate(parts, 1, dtype=np.float32)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        continuous, rows = self.spec.continuous, stored.reshape(-1, stored.shape[-1])
        values, choices = np.zeros((len(rows), self.size), np.float32), rows[:, continuous:].astype(np.int64)
        values[:, :continuous] = rows[:, :continuous]
        places = self._firsts + np.maximum(choices - 1, 0) * self._strides
        values[np.arange(len(rows))[:, None], places] = choices > 0
        return values.reshape(*stored.shape[:-1], self.size)


class Bits:
    """Rows of `count` booleans, eight to a byte."""

    def __init__(self, count: int) -> None:
        self.count, self.column, self.layout = count, Column((-(-count // 8),), np.dtype(np.uint8)), [count]

    def pack(self, values: np.ndarray) -> np.ndarray:
        return np.packbits(values, -1)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        return np.unpackbits(stored, -1, self.count).view(bool)
