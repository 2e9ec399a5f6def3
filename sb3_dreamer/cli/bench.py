"""Measure this machine's speed at updating, acting and sampling, or with --learning or --suite at learning."""

import argparse
import functools
import json
import platform
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

from sb3_dreamer.benchmarks import learning, replay, workloads
from sb3_dreamer.benchmarks.suites import SUITES
from sb3_dreamer.cli.arguments import add_device, count
from sb3_dreamer.cli.bench_suite import run_suite
from sb3_dreamer.utils.processes import run_side_by_side
from sb3_dreamer.utils.version import __version__

_ROWS = {
    "parameters": ("parameters", ",d"),
    "precision": ("products in", "s"),
    "compile_s": ("compiling (s)", ".0f"),
    "update_ms": ("update (ms)", ".1f"),
    "stage_ms": ("", ".1f"),
    "update_gflop": ("update (GFLOP)", ".1f"),
    "matmul_share": ("share of the matmul rate", ".0%"),
    "collect_ms": ("collecting a step (ms)", ".2f"),
    "overhead_share": ("collecting and replay, of a run", ".0%"),
    "predict_ms": ("predict (ms)", ".2f"),
    "sac_predict_ms": ("SAC's predict (ms)", ".2f"),
    "peak_mb": ("peak memory (MB)", ".0f"),
    "peak_gpu_mb": ("peak GPU memory (MB)", ".0f"),
}
_SPEED: dict[str, Any] = {
    "workloads": list(workloads.WORKLOADS),
    "explorers": workloads.EXPLORERS,
    "replay_sizes": [100_000, 1_000_000],
    "seconds": 10,
}
_LEARNING: dict[str, Any] = {
    "tasks": ["Pendulum-v1", "CartPole-v1"],
    "algorithms": ["dreamer", "baseline"],
    "seeds": [1, 2, 3],
    "steps": 6000,
    "every": 500,
    "episodes": 10,
    "pixels": False,
}
_SUITE: dict[str, Any] = {
    "tasks": None,
    "seeds": [1, 2, 3],
    "compare": None,
    "folder": Path("runs/bench"),
    "jobs": None,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto", help="default: auto")
    parser.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, help="default: on, and in training as Dreamer decides"
    )
    add_device(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--learning", action="store_true", help="train Dreamer and a baseline at their defaults")
    mode.add_argument("--suite", choices=SUITES, help="score Dreamer on these tasks, of which --tasks may pick some")

    def add(group: Any, name: str, text: str, **options: Any) -> None:
        default = (_SUITE | _SPEED | _LEARNING)[name]
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        group.add_argument(
            f"--{name.replace('_', '-')}",
            help=text if default is None else f"{text} (default: {shown})",
            default=None,
            **options,
        )

    speed, curves = parser.add_argument_group("without --learning"), parser.add_argument_group("with --learning")
    add(speed, "workloads", "what to time", nargs="*", choices=workloads.WORKLOADS, metavar="NAME")
    add(speed, "explorers", "whose cost to measure", nargs="*", choices=workloads.EXPLORERS, metavar="NAME")
    add(speed, "replay_sizes", "the steps of each replay whose sampling is timed", nargs="*", type=count, metavar="N")
    add(speed, "seconds", "how long to time each workload's updates", type=float)
    add(curves, "tasks", "environment ids", nargs="+", metavar="ID")
    add(
        curves,
        "algorithms",
        "the baseline is SAC for Box actions, else PPO",
        nargs="+",
        choices=("dreamer", "baseline"),
    )
    add(curves, "seeds", "one run for each", nargs="+", type=int, metavar="SEED")
    add(curves, "steps", "the length of a run", type=count)
    add(curves, "every", "the steps between evaluations", type=count)
    add(curves, "episodes", "the episodes of an evaluation", type=count)
    add(curves, "pixels", "learn from rendered frames", action="store_true")
    suite = parser.add_argument_group("with --suite, which also takes --tasks and --seeds")
    text = "also run with these settings, as for `train --set`; repeat the flag for further variants"
    add(suite, "compare", text, nargs="+", action="append", metavar="KEY=VALUE")
    add(suite, "folder", "where finished runs are kept, so that the same command goes on from them", type=Path)
    add(suite, "jobs", "runs side by side, on one thread each (default: one for each core)", type=count)


def run(arguments: argparse.Namespace) -> None:
    own = _SUITE if arguments.suite else _LEARNING if arguments.learning else _SPEED
    others = [name for name in _SPEED | _LEARNING | _SUITE if name not in own] + ["json"] * bool(arguments.suite)
    if unused := [name for name in others if getattr(arguments, name) is not None]:
        where = "with --learning" if arguments.learning else "without --learning"
        where = "with --suite" if arguments.suite else where if unused[0] in _SPEED | _LEARNING else "without --suite"
        raise SystemExit(f"--{unused[0].replace('_', '-')} would be ignored {where}.")
    chosen = own | {name: value for name in own if (value := getattr(arguments, name)) is not None}
    compile = (True if own is _SPEED else "auto") if arguments.compile is None else arguments.compile
    options = {"precision": arguments.precision, "compile": compile, "device": arguments.device}
    record = options | {
        "sb3_dreamer": __version__,
        "torch": str(torch.__version__),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
    }
    console = Console()
    console.print(", ".join(f"{key} {value}" for key, value in record.items()))
    if arguments.suite:
        return run_suite(console, options, arguments.suite, **chosen)
    _write(arguments.json, record)
    # The file is brought up to date after each measurement, so that an interruption loses only the last.
    for results in (_learning if arguments.learning else _speed)(console, options, **chosen):
        _write(arguments.json, record | results)


def _write(path: Path | None, record: dict[str, Any]) -> None:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(record, indent=1) + "\n")


