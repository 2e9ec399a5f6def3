"""Zip archives that are written atomically and say what they are."""

import errno
import io
import json
import os
import pickle
import secrets
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, cast

from sb3_dreamer.utils.memory import memory_limit
from sb3_dreamer.utils.version import __version__

FORMAT_VERSION = 2
# Bytes for which the limits need not be looked up.
_ALWAYS_FITS = 10**6
# The seconds between attempts to replace a file that is open.
_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)

File = str | os.PathLike[str] | io.BufferedIOBase


class Damaged(ValueError):
    """A file that is cut, corrupted or of another kind."""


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
def writing(file: File, suffix: str, compress: bool = False) -> Iterator[zipfile.ZipFile]:
    """An archive that is written atomically. As in SB3, a bare name gets `suffix`."""
    if isinstance(file, str | os.PathLike):
        target: Any = replacing(Path(file if Path(file).suffix else f"{Path(file)}{suffix}"))
    else:
        target = nullcontext(file)
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with target as stream, zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        yield archive


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A stream that replaces the file only once all of it is on the disk."""
    path = path.resolve()
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        _replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name must reach the disk before an older file is deleted in its favour.
    with suppress(OSError):  # Not every system can open or sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(new: Path, path: Path) -> None:
    """Windows refuses while any program has the file open, as a virus scanner or an indexer has for a moment."""
    for seconds in _WAITS:
        with suppress(PermissionError):
            return os.replace(new, path)
        time.sleep(seconds)
    try:
        os.replace(new, path)
    except PermissionError as error:
        beside = new.rename(path.with_stem(f"{path.stem}-{secrets.token_hex(4)}"))
        raise PermissionError(
            error.errno,
            f"{path} cannot be replaced: it is read-only, or a program has it open. The new one is {beside}",
        ) from error


@contextmanager
def reading(file: File, suffix: str, kind: str) -> Iterator[zipfile.ZipFile]:
    """An open archive. Damage that shows while it is read becomes one clear error."""
    source: Path | IO[bytes] = Path(file) if isinstance(file, str | os.PathLike) else cast(IO[bytes], file)
    if isinstance(source, Path):
        # `writing` gives a bare name the suffix, so that file comes first.
        with_suffix = Path(f"{source}{suffix}")
        names = [source, with_suffix] if source.suffix else [with_suffix, source]
        source = next((name for name in names if name.is_file()), source)
        if not source.is_file():
            raise FileNotFoundError(f"There is no {kind} at {file} or {file}{suffix}.")
    try:
        with opened(source) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, json.JSONDecodeError, pickle.UnpicklingError) as error:
        raise Damaged(f"{source} is damaged, or is not an sb3-dreamer {kind}: {error}") from error


@contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """An archive that has each member of its table of contents. `zipfile` reports damage there by many errors."""
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(zipfile.ZipFile(source))
            for member in archive.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError(f"{member.filename!r} is not stored in a way that this package writes")
                archive.open(member).close()
        except (RuntimeError, ValueError, OverflowError, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.EINVAL:
                raise
            raise zipfile.BadZipFile(str(error)) from error
        yield archive


def check_fits(size: int, what: str) -> None:
    """For what is about to be read whole. It must be held twice: as it is read, and as what it becomes."""
    if size > _ALWAYS_FITS and 2 * size > (limit := memory_limit()).bytes:
        room = f"{limit.source} {limit.bytes / 1e9:.1f} GB of memory"
        raise ValueError(f"{what} claims {size / 1e9:,.1f} GB, and {room}. It is damaged, or too large to load here.")


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    check_fits(archive.getinfo(name).file_size, f"The file's {name!r}")
    return archive.read(name)
