"""Train on an environment. The same command resumes a run that was stopped."""

import argparse
import dataclasses
import re
import signal
from pathlib import Path

from sb3_dreamer.cli.arguments import add_device, count, whole_number
from sb3_dreamer.experiments import config, training
from sb3_dreamer.experiments.folder import RunFolder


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
    add("--steps", type=count, help="the run's total (default: the config's n_timesteps, or 1e5)")
    add("--run-dir", type=Path, metavar="DIR", help="the run's folder (default: runs/ID/seed-SEED)")
    add("--seed", type=whole_number, default=0, help="default: 0")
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


def run(arguments: argparse.Namespace) -> None:
    steps = [] if arguments.steps is None else [f"n_timesteps={arguments.steps}"]
    chosen = config.load(arguments.env, arguments.config, [*arguments.set, *steps])
    path = arguments.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", arguments.env), f"seed-{arguments.seed}")
    options = training.Options(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(training.Options)})
    if not training.train(chosen, RunFolder(path), options):
        raise SystemExit(128 + signal.SIGTERM)
    if not arguments.quiet:
        print(f"The run is in {path}.")
