"""Zip archives that are written atomically and say what they are."""

import io
import json
import os
import pickle
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from sb3_dreamer.version import __version__

FORMAT_VERSION = 1

File = str | os.PathLike[str] | io.BufferedIOBase


def header(kind: str) -> dict[str, Any]:
    return {"format": f"sb3-dreamer {kind}", "format_version": FORMAT_VERSION, "written_by": __version__}


def check_header(saved: Any, kind: str) -> None:
    found = saved.get("format") if isinstance(saved, dict) else None
    if found != header(kind)["format"]:
        raise ValueError(f"The file is not an sb3-dreamer {kind}, but {f'an {found}' if found else 'something else'}.")
    if saved["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"The {kind} has format version {saved['format_version']}, from sb3-dreamer {saved['written_by']}. "
            f"This is {__version__}, which reads up to version {FORMAT_VERSION}. Upgrade sb3-dreamer."
        )


@contextmanager
def writing(file: File, suffix: str) -> Iterator[zipfile.ZipFile]:
    """An archive that replaces the file only once all of it is on the disk. As in SB3, a bare name gets `suffix`."""
    if not isinstance(file, str | os.PathLike):
        with zipfile.ZipFile(cast(IO[bytes], file), "w") as archive:
            yield archive
        return
    path = Path(file)
    path = (path if path.suffix else Path(f"{path}{suffix}")).resolve()
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                yield archive
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def reading(file: File, suffix: str, kind: str) -> Iterator[zipfile.ZipFile]:
    """An open archive. Damage that shows while it is read becomes one clear error."""
    source: Path | IO[bytes] = Path(file) if isinstance(file, str | os.PathLike) else cast(IO[bytes], file)
    if isinstance(source, Path):
        # `writing` gives a bare name the suffix, so that file comes first.
        names = [source, Path(f"{source}{suffix}")][:: 1 if source.suffix else -1]
        source = next((name for name in names if name.is_file()), source)
        if not source.is_file():
            raise FileNotFoundError(f"There is no {kind} at {file} or {file}{suffix}.")
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, json.JSONDecodeError, pickle.UnpicklingError) as error:
        raise ValueError(f"{source} is damaged, or is not an sb3-dreamer {kind}: {error}") from error
