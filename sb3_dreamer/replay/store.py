"""Where the replay's rows lie."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class MemoryStore:
    """Named columns in RAM. Memory is taken as rows arrive, so a large capacity costs nothing until it is used."""

    def __init__(self, capacity: int, columns: Mapping[str, Column]) -> None:
        self.capacity, self.allocated = capacity, 0
        self._arrays = {name: np.zeros((0, *column.shape), column.dtype) for name, column in columns.items()}
        self.row_bytes = sum(math.prod(c.shape) * np.dtype(c.dtype).itemsize for c in columns.values())

    def reserve(self, rows: int) -> None:
        """Makes room for slots 0 to `rows` - 1."""
        if min(rows, self.capacity) > self.allocated:
            rows = min(self.capacity, max(rows, self.allocated + self.allocated // 8 + 1024))
            for name, array in self._arrays.items():
                if not array.flags.owndata:  # As after unpickling.
                    array = self._arrays[name] = array.copy()
                # In place, which does not need the old and the new size at once. No view outlives a call.
                array.resize((rows, *array.shape[1:]), refcheck=False)
            self.allocated = rows

    def read(self, name: str, slots: np.ndarray) -> np.ndarray:
        return self._arrays[name].take(slots, axis=0)

    def write(self, name: str, slots: np.ndarray, values: np.ndarray | float) -> None:
        self._arrays[name][slots] = values
