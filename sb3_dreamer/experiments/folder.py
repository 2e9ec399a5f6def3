"""A run's folder: what it holds, and how that is read."""

import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from stable_baselines3.common.logger import KVWriter, filter_excluded_keys

from sb3_dreamer.saving.files import Damaged, check_header, header, replacing

_PACKAGES = ("sb3-dreamer", "stable-baselines3", "torch", "gymnasium", "numpy", "mujoco", "dm-control", "minigrid")


def _plain(value: Any) -> Any:
    """For YAML, which would tag a tuple or a subclass of dict."""
    return json.loads(json.dumps(value))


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
        return record

    def write(self, env_id: str, seed: int | None, given: Mapping[str, Any], resolved: Mapping[str, Any]) -> None:
        versions = {"python": platform.python_version()} | {package: _version(package) for package in _PACKAGES}
        record = header("run") | {
            "env": env_id,
            "seed": seed,
            "given": given,
            "resolved": resolved,
            "versions": versions,
        }
        with replacing(self.record) as file:
            file.write(json.dumps(record, indent=1).encode())
        with replacing(self.path / "config.yml") as file:
            file.write(yaml.safe_dump({env_id: _plain(resolved)}, sort_keys=False).encode())

    def rewind(self, steps: int) -> None:
        """Drops what was logged after the checkpoint from which the run goes on."""
        for path in (self.metrics, self.evaluations):
            kept = [json.dumps(row) + "\n" for row in read_lines(path) if row["steps"] <= steps]
            with replacing(path) as file:
                file.write("".join(kept).encode())
        for leftover in self.path.glob("**/.*.tmp"):
            if self.checkpoints not in leftover.parents:
                leftover.unlink()


def read_lines(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON Lines file, without one that a crash has cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            rows.append(json.loads(line))
        except ValueError:
            continue
    return rows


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
