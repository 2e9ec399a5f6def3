"""The keys of a config's entry, and where each belongs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, get_type_hints

from sb3_dreamer.config import Settings
from sb3_dreamer.config.validation import Keys, label
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.training.replay_setup import BUFFER_OPTIONS


def _parameters(function: Callable[..., Any], *without: str) -> list[str]:
    found = inspect.signature(function).parameters.values()
    return [p.name for p in found if p.kind is not p.VAR_KEYWORD and p.name not in without and p.name[0] != "_"]


# The arguments of Dreamer that the command sets itself, and what to do instead.
COMMAND_LINE_KEYS = {
    "env": "Pass --env.",
    "seed": "Pass --seed.",
    "device": "Pass --device.",
    "verbose": "Pass --quiet, or leave it out.",
    "tensorboard_log": "The run's folder has TensorBoard's logs.",
}
RUN_DEFAULTS = {
    "n_timesteps": 100_000,
    "policy": "MlpPolicy",
    "n_envs": 1,
    "env_kwargs": {},
    "eval_env_kwargs": {},
    "env_wrapper": None,
    "monitor_kwargs": {},
    "deterministic_eval": True,
    "start_from": None,
    "episodes": None,
    "offline_updates": 0,
    "names": {},
}
ARGUMENTS = _parameters(Dreamer, "policy", *COMMAND_LINE_KEYS)
# The keys that rl_zoo3 reads itself, and what `train` has in their place.
ZOO_ONLY_KEYS = {
    "normalize": "Leave it out: observations and returns are scaled already.",
    "frame_stack": "Leave it out: the model is recurrent.",
    "vec_env_wrapper": "For preprocessing, see env_wrapper and env_kwargs.",
    "callback": "Leave it out, or call learn from a script.",
    **dict.fromkeys(("noise_type", "noise_std"), "Set action_noise, with its kind and amount."),
}


def _fields(cls: type, keys: Keys) -> Iterator[Keys]:
    for key, annotation in get_type_hints(cls).items():
        yield (*keys, key)
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            yield from _fields(annotation, (*keys, key))


@functools.cache
def _paths() -> list[Keys]:
    nested = {
        "env_kwargs": _parameters(make_env, "env", "n_envs", "seed", "wrappers", "monitor_kwargs"),
        "replay_buffer_kwargs": BUFFER_OPTIONS,
        "exploration_kwargs": ["intrinsic_weight", "task_weight", "shared_behavior"],
    }
    paths: list[Keys] = [(key,) for key in (*RUN_DEFAULTS, *ARGUMENTS)]
    paths += [(group, key) for group, keys in nested.items() for key in keys]
    return list(dict.fromkeys([*paths, *_fields(Settings, ())]))


def where_key_belongs(key: str) -> str:
    """Where a key of this name belongs, such as "in policy_kwargs". Empty if nowhere."""
    groups = [path[:-1] for path in _paths() if path[-1] == key]
    return " or ".join(f"in {label(group)}" if group else "directly under the environment's id" for group in groups)
