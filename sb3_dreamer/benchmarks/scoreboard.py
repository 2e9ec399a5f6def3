"""Keeps each finished run of a suite in a file, and tabulates the last policies' returns."""

import hashlib
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.markup import escape
from rich.table import Column, Table

from sb3_dreamer.benchmarks import learning, scores
from sb3_dreamer.benchmarks.suites import Trial
from sb3_dreamer.io.files import replacing
from sb3_dreamer.utils.version import __version__

_EVALUATIONS = 5


class Job(NamedTuple):
    trial: Trial
    seed: int
    variant: str
    """What the table calls these arguments."""
    arguments: dict[str, Any]
    """For `Dreamer`."""

    @property
    def name(self) -> str:
        return f"{self.trial.name}, {self.variant}, seed {self.seed}"

    def file(self, folder: Path) -> Path:
        trial = self.trial
        identity = repr((__version__, trial.steps, trial.episodes, sorted(self.arguments.items())))
        name = trial.name.rpartition("/")[2].replace(" ", "-")
        return folder / f"{name}-seed{self.seed}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.json"


def run(job: Job, folder: Path) -> None:
    """Trains on one thread, and writes the job's file."""
    torch.set_num_threads(1)
    task, steps, episodes, pixels, *_ = job.trial
    if job.trial.kind:
        points = scores.scored_curve(job.trial, job.seed, job.arguments, evaluations=_EVALUATIONS)
    else:
        every = max(1, steps // _EVALUATIONS)
        points = learning.curve(job.arguments, "Dreamer", task, job.seed, steps, every, episodes, pixels)
    # The form of `bench --learning`, which `plot` reads.
    record = {"pixels": pixels, "runs": [{"algorithm": job.variant, "task": task, "seed": job.seed, "points": points}]}
    with replacing(job.file(folder)) as file:
        file.write(json.dumps(record).encode() + b"\n")
    print(f"{job.name}: {outcome(job, folder):.4g}", flush=True)


def outcome(job: Job, folder: Path) -> float:
    """The last policy's score or, in a suite that has none, its return."""
    last = json.loads(job.file(folder).read_bytes())["runs"][0]["points"][-1]
    return last["score" if job.trial.kind else "return"]


def table(jobs: Sequence[Job], folder: Path) -> Table:
    """A column for each variant, and a row for each task. Scores are also summed up by kind."""
    variants: dict[str, dict[Trial, list[float]]] = {}
    for job in jobs:
        variants.setdefault(job.variant, {}).setdefault(job.trial, []).append(outcome(job, folder))
    scored = bool(jobs[0].trial.kind)
    figure, form = ("score, from 0 for random actions to 1 for the reference", ".2f") if scored else ("return", ".4g")
    headers = "task", "steps", *map(escape, variants)
    caption = f"The last policy's {figure}: the median (each seed)."
    board = Table(*(Column(header, overflow="fold") for header in headers), caption=caption)
    for trial in variants[jobs[0].variant]:
        seeds = [variant[trial] for variant in variants.values()]
        cells = (f"{statistics.median(x):{form}} ({'; '.join(format(value, form) for value in x)})" for x in seeds)
        others = [] if scored else [_others(trial)]
        board.add_row(trial.task if scored else trial.name, f"{trial.steps:,}", *cells, *others)
    if scored:
        _add_kinds(board, [scores.by_kind(variant) for variant in variants.values()])
    return board


def _add_kinds(board: Table, kinds: list[dict[str, float]]) -> None:
    board.add_section()
    for kind in kinds[0]:
        board.add_row(kind, "", *(f"{x[kind]:.2f}" for x in kinds))
    board.add_section()
    board.add_row("mean", "", *(f"{statistics.mean(x.values()):.2f}" for x in kinds))
    board.add_row("worst kind", "", *(f"{min(x.values()):.2f} ({min(x, key=x.__getitem__)})" for x in kinds))


def _others(trial: Trial) -> str:
    """The published returns of DreamerV3 and of the best method, and the optimum, where they are known."""
    published = trial.published()
    shown = {"DreamerV3", max(published, key=published.__getitem__, default="")}
    known = {method: score for method, score in published.items() if method in shown}
    return ", ".join(f"{name} {x:.4g}" for name, x in (known | {"optimum": trial.optimum}).items() if x is not None)
