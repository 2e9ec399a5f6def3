"""The options that all explorers share, and the checks of `exploration_kwargs`."""

import inspect
from collections.abc import Mapping
from typing import Any, Literal

from sb3_dreamer.config import Settings
from sb3_dreamer.config.options import options_of
from sb3_dreamer.config.validation import NonNegativeFloat, SettingError, checked
from sb3_dreamer.exploration.disagreement import Disagreement
from sb3_dreamer.exploration.explorer import Explorer


def exploration_options(kind: type, settings: Settings) -> dict[str, Any]:
    given = settings.exploration_kwargs
    if not issubclass(kind, Explorer):
        where = f"exploration={settings.exploration!r}"
        if given:
            raise SettingError(
                f"exploration_kwargs[{next(iter(given))!r}] would be ignored: {where} has no options.",
                "exploration_kwargs",
            )
        if settings.explore_until is not None and not inspect.getattr_static(kind, "explores"):
            raise SettingError(
                f"explore_until would be ignored: with {where} the task's actor always collects.", "explore_until"
            )
        return {}
    shared = checked(given.get("shared_behavior", False), bool, "exploration_kwargs['shared_behavior']")
    weights = _weights(given, shared)
    options = options_of(kind, Explorer, given, "exploration_kwargs", also=("shared_behavior", *weights))
    if issubclass(kind, Disagreement) and options["offset"] >= settings.batch_length:
        raise ValueError(
            f"exploration_kwargs['offset']={options['offset']} leaves no pair of steps in a window of "
            f"batch_length={settings.batch_length}. Lower offset or raise batch_length."
        )
    return options | weights | {"shared_behavior": shared}


def _weights(given: Mapping[str, Any], shared: bool) -> dict[str, Any]:
    name = "exploration_kwargs[{!r}]".format
    intrinsic = checked(given.get("intrinsic_weight", 0.5 if shared else 1), NonNegativeFloat, name("intrinsic_weight"))
    task = given.get("task_weight", 0.5 if shared else 0)
    task = checked(task, Literal["auto"] if isinstance(task, str) else NonNegativeFloat, name("task_weight"))
    if task == "auto" and (shared or not intrinsic):
        raise ValueError(
            "exploration_kwargs: with task_weight='auto' the explorer has an actor and a bonus of its own. Leave out "
            "shared_behavior and intrinsic_weight."
        )
    if not (intrinsic or task):
        raise ValueError("exploration_kwargs: intrinsic_weight and task_weight are both 0, which leaves no reward.")
    return {"intrinsic_weight": intrinsic, "task_weight": task}
