"""The entry of a zoo-style file for one environment, with the changes given on the command line."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.utils import LinearSchedule

from sb3_dreamer.algorithm.persistence import SETTINGS
from sb3_dreamer.envs.suites import suite_of
from sb3_dreamer.experiments.document import MAX_BYTES, ConfigError, Document, Keys, parse
from sb3_dreamer.settings.validation import Count, as_mapping, checked, merged, suggestion

SHIPPED = Path(__file__).parents[1] / "hyperparams"
# Without --config, the entry comes from the first of these that has one.
_SEARCHED = ("classic_control", "dm_control", "minigrid", "minatar", "atari100k", "crafter")
_ARGUMENTS = (*SETTINGS, "replay_buffer_kwargs", "stats_window_size")
_OF_THE_RUN = {"n_timesteps": 100_000, "policy": "MlpPolicy", "n_envs": 1, "env_kwargs": {}, "eval_env_kwargs": {}}
ZOO_ONLY = (
    "normalize",
    "frame_stack",
    "env_wrapper",
    "vec_env_wrapper",
    "callback",
    "monitor_kwargs",
    "noise_type",
    "noise_std",
)


@dataclass(frozen=True)
class Config:
    env_id: str
    values: dict[str, Any]
    places: dict[Keys, str]

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key, _OF_THE_RUN[key])

    def arguments(self) -> dict[str, Any]:
        """For `Dreamer`."""
        arguments = {key: value for key, value in self.values.items() if key in _ARGUMENTS}
        if isinstance(rate := arguments.get("learning_rate"), str):
            try:
                arguments["learning_rate"] = LinearSchedule(float(rate.split("lin_", 1)[1]), 0, 1)
            except (IndexError, ValueError):
                raise ValueError(
                    f"learning_rate must be a number, or a schedule such as lin_3e-4, but is {rate!r}."
                ) from None
        return arguments

    def env_options(self, evaluation: bool = False) -> dict[str, Any]:
        """For `make_env`."""
        return (
            {"pixels": self["policy"] == "CnnPolicy"}
            | self["env_kwargs"]
            | (self["eval_env_kwargs"] if evaluation else {})
        )

    @contextmanager
    def located(self) -> Iterator[None]:
        """Puts the file and the line before an error that names one of the config's keys."""
        try:
            yield
        except (ValueError, TypeError) as error:
            words = re.findall(r"\w+", re.split(r"\. |\n", str(error))[0])
            named = [keys for keys in _every_key(self.values) if keys[-1] in words]
            if not named or isinstance(error, ConfigError):
                raise
            keys = min(named, key=lambda keys: (-sum(key in words for key in keys), -len(keys), words.index(keys[-1])))
            place = next(self.places[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.places)
            raise ConfigError(f"{place}: {error}") from error


def _every_key(values: Mapping[str, Any]) -> Iterator[Keys]:
    for key, value in values.items():
        yield (key,)
        yield from ((key, *inner) for inner in (_every_key(value) if isinstance(value, Mapping) else ()))


def _read(name: str) -> Document:
    path = Path(name) if Path(name).is_file() else SHIPPED / f"{name}.yml"
    if not path.is_file():
        raise ConfigError(
            f"{name}: There is no such config. {suggestion(name, (p.stem for p in SHIPPED.glob('*.yml')))}"
        )
    with path.open("rb") as file:
        document = parse(file.read(MAX_BYTES + 1), str(path))
    if not isinstance(document.value, dict):
        raise ConfigError(f"{path}: A config must map environment ids to their settings, as in `CartPole-v1: {{...}}`.")
    return document


def _entry_for(env_id: str, document: Document) -> str | None:
    """The id itself, else the longest pattern that fits it, else "atari" for an Atari game, else "default"."""
    patterns = sorted((key for key in document.value if fnmatch.fnmatchcase(env_id, key)), key=len, reverse=True)
    candidates = [env_id, *patterns, *["atari"] * (suite_of(env_id) == "atari"), "default"]
    return next((key for key in candidates if key in document.value), None)


def load(env_id: str, name: str | None = None, changes: Sequence[str] = (), for_zoo: bool = False) -> Config:
    """`name` is a path or a shipped config's name. Each change is "key=value", with dots between nested keys."""
    values: dict[str, Any] = {}
    places: dict[Keys, str] = {}
    for document in map(_read, _SEARCHED if name is None else [name]):
        if (entry := _entry_for(env_id, document)) is not None:
            if not isinstance(document.value[entry], dict | None):
                raise ConfigError(
                    f"{document.places[entry,]}: The entry {entry!r} must hold settings, as `key: value`."
                )
            values = document.value[entry] or {}
            places = {keys[1:]: place for keys, place in document.places.items() if keys[0] == entry}
            break
        if name is not None:
            raise ConfigError(
                f"{name}: It has no entry for {env_id}, nor a 'default'. {suggestion(env_id, document.value)}"
            )
    for change in changes:
        (path, equals, text), where = change.partition("="), f"--set {change}"
        if not equals:
            raise ConfigError(f"{where}: Write key=value, such as policy_kwargs.units=256.")
        value, keys = parse(text, where, lines=False).value, tuple(path.strip().split("."))
        for key in reversed(keys):
            value = {key: value}
        values, places = merged(values, value), dict.fromkeys(_every_key(value), where) | places
        places |= {own: where for own in _every_key(value) if len(own) >= len(keys)}
    config = Config(env_id, values, places)
    with config.located():
        _check(config, for_zoo)
    return config


def _check(config: Config, for_zoo: bool) -> None:
    values = config.values
    for key in (key for key in ZOO_ONLY if key in values and not for_zoo):
        raise ValueError(f"{key} is read by `sb3-dreamer zoo` only. For preprocessing, see make_env and env_kwargs.")
    for key in (key for key in ("seed", "device") if key in values):
        raise ValueError(f"{key} is not part of a config. Pass --{key}.")
    for key in (key for key in values if key not in (*_OF_THE_RUN, *_ARGUMENTS, *ZOO_ONLY)):
        advice = suggestion(key, [*_OF_THE_RUN, *_ARGUMENTS])
        raise ConfigError(f"{config.places[key,]}: Unknown key {key!r}. {advice}")
    values |= {key: checked(values[key], Count, key) for key in ("n_timesteps", "n_envs") if key in values}
    for key in ("env_kwargs", "eval_env_kwargs"):
        for name in as_mapping(config[key], key).keys() & {"n_envs", "seed"}:
            raise ValueError(f"{key}[{name!r}] belongs to the run. Set n_envs beside {key}, and pass --seed.")
    if config["policy"] not in (policies := ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")):
        raise ValueError(f"policy cannot be {config['policy']!r}. {suggestion(config['policy'], policies)}")
    config.arguments()
