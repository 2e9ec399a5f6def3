"""Train on an environment. The same command resumes a run that was stopped."""

import argparse
import dataclasses
import functools
import os
import re
import signal
from pathlib import Path
from traceback import format_exc

import torch

from sb3_dreamer.cli.arguments import add_device, count, whole_number
from sb3_dreamer.cli.errors import explained
from sb3_dreamer.experiments import config, training
from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.experiments.progress import Options
from sb3_dreamer.utils.processes import cores, run_side_by_side


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--env", required=True, metavar="ID", help="an id for make_env. 'module:ID' imports the module first")
    add("--config", metavar="FILE", help="a YAML file, or a shipped one's name (default: the shipped one for ID)")
    add(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change the config, as in policy_kwargs.units=256",
    )
    add("--steps", type=whole_number, help="the run's total (default: the config's n_timesteps, or 1e5)")
    add("--run-dir", type=Path, metavar="DIR", help="the run's folder (default: runs/ID/seed-SEED)")
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", type=whole_number, default=0, help="default: 0")
    seeds.add_argument(
        "--seeds", type=whole_number, nargs="+", metavar="SEED", help="a run for each, side by side, in DIR/seed-SEED"
    )
    add("--jobs", type=count, metavar="N", help="how many of --seeds run at a time (default: one for each core)")
    add_device(parser)
    add("--checkpoint-every", type=count, default=10_000, metavar="STEPS", help="default: 1e4")
    add("--eval-every", type=count, default=10_000, metavar="STEPS", help="default: 1e4")
    add("--eval-episodes", type=whole_number, default=5, metavar="N", help="default: 5. 0 turns evaluation off")
    add("--log-every", type=count, default=1000, metavar="STEPS", help="default: 1000")
    add(
        "--videos",
        choices=("none", "eval", "all"),
        default="eval",
        help="what to film at each evaluation: nothing, an evaluation episode and the dreams (default), or a training "
        "episode too",
    )
    add("--save-episodes", action="store_true", help="keep the evaluation episodes as .npz files")
    add("--quiet", action="store_true", help="log to the folder only")
    parser.set_defaults(print_returns=False)


def run(arguments: argparse.Namespace) -> None:
    steps = [] if arguments.steps is None else [f"n_timesteps={arguments.steps}"]
    chosen = config.load(arguments.env, arguments.config, [*arguments.set, *steps])
    options = Options(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)})
    usual = Path("runs", re.sub(r"[^\w.-]", "_", arguments.env))
    if arguments.seeds:
        _run_seeds(arguments, chosen, options, arguments.run_dir or usual)
        return
    if arguments.jobs:
        raise ValueError("--jobs would be ignored without --seeds. For several environments, pass --set n_envs=N.")
    path = arguments.run_dir or usual / f"seed-{arguments.seed}"
    _train(chosen, RunFolder(path), options)
    if not arguments.quiet:
        print(f"The run is in {path}.")


def _train(chosen: config.Config, folder: RunFolder, options: Options) -> None:
    if not training.train(chosen, folder, options):
        raise SystemExit(128 + signal.SIGTERM)


def _train_seed(chosen: config.Config, folder: RunFolder, options: Options, threads: int, traceback: bool) -> None:
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    try:
        with explained(traceback, f"sb3-dreamer, seed {options.seed}"):
            _train(chosen, folder, options)
    except Exception:
        # It is printed now, and not once the other seeds have ended.
        raise SystemExit(format_exc()) from None


def _run_seeds(arguments: argparse.Namespace, chosen: config.Config, options: Options, path: Path) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("--seeds starts processes of its own, and torchrun's all train one model. Pass --seed.")
    if RunFolder(path).record.exists():
        raise FileExistsError(f"{path} is a run's folder. With --seeds, give the folder that is to hold the runs.")
    jobs, calls = min(arguments.jobs or cores(), len(set(arguments.seeds))), {}
    for seed in arguments.seeds:
        own = dataclasses.replace(options, seed=seed, quiet=True, print_returns=not options.quiet)
        folder, threads = RunFolder(path / f"seed-{seed}"), max(1, cores() // jobs)
        calls[seed] = functools.partial(_train_seed, chosen, folder, own, threads, arguments.traceback)
    if not arguments.quiet:
        print(f"The runs are in {path}.", flush=True)
    if causes := [f"Seed {seed}: {error}" for seed, error in sorted(run_side_by_side(calls, jobs).items()) if error]:
        raise ChildProcessError(f"Not all runs have finished. {' '.join(causes)} The same command resumes those.")
