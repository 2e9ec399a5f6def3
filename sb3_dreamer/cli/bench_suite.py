"""`bench --suite`: from the command line to the scoreboard."""

import functools
from pathlib import Path
from typing import Any

from rich.console import Console

from sb3_dreamer.benchmarks import scoreboard
from sb3_dreamer.benchmarks.scoreboard import Job
from sb3_dreamer.benchmarks.suites import SUITES, Trial
from sb3_dreamer.config.validation import suggestion
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments import config
from sb3_dreamer.utils.processes import cores, run_side_by_side


def run_suite(
    console: Console,
    options: dict[str, Any],
    suite: str,
    tasks: list[str] | None,
    seeds: list[int],
    compare: list[list[str]] | None,
    folder: Path,
    jobs: int | None,
) -> None:
    trials = _trials(suite, tasks)
    variants = {"defaults": options} | {" ".join(changes): options | _arguments(changes) for changes in compare or ()}
    for trial in trials:
        # A missing package shows here, and not hours into the suite.
        make_env(trial.task, trial.pixels).close()
    work = [Job(trial, seed, *item) for seed in dict.fromkeys(seeds) for trial in trials for item in variants.items()]
    _run_jobs(console, [job for job in work if not job.file(folder).exists()], folder, jobs or cores())
    console.print((scoreboard.score_table if trials[0].kind else scoreboard.table)(work, folder))


def _run_jobs(console: Console, work: list[Job], folder: Path, jobs: int) -> None:
    """After a failure no further run starts, but those under way finish and are kept."""
    shown: set[int] = set()

    def show_results(_started: list[int], errors: dict[int, Exception | None]) -> bool:
        for index in errors.keys() - shown:
            job, error = work[index], errors[index]
            figure = "score" if job.trial.kind else "return"
            outcome = "failed" if error else f"{scoreboard.curve(job, folder)[-1][figure]:.4g}"
            console.print(f"{job.trial.name}, {job.variant}, seed {job.seed}: {outcome}", markup=False)
        shown.update(errors)
        return not any(errors.values())

    calls = {index: functools.partial(scoreboard.run, job, folder) for index, job in enumerate(work)}
    for error in run_side_by_side(calls, jobs, show_results).values():
        if error:
            raise error


def _trials(suite: str, tasks: list[str] | None) -> list[Trial]:
    known = {name for trial in SUITES[suite] for name in (trial.task, trial.kind) if name}
    if unknown := [task for task in tasks or () if task not in known]:
        raise SystemExit(f"The suite {suite} has no task {unknown[0]}. {suggestion(unknown[0], known)}")
    return [trial for trial in SUITES[suite] if tasks is None or trial.task in tasks or trial.kind in tasks]


def _arguments(changes: list[str]) -> dict[str, Any]:
    """`Dreamer`'s, from what `train --set` takes."""
    changed = config.load("", changes=changes)
    arguments = changed.arguments()
    if others := changed.values.keys() - arguments.keys() or {"seed"} & arguments.keys():
        raise SystemExit(f"--compare cannot change {min(others)}, which belongs to the suite.")
    return arguments
