"""What several commands read from their command line."""

import argparse
from pathlib import Path

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments.folder import RunFolder


def whole_number(text: str, least: int = 0) -> int:
    try:
        number = float(text)
    except ValueError:
        number = -1
    if not (number >= least and float(number).is_integer()):
        raise argparse.ArgumentTypeError(f"must be a whole number of at least {least}, but is {text}")
    return int(number)


def count(text: str) -> int:
    return whole_number(text, 1)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN", help="a run's folder, or a saved model")
    parser.add_argument("--best", action="store_true", help="of a run, take the best model and not the latest")
    parser.add_argument("--allow-pickle", action="store_true", help="let the files load classes and import modules")


def load_model(arguments: argparse.Namespace, device: str) -> Dreamer:
    path = arguments.source
    if path.is_dir():
        path = RunFolder(path).best_model if arguments.best else RunFolder(path).model
    elif arguments.best:
        raise ValueError(f"--best needs a run's folder, and {path} is none.")
    return Dreamer.load(path, device=device, allow_pickle=arguments.allow_pickle, verbose=0)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda or auto (default)")
