"""A run's folder: what it holds, and how that is read."""

import importlib.metadata
import json
import platform
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from stable_baselines3.common.logger import KVWriter, filter_excluded_keys

from sb3_dreamer.io import migrate
from sb3_dreamer.io.files import Damaged, check_header, header, replacing
from sb3_dreamer.io.hub import local_file

_PACKAGES = ("sb3-dreamer", "stable-baselines3", "torch", "gymnasium", "numpy", "mujoco", "dm-control", "minigrid")


def _version(package: str) -> str | None:
    if package == "torch":
        # The metadata of PyPI's wheels leave out the build, such as +cu132.
        return str(torch.__version__)
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.best_model = path / "model.zip", path / "best_model.zip"
        self.metrics, self.evaluations = path / "metrics.jsonl", path / "evaluations.jsonl"
        self.checkpoints, self.videos, self.reports = path / "checkpoints", path / "videos", path / "reports"
        self.record = path / "run.json"

    def read(self) -> dict[str, Any]:
        """The environment, the seed, the config as it was given and as it was resolved, and the versions."""
        if not self.record.is_file():
            raise FileNotFoundError(f"{self.path} is not a run's folder: it has no run.json.")
        try:
            record = json.loads(self.record.read_bytes())
        except ValueError as error:
            raise Damaged(f"{self.record} is damaged: {error}") from None
        check_header(record, "run")
        return migrate.run(record)

    def write(
        self, env_id: str, seed: int | None, given: Mapping[str, Any], resolved: Mapping[str, Any], steps: int = 0
    ) -> None:
        """Records the config and versions from `steps` on. Different ones before that are kept under "earlier"."""
        versions = {"python": platform.python_version()} | {package: _version(package) for package in _PACKAGES}
        # Through JSON, because YAML would tag a tuple or a subclass of dict.
        now = json.loads(json.dumps({"seed": seed, "given": given, "resolved": resolved, "versions": versions}))
        before = self.read() if steps and self.record.exists() else now | {"earlier": []}
        earlier = before["earlier"]
        if any(before[key] != now[key] for key in now):
            earlier.append({"until_steps": steps} | {key: before[key] for key in now})
        with replacing(self.record) as file:
            file.write(json.dumps(header("run") | {"env": env_id} | now | {"earlier": earlier}, indent=1).encode())
        with replacing(self.path / "config.yml") as file:
            file.write(yaml.safe_dump({env_id: now["resolved"]}, sort_keys=False).encode())

    def holds_other_files(self) -> bool:
        """Whether it is no run's folder, and has more in it than a run that ended while it started."""
        others = (path for path in self.path.glob("*") if path != self.checkpoints and path.suffix != ".tmp")
        return not self.record.exists() and any(others)

    def has_lost_its_checkpoints(self) -> bool:
        """Whether it has results but no checkpoint, which means that its checkpoints were deleted."""
        if self.checkpoints.exists():
            return self.model.exists() and not any(self.checkpoints.glob("model-*.zip"))
        return self.model.exists() or self.best_model.exists() or any(each_line(self.metrics))

    def rewind(self, steps: int) -> None:
        """Sets aside what was logged after the checkpoint from which the run goes on."""
        for path in (self.metrics, self.evaluations):
            abandon_rows_after(path, steps)
        for folder in (self.path, self.videos, self.reports, self.path / "episodes"):
            for leftover in folder.glob(f".*.{'[0-9a-f]' * 8}.tmp"):
                leftover.unlink()


def model_file(source: str, best: bool = False) -> Path:
    """`source` is a run's folder, a saved model, or a name on the Hub."""
    path = Path(local_file(source))
    if path.is_dir():
        return RunFolder(path).best_model if best else RunFolder(path).model
    if best:
        raise ValueError(f"--best needs a run's folder, and {source} is none.")
    return path


def abandoned(log: Path) -> Path:
    """Where a log's rows go if their steps are lost in a crash."""
    return log.with_suffix(".abandoned.jsonl")


def abandon_rows_after(log: Path, steps: int) -> None:
    """Moves the rows after `steps` to the log's abandoned ones."""
    with replacing(log) as file:
        for row in each_line(log):
            if row["steps"] <= steps:
                file.write(f"{json.dumps(row)}\n".encode())
            else:
                append_line(abandoned(log), row)


def each_line(path: Path) -> Iterator[dict[str, Any]]:
    """The rows of a JSON Lines file, without one that a crash has cut short."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(each_line(path))


def read_columns(path: Path, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    """For each wanted key of a log, a (2, N) array of steps and numbers. Nothing else of the log is held in memory."""
    columns: dict[str, array] = defaultdict(lambda: array("d"))
    for row in each_line(path):
        for key, value in row.items():
            if wanted(key) and isinstance(value, int | float):
                columns[key].extend((row["steps"], value))
    return {key: np.frombuffer(column).reshape(-1, 2).T for key, column in columns.items()}


def append_line(path: Path, row: Mapping[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


class LinesOutput(KVWriter):
    """For SB3's logger. Its own JSON output would start the file anew when a run resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        row: dict[str, Any] = {"steps": step}
        for key, value in filter_excluded_keys(key_values, key_excluded, "json").items():
            value = value.item() if isinstance(value, np.generic) else value
            row[key] = None if isinstance(value, float) and not np.isfinite(value) else value
        append_line(self.path, row)

    def close(self) -> None:
        """The file is open only while a row is written."""
