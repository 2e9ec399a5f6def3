"""Run rl_zoo3's train or enjoy with Dreamer registered. All further arguments are the zoo's."""

import argparse
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from gymnasium.envs.registration import EnvSpec

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments import config
from sb3_dreamer.experiments.trust import zoo_trust
from sb3_dreamer.utils.extras import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", choices=("train", "enjoy"))
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="such as --env CartPole-v1 -n 5000")


def sample(trial: Any, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
    """The space of the zoo's search. The zoo would replace a nested dict whole, so it keeps to the plain arguments."""
    return {
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 6e-3, log=True),
        "gamma": trial.suggest_categorical("gamma", [0.95, 0.98, 0.99, 0.997]),
        "horizon": trial.suggest_categorical("horizon", [8, 12, 16, 24]),
        "batch_length": trial.suggest_categorical("batch_length", [8, 16, 32]),
        "train_ratio": trial.suggest_categorical("train_ratio", [32, 64, 128]),
    }


@contextmanager
def _registered(env_id: str, spec: EnvSpec | None) -> Iterator[None]:
    before = gym.registry.pop(env_id, None)
    gym.registry.update({env_id: spec} if spec else {})
    try:
        yield
    finally:
        gym.registry.pop(env_id, None)
        gym.registry.update({env_id: before} if before else {})


class _ThroughMakeEnv:
    """An entry point that gives the zoo `make_env`'s preprocessing under the environment's own id."""

    def __init__(self, env_id: str, options: dict[str, Any]) -> None:
        make_env(env_id, **options).close()  # It registers the suite, and shows a fault at once.
        self.env_id, self.options, self.original = env_id, options, gym.registry.get(env_id)

    def __call__(self, **options: Any) -> gym.Env:
        options = self.options | options
        window = options.get("render_mode") == "human"
        options |= {"render_mode": "rgb_array"} if window else {}
        with _registered(self.env_id, self.original):
            env = make_env(self.env_id, **options)
        return gym.wrappers.HumanRendering(env) if window else env

    def __str__(self) -> str:
        # The zoo tells Atari and MiniGrid by this.
        return str(self.original and self.original.entry_point)


@contextmanager
def _making_envs_in_turn() -> Iterator[None]:
    """The trials of --n-jobs are threads. One must not look its id up while another has the original registered."""
    manager, lock = require("rl_zoo3.exp_manager", "zoo").ExperimentManager, threading.Lock()
    create_envs = manager.create_envs

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return create_envs(*args, **kwargs)

    manager.create_envs = in_turn
    try:
        yield
    finally:
        manager.create_envs = create_envs


def _for_the_zoo(chosen: config.Config) -> dict[str, Any]:
    """The zoo saves `env_kwargs` with the run, and so hands them to `enjoy` too."""
    values = {key: x for key, x in chosen.values.items() if key not in ("eval_env_kwargs", "deterministic_eval")}
    options = {key: x for key, x in chosen.env_options().items() if key != "subprocess"}
    return values | {"n_timesteps": chosen["n_timesteps"], "policy": chosen["policy"], "env_kwargs": options}


def run(arguments: argparse.Namespace) -> None:
    zoo, search = require("rl_zoo3", "zoo"), require("rl_zoo3.hyperparams_opt", "zoo")
    zoo.ALGOS["dreamer"] = Dreamer
    search.HYPERPARAMS_SAMPLER["dreamer"], search.HYPERPARAMS_CONVERTER["dreamer"] = sample, dict
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    own.add_argument("--env", default="CartPole-v1")
    own.add_argument("--gym-packages", nargs="+", default=[])
    own.add_argument("-conf", "--conf-file")
    own.add_argument("--allow-pickle", action="store_true")
    known, rest = own.parse_known_args(arguments.rest)
    for package in known.gym_packages:
        require(package, advice="It is named in --gym-packages.")
    rest, options, argv = ["--algo", "dreamer", "--env", known.env, *rest], {}, sys.argv
    with tempfile.TemporaryDirectory() as folder:
        if arguments.command == "train":
            values = _for_the_zoo(config.load(known.env, known.conf_file, for_zoo=True))
            path, options = Path(folder, "dreamer.yml"), values["env_kwargs"]
            path.write_text(yaml.safe_dump({known.env: values}), "utf-8")
            rest += ["--conf-file", str(path)]
        spec = EnvSpec(known.env, _ThroughMakeEnv(known.env, options), order_enforce=False, disable_env_checker=True)
        sys.argv = [f"sb3-dreamer zoo {arguments.command}", *rest]
        try:
            with _registered(known.env, spec), _making_envs_in_turn(), zoo_trust(known.allow_pickle):
                getattr(require(f"rl_zoo3.{arguments.command}", "zoo"), arguments.command)()
        finally:
            sys.argv = argv
