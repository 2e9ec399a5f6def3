"""Measure this machine's speed at updating, acting and sampling, or with --learning or --suite at learning."""

import argparse
import json
import platform
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import rich
import torch

from sb3_dreamer.benchmarks import learning, scoreboard, workloads
from sb3_dreamer.benchmarks.scoreboard import Job
from sb3_dreamer.benchmarks.suites import SUITES, trials_of
from sb3_dreamer.cli.arguments import add_device, count
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments import config
from sb3_dreamer.io.files import replacing
from sb3_dreamer.utils.processes import cores, run_side_by_side
from sb3_dreamer.utils.version import __version__

_LEARNING_TASKS = ("Pendulum-v1", "CartPole-v1")
_LENGTH = ("steps", "every", "episodes", "pixels")
# The flags that each mode reads, besides those that all do.
_FLAGS = {
    "with --suite": {"tasks", "seeds", "compare", "folder", "jobs"},
    "with --learning": {"json", "tasks", "seeds", "algorithms", *_LENGTH},
    "without --learning or --suite": {"json", "workloads", "explorers", "replay_sizes", "seconds"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="default: auto")
    add("--compile", action=argparse.BooleanOptionalAction, help="default: as Dreamer decides for a long run")
    add_device(parser)
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")

    add = parser.add_mutually_exclusive_group().add_argument
    add("--learning", action="store_true", help="train Dreamer and a baseline at their defaults")
    add("--suite", choices=SUITES, help="score Dreamer on these tasks, of which --tasks may pick some")

    add = parser.add_argument_group("without --learning or --suite").add_argument
    for flag, names in {"--workloads": list(workloads.WORKLOADS), "--explorers": workloads.EXPLORERS}.items():
        add(flag, nargs="*", choices=names, default=names, metavar="NAME", help="to time (default: %(choices)s)")
    add("--replay-sizes", nargs="*", type=count, default=[10**5, 10**6], metavar="N", help="default: 1e5 1e6")
    add("--seconds", type=float, default=10, help="how long to time each workload's updates (default: 10)")

    add, both = parser.add_argument_group("with --learning").add_argument, ["dreamer", "baseline"]
    add("--tasks", nargs="+", metavar="ID", help=f"environment ids (default: {' '.join(_LEARNING_TASKS)})")
    add("--algorithms", nargs="+", choices=both, default=both, help="the baseline is SAC for Box actions, else PPO")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="SEED", help="one run for each (default: 1 2 3)")
    add("--steps", type=count, default=6000, help="the length of a run (default: 6000)")
    add("--every", type=count, default=500, help="the steps between evaluations (default: 500)")
    add("--episodes", type=count, default=10, help="the episodes of an evaluation (default: 10)")
    add("--pixels", action="store_true", help="learn from rendered frames")

    add = parser.add_argument_group("with --suite, which also takes --tasks and --seeds").add_argument
    text = "also run with these settings, as for `train --set`; repeat the flag for further variants"
    add("--compare", nargs="+", action="append", default=[], metavar="KEY=VALUE", help=text)
    add("--folder", type=Path, default=Path("runs/bench"), help="where finished runs are kept (default: runs/bench)")
    add("--jobs", type=count, help="runs side by side, on one thread each (default: one for each core)")


def run(arguments: argparse.Namespace) -> None:
    _refuse_ignored_flags(arguments)
    compiles = "auto" if arguments.compile is None else arguments.compile
    options = {"precision": arguments.precision, "compile": compiles, "device": arguments.device}
    record = options | {
        "sb3_dreamer": __version__,
        "torch": str(torch.__version__),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
    }
    print(", ".join(f"{key} {value}" for key, value in record.items()), flush=True)
    if arguments.suite:
        return _suite(arguments, options)
    # The file is brought up to date after each measurement, so that an interruption loses only the last.
    for results in (_learning if arguments.learning else _speed)(arguments, options):
        if arguments.json is not None:
            with replacing(arguments.json) as file:
                file.write(json.dumps(record | results, indent=1).encode())


