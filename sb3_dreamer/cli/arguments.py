"""What several commands read from their command line."""

import argparse
from pathlib import Path

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import RunFolder, model_file
from sb3_dreamer.experiments.playing import policy_name
from sb3_dreamer.experiments.trust import check_config, check_env_id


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
    parser.add_argument("source", metavar="RUN", help="a run's folder, a saved model, or hf:USER/REPOSITORY")
    parser.add_argument("--best", action="store_true", help="of a run, take the best model and not the latest")
    parser.add_argument("--allow-pickle", action="store_true", help="let the files load classes and import modules")


def load_model(arguments: argparse.Namespace, device: str) -> tuple[Dreamer, Path]:
    path = model_file(arguments.source, arguments.best)
    return Dreamer.load(path, device=device, allow_pickle=arguments.allow_pickle, keep_paths=False, verbose=0), path


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--env", metavar="ID", help="default: the run's")


def load_with_config(arguments: argparse.Namespace) -> tuple[Dreamer, Config]:
    """The model, and a config from which its environment may be made."""
    model, path = load_model(arguments, arguments.device)
    if not (folder := RunFolder(path.parent)).record.exists():
        if arguments.env is None:
            raise ValueError(f"{arguments.source} is not part of a run, so its environment is not known. Pass --env.")
        return model, Config(arguments.env, {"policy": policy_name(model)}, {})
    record = folder.read()
    config = Config(arguments.env or record["env"], {"policy": "MlpPolicy"} | record["given"], {})
    if not arguments.allow_pickle:
        check_config(config, folder.record)
        if not arguments.env:
            check_env_id(config.env_id, folder.record)
    return model, config


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda or auto (default)")
