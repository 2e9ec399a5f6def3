"""The runs of several seeds, side by side in processes of their own."""

import functools
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch

from sb3_dreamer.experiments.folder import RunFolder, read_lines
from sb3_dreamer.utils.processes import cores, run_side_by_side

Train = Callable[[int, RunFolder], None]


def _work(train: Train, seed: int, folder: RunFolder, threads: int) -> None:
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    try:
        train(seed, folder)
    except Exception:
        # Now, and not once the other seeds have ended.
        traceback.print_exc()
        raise SystemExit(1) from None


def run_seeds(train: Train, folders: Mapping[int, RunFolder], jobs: int | None, quiet: bool) -> dict[int, Exception]:
    """Calls `train` for each seed, `jobs` at a time, and returns the failures. One does not stop the other seeds."""
    jobs = min(jobs or cores(), len(folders))
    shown: dict[int, int] = {}

    def show_progress(started: list[int], _results: dict[int, Any]) -> bool:
        if not quiet:
            for seed in started:
                if seed not in shown:
                    print(f"Seed {seed} runs in {folders[seed].path}.", flush=True)
                shown[seed] = _show_evaluation(seed, folders[seed], shown.get(seed, 0))
        return True

    threads = max(1, cores() // jobs)
    calls = {seed: functools.partial(_work, train, seed, folder, threads) for seed, folder in folders.items()}
    return {seed: error for seed, error in run_side_by_side(calls, jobs, show_progress).items() if error is not None}


def _show_evaluation(seed: int, folder: RunFolder, shown: int) -> int:
    """Prints the latest evaluation, unless it is that of step `shown`. Returns its step."""
    for row in read_lines(folder.evaluations)[-1:]:
        if row["steps"] != shown:
            print(f"Seed {seed}: return {row['mean_return']:.4g} at step {row['steps']:,}", flush=True)
        return row["steps"]
    return shown
