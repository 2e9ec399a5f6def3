"""The entry of a zoo-style file for one environment, with the changes given on the command line."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.utils import LinearSchedule

from sb3_dreamer.arguments import resolve
from sb3_dreamer.config.validation import (
    Fault,
    Keys,
    NonNegativeInt,
    PositiveInt,
    SettingError,
    checked,
    label,
    merged,
    suggestion,
    unknown_keys,
)
from sb3_dreamer.envs.suites import suite_of
from sb3_dreamer.experiments.document import MAX_BYTES, ConfigError, Document
from sb3_dreamer.experiments.entries import check_unused_entries, entry_for
from sb3_dreamer.experiments.keys import ARGUMENTS, COMMAND_LINE_KEYS, RUN_DEFAULTS, ZOO_ONLY_KEYS, where_key_belongs
from sb3_dreamer.training.persistence import SETTINGS
from sb3_dreamer.utils.imports import named_class

SHIPPED = Path(__file__).parents[1] / "hyperparams"
# Without --config, the entry comes from the first of these that has one.
_DEFAULT_CONFIGS = ("classic_control", "dm_control", "minigrid", "minatar", "atari100k", "crafter", "vizdoom")
_COUNTS = ("n_timesteps", "n_envs", "offline_updates")
_RUN_TYPES = {
    "offline_updates": NonNegativeInt,
    "n_envs": PositiveInt,
    "names": Mapping[str, list[str]],
    "policy": Literal["MlpPolicy", "CnnPolicy", "MultiInputPolicy"],
    "env_kwargs": Mapping[str, Any],
    "eval_env_kwargs": Mapping[str, Any],
    "deterministic_eval": bool,
    "start_from": str | None,
}


@dataclass(frozen=True)
class Config:
    env_id: str
    values: dict[str, Any]
    places: dict[Keys, str]

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key, RUN_DEFAULTS[key])

    def arguments(self) -> dict[str, Any]:
        """For `Dreamer`."""
        arguments = {key: value for key, value in self.values.items() if key in ARGUMENTS}
        if isinstance(rate := arguments.get("learning_rate"), str):
            try:
                arguments["learning_rate"] = LinearSchedule(float(rate.split("lin_", 1)[1]), 0, 1)
            except (IndexError, ValueError):
                message = f"learning_rate must be a number, or a schedule such as lin_3e-4, but is {rate!r}."
                raise SettingError(message, "learning_rate") from None
        return arguments

    def env_options(self, evaluation: bool = False) -> dict[str, Any]:
        """For `make_env`. It imports the modules that `env_wrapper` names."""
        return (
            {"pixels": self["policy"] == "CnnPolicy"}
            | ({"wrappers": self.wrappers()} if self["env_wrapper"] else {})
            | self["env_kwargs"]
            | (self["eval_env_kwargs"] if evaluation else {})
        )

    def wrapper_entries(self) -> list[Any]:
        """As in the zoo, each is a class's dotted name, or a dict from one such name to its arguments."""
        return as_list(self["env_wrapper"] or [])

    def wrappers(self) -> list[Callable[[gym.Env], gym.Env]]:
        try:
            return [_wrapper(entry, self.env_id) for entry in self.wrapper_entries()]
        except (ValueError, TypeError) as error:
            raise SettingError(str(error), "env_wrapper") from error

    @contextmanager
    def located(self) -> Iterator[None]:
        """Puts the file and the line before each fault of a `SettingError`."""
        try:
            yield
        except SettingError as error:
            raise ConfigError("\n".join(map(self._describe, error.faults))) from error

    @contextmanager
    def making_env(self, evaluation: bool = False) -> Iterator[None]:
        """Reports an error of `make_env`, or of the environment's constructor, at the line of its options."""
        candidates = ["eval_env_kwargs", "env_kwargs"] if evaluation else ["env_kwargs"]
        groups = [group for group in candidates if self[group]]
        try:
            yield
        except (ValueError, TypeError) as error:
            if not groups:
                raise
            faults = error.faults if isinstance(error, SettingError) else [Fault((), str(error))]
            lines = [self._describe(fault._replace(keys=(groups[0], *fault.keys))) for fault in faults]
            lines += [
                f"{self._place((groups[0], key))}: Unless it is the environment's own, {key!r} belongs {home}."
                for key in self[groups[0]]
                if (home := where_key_belongs(key)) and "env_kwargs" not in home
            ]
            raise ConfigError("\n".join(lines)) from error

    def _place(self, keys: Keys) -> str | None:
        """The file and line of the key, or else of its nearest parent."""
        places = {label(path): place for path, place in self.places.items()}
        return next(filter(None, (places.get(label(keys[:n])) for n in range(len(keys), 0, -1))), None)

    def _describe(self, fault: Fault) -> str:
        message, place = fault.message, self._place(fault.keys)
        if fault.unknown and (home := where_key_belongs(key := fault.keys[-1])):
            inside = f" in {label(fault.keys[:-1])}" if fault.keys[:-1] else ""
            message = f"Misplaced key {key!r}{inside}. It belongs {home}."
        return f"{place}: {message}" if place else message


def as_list(value: Any) -> list[Any]:
    """A config may give one entry in place of a list."""
    return value if isinstance(value, list) else [value]


