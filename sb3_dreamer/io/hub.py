"""Models on the Hugging Face Hub, by a name such as "hf:user/repository"."""

import os
import re
from pathlib import Path
from typing import Any

from sb3_dreamer.utils.extras import require

PREFIX = "hf:"
_NAME = re.compile(rf"{PREFIX}(?P<repository>[^/@]+/[^/@]+)(/(?P<file>[^@]+))?(@(?P<revision>.+))?")


def hub_api() -> Any:
    return require("huggingface_hub", "hub").HfApi()


def local_file(source: Any) -> Any:
    """For a name on the Hub, the model's path in its cache, beside the run's record. Anything else stays as it is."""
    if not (isinstance(source, str) and source.startswith(PREFIX)):
        return source
    if (name := _NAME.fullmatch(source)) is None:
        raise ValueError(f"{source!r} must have the form hf:user/repository[/file.zip][@revision].")
    pattern = name["file"] or "*.zip"
    download = hub_api().snapshot_download
    folder = Path(download(name["repository"], revision=name["revision"], allow_patterns=[pattern, "run.json"]))
    found = sorted(path.relative_to(folder).as_posix() for path in folder.glob(pattern))
    if not found:
        raise FileNotFoundError(f"The repository {name['repository']} has no file {pattern}.")
    if len(found) > 1:
        raise ValueError(f"{source} has the models {found}. Name one, as in {PREFIX}{name['repository']}/{found[0]}.")
    return folder / found[0]


def is_downloaded(file: Any) -> bool:
    """Whether it lies in a cache of `huggingface_hub`, whichever library has fetched it."""
    return isinstance(file, str | os.PathLike) and any(x.startswith("models--") for x in Path(file).absolute().parts)
