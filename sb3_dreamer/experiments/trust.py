"""A run's folder may come from anyone. These checks refuse one that would choose code to import or call."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import yaml

from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.experiments.config import Config, as_list
from sb3_dreamer.utils.extras import require

_ADVICE = "Pass --allow-pickle if you trust the run."
_OWN_OPTIONS = inspect.signature(make_env).parameters.keys()
# Those that the zoo's own configs use. None takes a name of code or of a file.
_HARMLESS_WRAPPERS = (
    "gymnasium.wrappers.TimeLimit",
    "gymnasium.wrappers.transform_observation.GrayscaleObservation",
    "minigrid.wrappers.FlatObsWrapper",
    "rl_zoo3.wrappers.FrameSkip",
    "rl_zoo3.wrappers.HistoryWrapper",
    "rl_zoo3.wrappers.HistoryWrapperObsDict",
    "rl_zoo3.wrappers.YAMLCompatResizeObservation",
    "sb3_contrib.common.wrappers.TimeFeatureWrapper",
    "stable_baselines3.common.atari_wrappers.AtariWrapper",
)


def check_env_id(env_id: str, source: Path) -> None:
    """Gymnasium imports the module of a "module:ID"."""
    module, colon, _ = env_id.partition(":")
    if colon and module != "ale_py" and module not in sys.modules:
        raise ValueError(
            f"{source} names the environment {env_id!r}, and importing a module can run any code. If you trust the "
            f"run, pass --env {env_id} or --allow-pickle."
        )


def check_config(config: Config, source: Path) -> None:
    """For all of a run's config that goes into making its environment."""
    for group in ("env_kwargs", "eval_env_kwargs"):
        check_env_options(config[group], source)
    if named := [entry for entry in config.wrapper_entries() if _may_run_code(entry)]:
        raise ValueError(f"{source} has env_wrapper: {named!r}, and loading that can run any code. {_ADVICE}")


def check_env_options(options: Mapping[str, Any], source: Path) -> None:
    """An environment's constructor may import a name or run a file that it is given. `make_env` itself never does."""
    for key, value in options.items():
        if key not in _OWN_OPTIONS and any(re.search(r"[.:/\\]", text) for text in _strings(value)):
            raise ValueError(
                f"{source} passes {key}={value!r} to the environment, which may name a module or a file to run. "
                + _ADVICE
            )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _strings(item)


class _ZooLoader(yaml.SafeLoader):
    """Also reads the two Python tags with which rl_zoo3 writes plain data."""


def _sequence(loader: Any, node: Any) -> list[Any]:
    return loader.construct_sequence(node, deep=True)


_ZooLoader.add_constructor("tag:yaml.org,2002:python/tuple", _sequence)
_ZooLoader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:collections.OrderedDict", lambda loader, node: dict(*_sequence(loader, node))
)


@contextmanager
def zoo_trust(trusted: bool) -> Iterator[None]:
    """Has the zoo's `enjoy` check the run that it finds before it reads any of it, or else load all of it."""
    enjoy = require("rl_zoo3.enjoy", "zoo")
    read = enjoy.get_saved_hyperparams

    def checked_read(folder: str, **options: Any) -> Any:
        check_zoo_run(Path(folder))
        return read(folder, **options)

    loader = SimpleNamespace(load=functools.partial(Dreamer.load, allow_pickle=True))
    changes: dict[str, Any] = {"ALGOS": {"dreamer": loader}} if trusted else {"get_saved_hyperparams": checked_read}
    with patch.multiple(enjoy, **changes):
        yield


def _may_run_code(wrapper: Any) -> bool:
    """`wrapper` is a name, or a dict from a name to its arguments. `zoo train` adds `make_env`, with no arguments."""
    names = list(wrapper) if isinstance(wrapper, dict) else [wrapper]
    return wrapper != "sb3_dreamer.make_env" and any(name not in _HARMLESS_WRAPPERS for name in names)


def check_zoo_run(folder: Path) -> None:
    """rl_zoo3 builds the Python objects in a run's YAML files, imports its wrappers, and unpickles its statistics."""
    for path in (folder / "config.yml", folder / "args.yml"):
        try:
            values = (yaml.load(path.read_bytes(), _ZooLoader) if path.is_file() else None) or {}
        except yaml.YAMLError as error:
            raise ValueError(f"{path} is not plain data, so reading it can run any code. {_ADVICE}\n{error}") from None
        values["env_wrapper"] = [x for x in as_list(values.get("env_wrapper") or []) if _may_run_code(x)]
        for key in ("env_wrapper", "vec_env_wrapper", "normalize"):
            if values.get(key):
                raise ValueError(f"{path} has {key}: {values[key]!r}, and loading that can run any code. {_ADVICE}")
        check_env_options(values.get("env_kwargs") or {}, path)
    if (path := folder / "obs_rms.pkl").exists():
        raise ValueError(f"{path} makes the zoo load a pickle, which can run any code. {_ADVICE}")
