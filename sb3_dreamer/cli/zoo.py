"""Run rl_zoo3's train or enjoy with Dreamer registered. All further arguments are the zoo's."""

import argparse
import importlib.util
import inspect
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import yaml
from gymnasium.envs.registration import EnvSpec

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import dm_control, make_env
from sb3_dreamer.envs.contract import Conforming
from sb3_dreamer.envs.registry import adopt_specs, register_suite
from sb3_dreamer.envs.suites import suite_of
from sb3_dreamer.experiments import config
from sb3_dreamer.experiments.keys import RUN_DEFAULTS
from sb3_dreamer.experiments.trust import zoo_trust
from sb3_dreamer.utils.extras import require

_MAKE_ENV_OPTIONS = inspect.signature(make_env).parameters.keys() - {"env", "env_kwargs", "n_envs", "seed"}
# In `env_kwargs`, which the zoo saves with the run and hands to `enjoy` too.
_PREPROCESSING = "suite_preprocessing"
# Given an instance, it only flattens text and nested observations, which a VecEnv cannot hold.
_LAST_WRAPPER = "sb3_dreamer.make_env"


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


class _ZooSpec(EnvSpec):
    """The id's own spec, with `make_env`'s options. The zoo calls `make`, while `gymnasium.make` reads the fields."""

    def make(self, **options: Any) -> gym.Env:
        register_suite(self.id)
        if self.entry_point and self.id not in gym.registry:
            adopt_specs({self.id: self})
        preprocessing = options.pop(_PREPROCESSING, True)
        is_suite = suite_of(self.id) or self.id.startswith(dm_control.PREFIX)
        needs_frames = options.get("pixels") or (preprocessing and is_suite)
        window = needs_frames and options.get("render_mode") == "human"
        if window or (needs_frames and not preprocessing):
            options["render_mode"] = "rgb_array"
        if preprocessing and needs_frames:
            env = make_env(self.id, **options)
        else:
            own = {key: options.pop(key) for key in _MAKE_ENV_OPTIONS & options.keys()}
            env = gym.make(self.id, **options)
            if preprocessing or own:
                env = make_env(Conforming(env), **own)
        return gym.wrappers.HumanRendering(env) if window else env

    def __getstate__(self) -> dict[str, Any]:
        # Unpickling dm-control's entry point would import MuJoCo before the worker has chosen an OpenGL backend.
        return vars(self) | {"entry_point": None} if self.id.startswith(dm_control.PREFIX) else vars(self)


@contextmanager
def _registered(env_id: str) -> Iterator[None]:
    """Puts a `_ZooSpec` in the place of the id's own spec, if it has one."""
    module, _, name = env_id.rpartition(":")
    if module:
        require(module, advice="It is named in --env.")
    register_suite(name)
    if name not in gym.registry:
        make_env(env_id).close()  # It registers another suite, or says why there is no such environment.
    before, spec = gym.registry.get(env_id), _ZooSpec(env_id)
    if name in gym.registry:
        vars(spec).update(vars(gym.registry[name]), id=env_id)
    gym.registry[env_id] = spec
    try:
        yield
    finally:
        del gym.registry[env_id]
        if before is not None:
            gym.registry[env_id] = before


def _is_python(name: str | None) -> bool:
    """Whether a config is a Python file or module, which the zoo runs."""
    if name is None or name.endswith((".yml", ".yaml")) or (config.SHIPPED / f"{name}.yml").is_file():
        return False
    module = None if Path(name).is_file() else re.fullmatch(r"(\w+)(\.\w+)*", name)
    return name.endswith(".py") or (module is not None and importlib.util.find_spec(module[1]) is not None)


def _replaced(options: dict[str, Any], flag: dict[str, Any] | None) -> dict[str, Any]:
    """As in the zoo, a flag replaces all of the environment's own arguments. `make_env`'s options stay."""
    if not flag:
        return options
    return {key: x for key, x in options.items() if key in _MAKE_ENV_OPTIONS or key == _PREPROCESSING} | flag


class _ReadsDreamerConfigs:
    """A mixin for the zoo's `ExperimentManager`, which is imported only when the command runs."""

    env_kwargs: dict[str, Any]

    def read_hyperparameters(self: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        env_id, name = self.env_name.gym_id, self.args.conf_file
        self.env_kwargs = {}  # Else the zoo would put the flag's in the place of the config's.
        with tempfile.TemporaryDirectory() as folder:
            if not _is_python(name):
                self.config = str(Path(folder, "dreamer.yml"))
                Path(self.config).write_text(yaml.safe_dump({env_id: config.load(env_id, name, for_zoo=True).values}))
            values: dict[str, Any] = {key: RUN_DEFAULTS[key] for key in ("n_timesteps", "policy")}
            values |= super().read_hyperparameters()[0]  # type: ignore[misc]

        if values.get("start_from"):
            raise ValueError("start_from is read by `sb3-dreamer train` only. The zoo has --trained-agent.")
        wrappers = values.get("env_wrapper")
        if wrappers:
            values["env_wrapper"] = [*config.as_list(wrappers), _LAST_WRAPPER]
        # Wrappers are written for the environment as Gymnasium makes it. A suite that it cannot make has only ours.
        options = _replaced(values.get("env_kwargs") or {}, self.args.env_kwargs)
        if options.get(_PREPROCESSING, not (wrappers and gym.spec(env_id).entry_point)):
            options = {"pixels": values["policy"] == "CnnPolicy"} | options
        else:
            options = {_PREPROCESSING: False} | options
        options.pop("subprocess", None)  # The zoo has --vec-env.
        evaluation = options | values.pop("eval_env_kwargs", {})
        self.eval_env_kwargs = _replaced(evaluation, self.args.eval_env_kwargs)
        self.deterministic_eval = values.pop("deterministic_eval", self.deterministic_eval)
        values.pop("names", None)  # The zoo writes no report.
        values["env_kwargs"] = options
        if self.args.env_kwargs is not None:
            self.args.env_kwargs = options  # `enjoy` prefers the saved arguments to the saved config.
        return values, dict(sorted(values.items()))


def run(arguments: argparse.Namespace) -> None:
    # The command's module also registers the zoo's own ids, such as CartPoleNoVel-v1.
    command, search = require(f"rl_zoo3.{arguments.command}", "zoo"), require("rl_zoo3.hyperparams_opt", "zoo")
    command.ALGOS["dreamer"] = Dreamer
    search.HYPERPARAMS_SAMPLER["dreamer"], search.HYPERPARAMS_CONVERTER["dreamer"] = sample, dict
    own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    own.add_argument("--env", default="CartPole-v1")
    own.add_argument("--gym-packages", nargs="+", default=[])
    own.add_argument("--allow-pickle", action="store_true")
    known, rest = own.parse_known_args(arguments.rest)
    for package in known.gym_packages:
        require(package, advice="It is named in --gym-packages.")
    argv = [f"sb3-dreamer zoo {arguments.command}", "--algo", "dreamer", "--env", known.env, *rest]
    manager = type("ExperimentManager", (_ReadsDreamerConfigs, command.ExperimentManager), {})
    with (
        _registered(known.env),
        patch.object(sys, "argv", argv),
        patch.object(command, "ExperimentManager", manager),
        zoo_trust(known.allow_pickle),
    ):
        getattr(command, arguments.command)()
