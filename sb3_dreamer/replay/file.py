"""A replay as a file: a zip of `header.json` and one file of raw little-endian rows for each column, oldest first."""

import json
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from sb3_dreamer.io import migrate
from sb3_dreamer.io.files import check_header, header, read_member
from sb3_dreamer.replay.buffer import COST_COLUMNS, MASKS_COLUMN, SequenceReplayBuffer
from sb3_dreamer.replay.outliers import RewardRange
from sb3_dreamer.replay.store import Column
from sb3_dreamer.utils.user_warnings import warn

_PIECE_BYTES = 2**24
# An observation that is stored in one of these types can be read into a column of another.
_NUMBERS = np.float32, np.float64, np.int64


def layouts(buffer: SequenceReplayBuffer) -> dict[str, list[Any]]:
    return {name: packing.layout for name, packing in buffer.packings.items()}


def describe(buffer: SequenceReplayBuffer) -> dict[str, Any]:
    """All that there is to a buffer but its rows."""
    return {
        **header("replay"),
        "columns": [[name, column.shape, _stored(column).str] for name, column in buffer.columns.items()],
        "packed": layouts(buffer),
        **buffer.state_dict(),
    }


def write_rows(
    buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, rows: np.ndarray, names: Collection[str], folder: str = ""
) -> None:
    for index, (name, column) in enumerate(buffer.packed_columns.items()):
        if name in names:
            with archive.open(f"{folder}{index}.bin", "w", force_zip64=True) as file:
                for piece in _pieces(rows, column):
                    file.write(buffer.read_packed(name, piece).astype(_stored(column)).tobytes())


def write_replay(buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, folder: str = "") -> None:
    archive.writestr(f"{folder}header.json", json.dumps(describe(buffer)))
    write_rows(buffer, archive, np.arange(buffer.rows.start, buffer.rows.stop), buffer.columns, folder)


class ReplayLoader:
    """Fills an empty buffer from its description and from files of rows. The newest rows that fit are kept.

    With `renumber`, rows count from 0 again, which is where the store starts to grow.
    """

    def __init__(self, buffer: SequenceReplayBuffer, saved: dict[str, Any], renumber: bool) -> None:
        check_header(saved, "replay")
        saved = migrate.replay(saved)
        self.buffer, self.saved = buffer, saved
        self.columns = {name: Column(tuple(shape), np.dtype(dtype)) for name, shape, dtype in saved["columns"]}
        self.packed: dict[str, list[Any]] = saved["packed"]
        _check_columns(self.columns, buffer.columns)
        if "action" in self.packed and self.packed["action"] != layouts(buffer).get("action"):
            raise ValueError("The replay was collected with other spaces: its discrete actions are not this model's.")
        oldest, self.end = saved["rows"]
        self.first = max(oldest, self.end - buffer.buffer_size)
        self.shift = self.first if renumber else 0
        if self.first > oldest:
            warn(
                f"The replay file has {self.end - oldest} rows, and buffer_size={buffer.buffer_size} keeps only the "
                "newest."
            )

    def read(
        self, archive: zipfile.ZipFile, rows: range | np.ndarray, names: Collection[str], folder: str = ""
    ) -> None:
        buffer = self.buffer
        for index, (name, column) in enumerate(self.columns.items()):
            # What does not fit is masks or costs that this model ignores, or the states of a model of another size.
            if name not in names or not _fits(name, column, buffer.columns.get(name)):
                continue
            if name in self.packed:
                column = buffer.packed_columns[name]
            member = archive.getinfo(f"{folder}{index}.bin")
            if member.file_size != len(rows) * column.bytes:
                raise zipfile.BadZipFile(f"the column {name!r} does not have {len(rows)} rows")
            with archive.open(member) as file:
                for piece in _pieces(rows, column):
                    values = np.frombuffer(file.read(len(piece) * column.bytes), column.dtype)
                    values, kept = values.reshape(-1, *column.shape), piece >= self.first
                    values = values - self.shift if name == "previous" else values
                    values = values if name in self.packed else buffer.pack(name, values)
                    buffer.write(name, piece[kept] - self.shift, values[kept])

    def finish(self, continues: bool) -> None:
        """Unless the saved episodes `continues`, the next step of each environment starts one."""
        saved, shift = self.saved, self.shift
        renumbered = {key: [row - shift for row in saved[key]] for key in ("newest", "queue")}
        kept = {"rows": [self.first - shift, self.end - shift], "open": [continues and x for x in saved["open"]]}
        rewards = asdict(RewardRange(**saved["reward_range"]).renumbered(shift))
        self.buffer.load_state_dict(saved | renumbered | kept | {"reward_range": rewards})


def read_replay(buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, continues: bool, folder: str = "") -> None:
    loader = ReplayLoader(buffer, json.loads(read_member(archive, f"{folder}header.json")), renumber=True)
    loader.read(archive, range(*loader.saved["rows"]), loader.columns, folder)
    loader.finish(continues)


def _fits(name: str, saved: Column | None, own: Column | None) -> bool:
    if saved is None or own is None or not name.startswith("observation/"):
        return saved == own
    return saved == own or (saved.shape == own.shape and saved.dtype in _NUMBERS and own.dtype in _NUMBERS)


def _check_columns(saved: dict[str, Column], own: dict[str, Column]) -> None:
    def in_words(column: Column | None) -> str:
        return "nothing" if column is None else f"{column.dtype} of shape {column.shape}"

    if "cost" in own and "cost" not in saved:
        raise ValueError("The model has a cost_limit, but the replay holds no costs: it was collected without one.")
    for name in sorted((saved.keys() | own.keys()) - {MASKS_COLUMN, *COST_COLUMNS}):
        if not name.startswith("state/") and not _fits(name, saved.get(name), own.get(name)):
            raise ValueError(
                f"The replay was collected with other spaces: for {name!r} it holds {in_words(saved.get(name))}, "
                f"and this model needs {in_words(own.get(name))}."
            )


def _stored(column: Column) -> np.dtype[Any]:
    return column.dtype.newbyteorder("<")


def _pieces(rows: range | np.ndarray, column: Column) -> Iterator[np.ndarray]:
    length = max(1, _PIECE_BYTES // max(column.bytes, 64))
    for first in range(0, len(rows), length):
        yield np.asarray(rows[first : first + length])
