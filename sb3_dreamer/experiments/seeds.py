"""The runs of several seeds, side by side in processes of their own."""

import multiprocessing
import multiprocessing.connection
import os
from collections.abc import Callable, Mapping
from multiprocessing.process import BaseProcess

import psutil
import torch

from sb3_dreamer.experiments.folder import RunFolder, read_lines
from sb3_dreamer.utils.stop_signals import StopSignals


def cores() -> int:
    """The physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _work(train: Callable[[int, RunFolder], None], seed: int, folder: RunFolder, threads: int) -> None:
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    train(seed, folder)


def run_side_by_side(
    train: Callable[[int, RunFolder], None], folders: Mapping[int, RunFolder], jobs: int | None, quiet: bool
) -> dict[int, int | None] | None:
    """Calls `train` for each seed, `jobs` at a time. Returns each seed's exit code, or None if SIGTERM came.

    A seed that fails does not stop the others. Ctrl-C and SIGTERM stop all, and wait for their checkpoints.
    """
    jobs = min(jobs or cores(), len(folders))
    waiting, running, codes = list(folders), dict[int, BaseProcess](), dict[int, int | None]()
    shown: dict[int, int] = {}
    spawn, told = multiprocessing.get_context("spawn"), False
    with StopSignals() as signals:
        while running or (waiting and not signals.received):
            while waiting and len(running) < jobs and not signals.received:
                seed = waiting.pop(0)
                running[seed] = spawn.Process(target=_work, args=(train, seed, folders[seed], max(1, cores() // jobs)))
                running[seed].start()
                if not quiet:
                    print(f"Seed {seed} runs in {folders[seed].path}.", flush=True)
            if signals.received and not told:
                told = True
                for process in running.values():
                    process.terminate()
            multiprocessing.connection.wait([process.sentinel for process in running.values()], timeout=0.5)
            for seed, process in list(running.items()):
                if not process.is_alive():
                    codes[seed] = running.pop(seed).exitcode
                if not quiet:
                    shown[seed] = _show_evaluation(seed, folders[seed], shown.get(seed, 0))
    return None if signals.received else codes


def _show_evaluation(seed: int, folder: RunFolder, shown: int) -> int:
    """Prints the latest evaluation, unless it is that of step `shown`. Returns its step."""
    for row in read_lines(folder.evaluations)[-1:]:
        if row["steps"] != shown:
            print(f"Seed {seed}: return {row['mean_return']:.4g} at step {row['steps']:,}", flush=True)
        return row["steps"]
    return shown