def _isolated(console: Console, status: str, function: Callable[..., Any], *args: Any) -> Any:
    """Calls it in a new process, so that memory and compile time are its own."""
    with console.status(status):
        result = run_side_by_side({status: functools.partial(function, *args)}, 1)[status]
    if isinstance(result, Exception):
        console.print(f"{status} has failed.", markup=False)
        raise result
    return result


def _speed(console: Console, options: dict[str, Any], seconds: float, **chosen: Any) -> Iterator[dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {"workloads": {}, "explorers": {}}
    for group, measure in (("workloads", workloads.measure), ("explorers", workloads.explorer_cost)):
        for name in chosen[group]:
            results[group][name] = _isolated(console, f"Measuring {name}", measure, name, seconds, options)
            yield results
        if chosen[group]:
            console.print((_stages if group == "workloads" else _costs)(results[group]))
    if chosen["replay_sizes"]:
        times = _isolated(console, "Filling replays", replay.sample_ms, chosen["replay_sizes"], seconds / 5)
        for size, time in times.items():
            console.print(f"Sampling from {int(size):,} steps: {time:.3f} ms")
        yield results | {"sample_ms": times}


def _stages(results: dict[str, Any]) -> Table:
    table, first = Table("", *results), next(iter(results.values()))
    for key, (label, form) in _ROWS.items():
        if isinstance(first.get(key), dict):
            for stage in first[key]:
                table.add_row(f"  {stage}", *(format(result[key][stage], form) for result in results.values()))
        elif key in first:
            table.add_row(label, *(format(result[key], form) for result in results.values()))
    return table


def _costs(results: dict[str, Any]) -> Table:
    table = Table("explorer, under fast", "update (ms)", "times greedy")
    for name, result in results.items():
        table.add_row(name, f"{result['update_ms']:.1f}", f"{result['times_greedy']:.2f}")
    return table


def _learning(
    console: Console, options: dict[str, Any], tasks: list[str], algorithms: list[str], seeds: list[int], **length: Any
) -> Iterator[dict[str, Any]]:
    runs: list[dict[str, Any]] = []
    # Making each environment here shows a wrong id before the first run, and not after it.
    for task, baseline in [(task, learning.baseline_for(task)) for task in tasks]:
        names = [{"dreamer": "Dreamer", "baseline": baseline}[algorithm] for algorithm in algorithms]
        for seed in seeds:
            for name in names:
                run: dict[str, Any] = {"algorithm": name, "task": task, "seed": seed}
                status = f"Training {name} on {task}, seed {seed}"
                points = _isolated(console, status, functools.partial(learning.curve, **run, **length), options)
                runs.append(run | {"points": points})
                yield length | {"runs": runs}
        console.print(_curves(task, names, runs))


def _curves(task: str, names: list[str], runs: list[dict[str, Any]]) -> Table:
    table = Table("steps", *(x for name in names for x in (name, "seconds")), title=task, caption="medians of seeds")
    by_name = [[run["points"] for run in runs if (run["task"], run["algorithm"]) == (task, name)] for name in names]
    for i, point in enumerate(by_name[0][0]):
        cells = (statistics.median(c[i][key] for c in curves) for curves in by_name for key in ("return", "seconds"))
        table.add_row(f"{point['steps']:,}", *(f"{x:.4g}" for x in cells))
    return table
