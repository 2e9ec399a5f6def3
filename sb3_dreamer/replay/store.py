"""Where the replay's rows lie: each column in RAM or on disk, plain or compressed."""

import copy
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import zstandard

from sb3_dreamer.utils.allocator import return_freed_memory

_SEGMENT_BYTES = 2**28
# The store grows by an eighth, and by this many rows more unless those take more than this many bytes.
_GROWTH_ROWS, _GROWTH_BYTES = 1024, 2**25
# A narrower column is read so often, and a few rows so quickly, that prefetching them would cost more than it saves.
_WIDE, _MANY = 128, 8


class Column(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class _InMemory:
    def __init__(self, column: Column) -> None:
        self.array = np.zeros((0, *column.shape), column.dtype)

    def grow(self, rows: int) -> None:
        if not self.array.flags.owndata:  # As after unpickling.
            self.array = self.array.copy()
        # In place, which does not need the old and the new size at once. No view outlives a call.
        self.array.resize((rows, *self.array.shape[1:]), refcheck=False)

    def read(self, slots: np.ndarray) -> np.ndarray:
        return self.array.take(slots, axis=0)

    def write(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        self.array[slots] = values


class _Scratch:
    """A file without a name. It is gone once nothing refers to it, even if the process is killed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.size = folder, 0
        folder.mkdir(parents=True, exist_ok=True)
        with self.explained():
            self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a file of its own."""
        return _Scratch, (self.folder,), self.read(0, self.size)

    def __setstate__(self, data: bytes) -> None:
        self.append(data)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # The default would hold all contents in RAM until the whole copy is made.

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"The replay cannot grow in {self.folder}: {error.strerror}. Free some space, or lower buffer_size.",
            ) from error

    def append(self, data: bytes) -> tuple["_Scratch", int, int]:
        start, rest = self.size, memoryview(data)
        with self.explained():
            self.file.seek(start)
            while rest:
                rest = rest[self.file.write(rest) :]
        self.size += len(data)
        return self, start, len(data)

    def read(self, start: int, length: int) -> bytes:
        self.file.seek(start)
        return self.file.read(length)


class _Mapped(_InMemory):
    """The system keeps as much of the file in RAM as it has room for."""

    def __init__(self, column: Column, folder: Path) -> None:
        super().__init__(column)
        self.column, self.scratch = column, _Scratch(folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mapped, (self.column, self.scratch.folder), self.array

    def __setstate__(self, array: np.ndarray) -> None:
        if len(array):
            self.grow(len(array))
            self.array[:] = array

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # As for `_Scratch`.

    def grow(self, rows: int) -> None:
        size, number = rows * self.column.bytes, self.scratch.file.fileno()
        with self.scratch.explained():
            # A mapped file with holes would kill the process when the disk is full.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(number, 0, size)
            else:
                self.scratch.append(bytes(max(0, size - self.scratch.size)))
            self.mapping = mmap.mmap(number, size)
        self.array = np.frombuffer(self.mapping, self.column.dtype).reshape(rows, *self.column.shape)

    def _prefetch(self, slots: np.ndarray) -> None:
        """Asks for all pages at once. Those that are not in RAM would otherwise be fetched one after another."""
        if self.column.bytes < _WIDE or slots.size < _MANY or not hasattr(mmap, "MADV_WILLNEED"):
            return
        starts = np.sort(slots, axis=None) * self.column.bytes
        starts, ends = starts - starts % mmap.PAGESIZE, starts + self.column.bytes
        apart = starts[1:] > ends[:-1]
        for start, end in zip(starts[np.r_[True, apart]].tolist(), ends[np.r_[apart, True]].tolist(), strict=True):
            self.mapping.madvise(mmap.MADV_WILLNEED, start, end - start)

    def read(self, slots: np.ndarray) -> np.ndarray:
        self._prefetch(slots)
        return super().read(slots)

    def write(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        self._prefetch(slots)
        super().write(slots, values)


def _compress(data: bytes) -> bytes:
    # A copy, because the library's result keeps all the memory that the worst case would have needed.
    return bytes(memoryview(zstandard.compress(data, 1)))


class _Compressed:
    """Each row is compressed on its own. On disk they are appended to files, each of which goes with its last row."""

    def __init__(self, column: Column, folder: Path | None) -> None:
        self.column, self.segment = column, None if folder is None else _Scratch(folder)
        self.rows: list[bytes | tuple[_Scratch, int, int]] = []

    def grow(self, rows: int) -> None:
        self.rows += [_compress(bytes(self.column.bytes))] * (rows - len(self.rows))

    def read(self, slots: np.ndarray) -> np.ndarray:
        kept = (self.rows[slot] for slot in slots.ravel().tolist())
        decompress = zstandard.ZstdDecompressor().decompress
        parts = (decompress(x if isinstance(x, bytes) else x[0].read(*x[1:])) for x in kept)
        return np.frombuffer(bytearray().join(parts), self.column.dtype).reshape(*slots.shape, *self.column.shape)

    def write(self, slots: np.ndarray, values: np.ndarray | float) -> None:
        values = np.broadcast_to(np.asarray(values, self.column.dtype), (len(slots), *self.column.shape))
        for slot, value in zip(slots.tolist(), values, strict=True):
            data = _compress(value.tobytes())
            if self.segment is not None and self.segment.size > _SEGMENT_BYTES:
                self.segment = _Scratch(self.segment.folder)
            self.rows[slot] = data if self.segment is None else self.segment.append(data)


class Store:
    """Named columns. Space is taken as rows arrive, so a large capacity costs nothing until it is used."""

    def __init__(
        self, capacity: int, columns: Mapping[str, Column], folder: Path | None = None, compressed: Collection[str] = ()
    ) -> None:
        self.capacity, self.allocated = capacity, 0
        self._growth = min(_GROWTH_ROWS, _GROWTH_BYTES // sum(column.bytes for column in columns.values()))
        self._columns: dict[str, _InMemory | _Compressed] = {}
        for name, column in columns.items():
            if name in compressed:
                self._columns[name] = _Compressed(column, folder)
            else:
                self._columns[name] = _InMemory(column) if folder is None else _Mapped(column, folder)

    def reserve(self, rows: int) -> None:
        """Makes room for slots 0 to `rows` - 1."""
        if min(rows, self.capacity) > self.allocated:
            rows = min(self.capacity, max(rows, self.allocated + self.allocated // 8 + self._growth))
            for column in self._columns.values():
                column.grow(rows)
            self.allocated = rows
            return_freed_memory()  # A column that had to move has left a hole of its old size.

    def read(self, name: str, slots: np.ndarray) -> np.ndarray:
        return self._columns[name].read(slots)

    def write(self, name: str, slots: np.ndarray, values: np.ndarray | float) -> None:
        self._columns[name].write(slots, values)
