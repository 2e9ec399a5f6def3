"""Keeps each finished run of a suite in a file, and tabulates the last policies' returns."""

import hashlib
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.markup import escape
from rich.table import Column, Table
from scipy import stats

from sb3_dreamer.benchmarks import learning, scores
from sb3_dreamer.benchmarks.suites import Trial
from sb3_dreamer.io.files import replacing
from sb3_dreamer.utils.version import __version__

_EVALUATIONS = 5
# With fewer seeds, an interval of their mean would be far wider than their range, or would not hold.
_SEEDS_FOR_INTERVAL = 5


class Job(NamedTuple):
    trial: Trial
    seed: int
    variant: str
    """What the table calls these arguments."""
    arguments: dict[str, Any]
    """For `Dreamer`."""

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


def curve(job: Job, folder: Path) -> list[dict[str, float]]:
    return json.loads(job.file(folder).read_bytes())["runs"][0]["points"]


def spread(returns: Sequence[float]) -> str:
    """Every seed's return or, from five seeds on, the 95% interval of their mean by Student's t."""
    if len(returns) < _SEEDS_FOR_INTERVAL:
        return "; ".join(f"{x:.4g}" for x in returns)
    half = stats.t.ppf(0.975, len(returns) - 1) * stats.sem(returns)
    return f"mean {statistics.mean(returns):.4g} ± {half:.2g}"


def held(returns: Sequence[float]) -> bool:
    """Whether the last evaluation is within a tenth of the best one."""
    return returns[-1] >= max(returns) - 0.1 * abs(max(returns))


def table(jobs: Sequence[Job], folder: Path) -> Table:
    groups: dict[tuple[Trial, str], list[list[dict[str, float]]]] = {}
    for job in jobs:
        groups.setdefault((job.trial, job.variant), []).append(curve(job, folder))
    caption = "The last policy's return. A run held if that is within 10% of its best evaluation."
    headers = "task", "steps", "settings", "median", "seeds", "held", "minutes", "compare"
    board = Table(*(Column(header, overflow="fold") for header in headers), caption=caption)
    for (trial, variant), curves in groups.items():
        last = [points[-1]["return"] for points in curves]
        kept = sum(held([point["return"] for point in points]) for points in curves)
        minutes = statistics.median(points[-1]["seconds"] for points in curves) / 60
        figures = f"{statistics.median(last):.4g}", spread(last), f"{kept} of {len(curves)}", f"{minutes:.1f}"
        board.add_row(trial.name, f"{trial.steps:,}", escape(variant), *figures, _others(trial, trial.published()))
    return board


def score_table(jobs: Sequence[Job], folder: Path) -> Table:
    """For the wide suite: a column for each variant, and a row for each task, each kind, their mean and the worst."""
    variants: dict[str, dict[Trial, list[float]]] = {}
    for job in jobs:
        variants.setdefault(job.variant, {}).setdefault(job.trial, []).append(curve(job, folder)[-1]["score"])
    caption = "The last policy's score: the median (each seed). Random actions score 0, and the reference 1."
    headers = "task", "steps", *map(escape, variants)
    board = Table(*(Column(header, overflow="fold") for header in headers), caption=caption)
    for trial in variants[jobs[0].variant]:
        seeds = [variant[trial] for variant in variants.values()]
        cells = (f"{statistics.median(x):.2f} ({'; '.join(f'{score:.2f}' for score in x)})" for x in seeds)
        board.add_row(trial.task, f"{trial.steps:,}", *cells)
    board.add_section()
    kinds = [scores.by_kind(variant) for variant in variants.values()]
    for kind in kinds[0]:
        board.add_row(kind, "", *(f"{x[kind]:.2f}" for x in kinds))
    board.add_section()
    board.add_row("mean", "", *(f"{statistics.mean(x.values()):.2f}" for x in kinds))
    board.add_row("worst kind", "", *(f"{min(x.values()):.2f} ({min(x, key=x.__getitem__)})" for x in kinds))
    return board


def _others(trial: Trial, published: Mapping[str, float]) -> str:
    shown = {"DreamerV3", max(published, key=published.__getitem__, default="")}
    known = {method: score for method, score in published.items() if method in shown}
    return ", ".join(f"{name} {x:.4g}" for name, x in (known | {"optimum": trial.optimum}).items() if x is not None)
