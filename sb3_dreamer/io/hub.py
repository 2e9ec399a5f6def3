"""Models on the Hugging Face Hub, by a name such as "hf:user/repository"."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sb3_dreamer.utils.extras import require

PREFIX = "hf:"
_NAME = re.compile(rf"{PREFIX}(?P<repository>[^/@]+/[^/@]+)(/(?P<file>[^@]+))?(@(?P<revision>.+))?")


@contextmanager
def hub_api() -> Iterator[Any]:
    """An `HfApi`. A failed connection becomes an `OSError`, as the Hub's own refusals are."""
    api = require("huggingface_hub", "hub").HfApi()
    try:
        yield api
    except require("huggingface_hub.errors", "hub").HTTPError as error:
        if isinstance(error, OSError):
            raise
        raise ConnectionError(f"The connection to {api.endpoint} failed: {error!r}. Try again.") from error


def local_file(source: Any) -> Any:
    """For a name on the Hub, the model's path in its cache, beside the run's record. Anything else stays as it is."""
    if not (isinstance(source, str) and source.startswith(PREFIX)):
        return source
    if (name := _NAME.fullmatch(source)) is None:
        raise ValueError(f"{source!r} must have the form hf:user/repository[/file.zip][@revision].")
    pattern = name["file"] or "*.zip"
    with hub_api() as api:
        wanted = [pattern, "run.json"]
        folder = Path(api.snapshot_download(name["repository"], revision=name["revision"], allow_patterns=wanted))
    found = sorted(path.relative_to(folder).as_posix() for path in folder.glob(pattern))
    if not found:
        raise FileNotFoundError(f"The repository {name['repository']} has no file {pattern}.")
    if len(found) > 1:
        raise ValueError(f"{source} has the models {found}. Name one, as in {PREFIX}{name['repository']}/{found[0]}.")
    return folder / found[0]


def is_downloaded(file: Any) -> bool:
    """Whether it lies in a cache of `huggingface_hub`, whichever library has fetched it."""
    return isinstance(file, str | os.PathLike) and any(x.startswith("models--") for x in Path(file).absolute().parts)