def _refuse_ignored_flags(arguments: argparse.Namespace) -> None:
    add_arguments(parser := argparse.ArgumentParser())
    mode = "with --learning" if arguments.learning else "without --learning or --suite"
    mode = "with --suite" if arguments.suite else mode
    for name in sorted(set().union(*_FLAGS.values()) - _FLAGS[mode]):
        if getattr(arguments, name) != parser.get_default(name):
            raise ValueError(f"--{name.replace('_', '-')} would be ignored {mode}.")


def _run_all(calls: Mapping[str, Callable[[], Any]], jobs: int) -> dict[str, Any]:
    """After a failure no further call starts, but those under way finish."""
    results = run_side_by_side(calls, jobs, keep_going=False)
    for name, result in results.items():
        if isinstance(result, Exception):
            print(f"{name} has failed.")
            raise result
    return results


def _isolated(name: str, call: Callable[[], Any]) -> Any:
    """Calls it in a new process, so that the time to compile is its own."""
    with rich.get_console().status(name):
        return _run_all({name: call}, 1)[name]


def _speed(arguments: argparse.Namespace, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {"workloads": {}, "explorers": {}}
    yield results  # A file that cannot be written shows now.
    for group, measure in (("workloads", workloads.measure), ("explorers", workloads.explorer_cost)):
        for name in getattr(arguments, group):
            results[group][name] = _isolated(f"Measuring {name}", partial(measure, name, arguments.seconds, options))
            yield results
        if results[group]:
            rich.print(workloads.table(results[group]))
    if arguments.replay_sizes:
        times = workloads.sample_ms(arguments.replay_sizes, arguments.seconds / 5)
        for size, time in times.items():
            print(f"Sampling from {int(size):,} steps: {time:.3f} ms")
        yield results | {"sample_ms": times}


def _learning(arguments: argparse.Namespace, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    length, runs = {name: getattr(arguments, name) for name in _LENGTH}, list[dict[str, Any]]()
    yield length | {"runs": runs}  # A file that cannot be written shows now.
    # Making each environment here shows a wrong id before the first run, and not after it.
    for task, baseline in [(task, learning.baseline_for(task)) for task in arguments.tasks or _LEARNING_TASKS]:
        names = [{"dreamer": "Dreamer", "baseline": baseline}[algorithm] for algorithm in arguments.algorithms]
        for seed in arguments.seeds:
            for name in names:
                train = partial(learning.curve, options, name, task, seed, **length)
                points = _isolated(f"Training {name} on {task}, seed {seed}", train)
                runs.append({"algorithm": name, "task": task, "seed": seed, "points": points})
                yield length | {"runs": runs}
        rich.print(learning.table(task, names, runs))


def _suite(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    trials, folder = trials_of(arguments.suite, arguments.tasks), arguments.folder
    variants = {"defaults": options} | {" ".join(x): options | _settings(x) for x in arguments.compare}
    for trial in trials:
        # A missing package shows here, and not hours into the suite.
        make_env(trial.task, trial.pixels).close()
    seeds = dict.fromkeys(arguments.seeds)
    jobs = [Job(trial, seed, *variant) for seed in seeds for trial in trials for variant in variants.items()]
    left = {job.name: partial(scoreboard.run, job, folder) for job in jobs if not job.file(folder).exists()}
    _run_all(left, arguments.jobs or cores())
    rich.print(scoreboard.table(jobs, folder))


def _settings(changes: list[str]) -> dict[str, Any]:
    """The arguments of `Dreamer`, from what `train --set` takes."""
    changed = config.load("", changes=changes)
    if others := changed.values.keys() - changed.arguments().keys():
        raise ValueError(f"--compare cannot change {min(others)}, which belongs to the suite.")
    return changed.arguments()