def _wrapper(entry: Any, env_id: str) -> Callable[[gym.Env], gym.Env]:
    name, options = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
    kind = named_class(name, gym.Wrapper, "env_wrapper")
    if issubclass(kind, AtariWrapper | gym.wrappers.AtariPreprocessing) and suite_of(env_id) == "atari":
        raise ValueError(f"make_env has skipped and resized the frames already. Leave out {name}, and see env_kwargs.")
    try:
        inspect.signature(kind).bind(None, **(options or {}))
    except TypeError as error:
        raise ValueError(f"env_wrapper {name} cannot take the arguments {options or {}}: {error}.") from None
    return functools.partial(kind, **(options or {}))


def _every_key(values: Mapping[str, Any]) -> Iterator[Keys]:
    for key, value in values.items():
        yield (key,)
        if isinstance(value, Mapping):
            yield from ((key, *inner) for inner in _every_key(value))


def _read(name: str, for_zoo: bool) -> Document:
    path = Path(name) if Path(name).is_file() else SHIPPED / f"{name}.yml"
    if not path.is_file():
        raise ConfigError(
            f"{name}: There is no such config. {suggestion(name, (p.stem for p in SHIPPED.glob('*.yml')))}"
        )
    with path.open("rb") as file:
        return Document(file.read(MAX_BYTES + 1), str(path), keep_code=for_zoo)


def _from_file(env_id: str, name: str | None, for_zoo: bool) -> Config:
    for path in [str(SHIPPED / f"{stem}.yml") for stem in _DEFAULT_CONFIGS] if name is None else [name]:
        document = _read(path, for_zoo)
        names = document.entries()
        entry = entry_for(env_id, names, as_the_zoo=for_zoo and name is not None)
        if name is not None:
            check_unused_entries(env_id, document, entry)
        if entry is not None:
            if not isinstance(values := document.entry(entry), dict | None):
                raise ConfigError(
                    f"{document.places[entry,]}: The entry {entry!r} must hold settings, as `key: value`, but is "
                    f"{values!r:.80}."
                )
            places = {keys[1:]: place for keys, place in document.places.items() if keys[0] == entry}
            return Config(env_id, values or {}, places)
        if name is not None:
            raise ConfigError(f"{name}: It has no entry for {env_id}, nor a 'default'. {suggestion(env_id, names)}")
    return Config(env_id, {}, {})


def load(env_id: str, name: str | None = None, changes: Sequence[str] = (), for_zoo: bool = False) -> Config:
    """`name` is a path or a shipped config's name. Each change is "key=value", with dots between nested keys."""
    config = _from_file(env_id, name, for_zoo)
    for change in changes:
        (path, equals, text), where = change.partition("="), f"--set {change}"
        if not equals:
            raise ConfigError(f"{where}: Write key=value, such as policy_kwargs.units=256.")
        value, keys = Document(text, where, lines=False).read(), tuple(path.strip().split("."))
        for key in reversed(keys):
            value = {key: value}
        places = dict.fromkeys(_every_key(value), where) | config.places
        places |= {own: where for own in _every_key(value) if len(own) >= len(keys)}
        config = Config(env_id, merged(config.values, value), places)
    with config.located():
        if faults := _faults(config, for_zoo):
            raise SettingError.of(faults + _faults_of_settings(config))
    config.values.update({key: int(config[key]) for key in _COUNTS if key in config.values})
    return config


def _faults(config: Config, for_zoo: bool) -> list[Fault]:
    """The faults in the keys that do not go to `Dreamer`."""
    values, faults = config.values, list[Fault]()
    types = _RUN_TYPES | {"n_timesteps": NonNegativeInt if config["offline_updates"] else PositiveInt}
    if for_zoo:
        types["policy"] = str  # It may be the path of a class.
    else:
        types["monitor_kwargs"] = Mapping[Literal["info_keywords"], Sequence[str]]
    sources = as_list(config["episodes"])
    if (config["offline_updates"] or sources != [None]) and not (sources and all(isinstance(x, str) for x in sources)):
        message = f"episodes must be a path, 'minari:<id>' or a list of those, but is {config['episodes']!r}."
        faults.append(Fault(("episodes" if "episodes" in values else "offline_updates",), message))
    for key, value in values.items():
        if key in COMMAND_LINE_KEYS:
            faults.append(Fault((key,), f"{key} is not part of a config. {COMMAND_LINE_KEYS[key]}"))
        elif key not in ZOO_ONLY_KEYS:
            faults += unknown_keys([key], [*RUN_DEFAULTS, *ARGUMENTS], ())
        elif not for_zoo:
            faults.append(Fault((key,), f"{key} is read by `sb3-dreamer zoo` only. {ZOO_ONLY_KEYS[key]}"))
        try:
            checked(value, types.get(key, Any), key)
            (alone := Config(config.env_id, {key: value}, {})).arguments()
            if not for_zoo:
                alone.wrappers()
        except SettingError as error:
            faults += error.faults
    return faults + [
        Fault(keys, f"{label(keys)} belongs to the run. Set n_envs beside {keys[0]}, and pass --seed.")
        for keys in _every_key(values)
        if keys[0] in ("env_kwargs", "eval_env_kwargs") and keys[1:] in (("n_envs",), ("seed",))
    ]


def _faults_of_settings(config: Config) -> list[Fault]:
    """The faults that `Dreamer` would report, as far as they show without the environment."""
    try:
        resolve({key: x for key, x in config.values.items() if key in SETTINGS and key != "learning_rate"})
    except SettingError as error:
        return error.faults
    except (ValueError, TypeError) as error:
        return [Fault((), str(error))]
    return []
