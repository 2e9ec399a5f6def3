"""Measure the speed of updates, acting and sampling on this machine."""

import argparse
import json
import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from sb3_dreamer.cli.workloads import WORKLOADS, measure
from sb3_dreamer.version import __version__

_ROWS = {
    "parameters": ("parameters", ",d"),
    "precision": ("products in", "s"),
    "first_update_s": ("first update, with compiling (s)", ".1f"),
    "update_ms": ("update (ms)", ".1f"),
    "sample_ms": ("replay sample (ms)", ".2f"),
    "collect_ms": ("collecting a step (ms)", ".2f"),
    "predict_ms": ("predict (ms)", ".2f"),
    "memory_mb": ("resident memory (MB)", ".0f"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=10, help="how long to time each workload's updates")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")


def run(arguments: argparse.Namespace) -> None:
    console, results = Console(), {}
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
    options = {key: getattr(arguments, key) for key in ("precision", "compile", "device")}
    for name in arguments.workloads:
        # A process for each, so that memory and compile time are the workload's own.
        with console.status(f"Measuring {name}"), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(measure, name, arguments.seconds, options).result()
    machine = {
        "sb3_dreamer": __version__,
        "torch": str(torch.__version__),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": torch.get_num_threads(),
    }
    table = Table("", *results, caption=", ".join(f"{key} {value}" for key, value in (machine | options).items()))
    for key, (label, form) in _ROWS.items():
        table.add_row(label, *(format(result[key], form) for result in results.values()))
    console.print(table)
    if arguments.json:
        arguments.json.write_text(json.dumps(machine | options | {"workloads": results}, indent=1) + "\n")
