"""A replay as a file: a zip of `header.json` and one file of raw little-endian rows for each column, oldest first."""

import json
import math
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from sb3_dreamer.replay.buffer import SequenceReplayBuffer
from sb3_dreamer.replay.store import Column
from sb3_dreamer.saving.files import check_header, header

_PIECE_BYTES = 2**24


def write_replay(buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, folder: str = "") -> None:
    description = {
        **header("replay"),
        "columns": [[name, column.shape, _stored(column).str] for name, column in buffer.columns.items()],
        "rows": [buffer._oldest, buffer._end],
        "newest": buffer._newest.tolist(),
        "lengths": buffer._lengths.tolist(),
        "open": buffer._open.tolist(),
        "n_envs": buffer.n_envs,
        "queue": list(buffer._queue),
        "generator": buffer.generator.bit_generator.state,
    }
    archive.writestr(f"{folder}header.json", json.dumps(description))
    for index, (name, column) in enumerate(buffer.columns.items()):
        with archive.open(f"{folder}{index}.bin", "w", force_zip64=True) as file:
            for rows in _pieces(buffer._oldest, buffer._end, column):
                file.write(buffer._store.read(name, rows % buffer.buffer_size).astype(_stored(column)).tobytes())


def read_replay(buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, continues: bool, folder: str = "") -> None:
    """Fills an empty buffer. Unless the saved episodes `continues`, the next step of each environment starts one."""
    saved = json.loads(archive.read(f"{folder}header.json"))
    check_header(saved, "replay")
    columns = {name: Column(tuple(shape), np.dtype(dtype)) for name, shape, dtype in saved["columns"]}
    _check_columns(columns, buffer.columns)
    oldest, end = saved["rows"]
    # Rows are renumbered from 0, which is where the store starts to grow.
    first = max(oldest, end - buffer.buffer_size)
    if first > oldest:
        warnings.warn(
            f"The replay file has {end - oldest} rows, and buffer_size={buffer.buffer_size} keeps only the newest.",
            stacklevel=3,
        )
    for index, (name, column) in enumerate(columns.items()):
        member = archive.getinfo(f"{folder}{index}.bin")
        if member.file_size != (end - oldest) * _bytes(column):
            raise zipfile.BadZipFile(f"the column {name!r} does not have {end - oldest} rows")
        if buffer.columns.get(name) != column:
            continue  # The states of a model of another size. Updates will write this model's.
        with archive.open(member) as file:
            file.seek((first - oldest) * _bytes(column))
            for rows in _pieces(0, end - first, column):
                values = np.frombuffer(file.read(len(rows) * _bytes(column)), column.dtype).reshape(-1, *column.shape)
                buffer._store.reserve(rows[-1] + 1)
                buffer._store.write(name, rows, values - first if name == "previous" else values)
    buffer._end = end - first
    buffer._steps = int((~buffer._store.read("is_first", np.arange(buffer._end))).sum())

    # The rows of environments that this buffer does not have stay reachable from their newest.
    extra = max(0, buffer.n_envs - len(saved["newest"]))
    buffer._newest = np.array(saved["newest"] + [-1] * extra) - first
    buffer._lengths = np.array(saved["lengths"] + [0] * extra)
    buffer._open = np.array(saved["open"] + [False] * extra) & (continues and saved["n_envs"] == buffer.n_envs)
    buffer._queue.extend(row - first for row in saved["queue"] if buffer.schedule.newest_first)
    buffer.generator.bit_generator.state = saved["generator"]


def _check_columns(saved: dict[str, Column], own: dict[str, Column]) -> None:
    def describe(column: Column | None) -> str:
        return "nothing" if column is None else f"{column.dtype} of shape {column.shape}"

    for name in sorted(saved.keys() | own.keys()):
        if not name.startswith("state/") and saved.get(name) != own.get(name):
            raise ValueError(
                f"The replay was collected with other spaces: for {name!r} it holds {describe(saved.get(name))}, "
                f"and this model needs {describe(own.get(name))}."
            )


def _stored(column: Column) -> np.dtype[Any]:
    return column.dtype.newbyteorder("<")


def _bytes(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def _pieces(start: int, end: int, column: Column) -> Iterator[np.ndarray]:
    length = max(1, _PIECE_BYTES // _bytes(column))
    for first in range(start, end, length):
        yield np.arange(first, min(first + length, end))
