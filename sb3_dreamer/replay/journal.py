"""A replay as a growing set of files, each of which holds only what has changed since the one before.

A `rows` file has the new rows, and a `states` file the recurrent states that were added or refreshed. Each is a zip of
`rows.npy`, with the rows' numbers, and of columns as in a replay file. No file is ever changed.
"""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_dreamer.io.files import reading, writing
from sb3_dreamer.replay.buffer import REFRESHED_COLUMN, SequenceReplayBuffer
from sb3_dreamer.replay.file import ReplayLoader, describe, layouts, write_rows

# Once the `states` files hold the replay's states this many times over, one file of them all takes their place.
_MOST_COPIES = 3


class Part(NamedTuple):
    name: str
    kind: str
    rows: int
    last: int


def _names(columns: dict[str, Any], kind: str) -> list[str]:
    return [name for name in columns if name.startswith("state/") == (kind == "states")]


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self.parts, self._settled = folder, list[Part](), 0
        self._epoch: object = None

    def write(self, buffer: SequenceReplayBuffer, number: int) -> dict[str, Any]:
        """Writes the changes, and returns what `read` needs. They count as written only after `commit`."""
        oldest, end, known = buffer.rows.start, buffer.rows.stop, buffer.epoch is self._epoch
        parts = [part for part in self.parts if known and part.last >= oldest]
        stored = np.arange(oldest, end)
        is_new = stored >= (self._settled if known else 0)
        changed = {
            "rows": stored[is_new],
            "states": stored[is_new | buffer.read(REFRESHED_COLUMN, stored)],
        }
        if len(changed["states"]) + sum(p.rows for p in parts if p.kind == "states") > _MOST_COPIES * len(stored):
            parts, changed["states"] = [part for part in parts if part.kind == "rows"], stored
        for kind, rows in changed.items():
            if len(rows) and _names(buffer.columns, kind):
                parts.append(Part(f"{kind}-{number}.zip", kind, len(rows), int(rows[-1])))
                with writing(self.folder / parts[-1].name, "", compress=buffer.compress and kind == "rows") as archive:
                    with archive.open("rows.npy", "w", force_zip64=True) as file:
                        np.save(file, rows)
                    write_rows(buffer, archive, rows, _names(buffer.columns, kind))
        return {"buffer": describe(buffer), "parts": parts}

    def commit(self, buffer: SequenceReplayBuffer, written: dict[str, Any]) -> None:
        self.parts, self._epoch = [Part(*part) for part in written["parts"]], buffer.epoch
        # An environment's newest row still lacks its action.
        self._settled = min((row for row in buffer.newest_rows if row in buffer.rows), default=buffer.rows.stop)
        buffer.write(REFRESHED_COLUMN, np.arange(buffer.rows.start, buffer.rows.stop), False)

    def read(self, buffer: SequenceReplayBuffer, written: dict[str, Any]) -> None:
        """Fills an empty buffer. Later files go on from these."""
        loader = ReplayLoader(buffer, written["buffer"], renumber=False)
        for part in map(Part._make, written["parts"]):
            with reading(self.folder / Path(part.name).name, "", "part of a replay") as archive:
                with archive.open("rows.npy") as file:
                    rows = np.load(file)
                if len(rows) != part.rows:
                    raise zipfile.BadZipFile(f"it does not have {part.rows} rows")
                loader.read(archive, rows, _names(loader.columns, part.kind))
        loader.finish(continues=False)
        self.commit(buffer, written)
        if list(loader.columns.items()) != list(buffer.columns.items()) or loader.packed != layouts(buffer):
            self._epoch = None  # One description must fit all files, so the next ones hold every row anew.
