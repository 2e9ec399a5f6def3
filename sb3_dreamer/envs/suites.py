"""The suites whose environments give images of their own, and how an id names each."""

import importlib
import re
from collections.abc import Callable

import gymnasium as gym

# Each module has `make(env_id, size, repeat, **options)`, in which a size or a repeat of None is the suite's usual one.
_SUITES = {
    "atari": r"(ale_py:)?(ALE/\w+|\w+NoFrameskip)(-v\d+)?",
    "crafter": r"Crafter(No)?Reward-v1",
    "dmlab": r"DMLab/.+",
    "minatar": r"MinAtar/.+",
    "minerl": r"MineRL.+",
    "vizdoom": r"vizdoom/[\w-]+",
}


def suite_of(env_id: object) -> str | None:
    return next(
        (name for name, form in _SUITES.items() if isinstance(env_id, str) and re.fullmatch(form, env_id)), None
    )


def maker_for(env_id: object) -> Callable[..., gym.Env] | None:
    name = suite_of(env_id)
    return None if name is None else importlib.import_module(f"sb3_dreamer.envs.{name}").make
