"""The options of an explorer or a representation, which are the keyword arguments of its class."""

import contextlib
import inspect
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from sb3_dreamer.exploration import Explorer
from sb3_dreamer.exploration.disagreement import Disagreement
from sb3_dreamer.settings import Settings
from sb3_dreamer.settings.validation import NonNegativeFloat, SettingError, check_keys, checked
from sb3_dreamer.world.representation import Representation


def _declared(cls: type, skip: int) -> tuple[dict[str, inspect.Parameter], dict[str, Any]] | None:
    """The keyword arguments of a class after its first `skip`, and their annotations. None if it takes any.

    `**options` stands for those of the base class, if that has some.
    """
    parameters: dict[str, inspect.Parameter] = {}
    annotations: dict[str, Any] = {}
    for passed_on, base in enumerate(base for base in cls.__mro__ if "__init__" in vars(base)):
        constructor = vars(base)["__init__"]
        own = list(inspect.signature(constructor).parameters.values())[1 + skip :]
        if passed_on and base in (Explorer, Representation):
            return None
        with contextlib.suppress(NameError):  # Annotations that exist for a type checker only.
            annotations = get_type_hints(constructor, include_extras=True) | annotations
        parameters |= {p.name: p for p in own if p.kind is not p.VAR_KEYWORD and p.name not in parameters}
        if all(p.kind is not p.VAR_KEYWORD for p in own):
            break
    return parameters, annotations


def options_of(cls: type, skip: int, given: Mapping[str, Any], name: str, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Every option of a class, checked against its annotation."""
    if (declared := _declared(cls, skip)) is None:
        return dict(given)
    parameters, annotations = declared
    check_keys(given, [*parameters, *also], name)
    values = {key: p.default for key, p in parameters.items() if p.default is not p.empty} | dict(given)
    return values | {
        key: checked(value, annotations[key], (name, key))
        for key, value in values.items()
        if _is_data(annotations.get(key, Any))
    }


def _is_data(annotation: Any) -> bool:
    """Whether it describes numbers, flags or choices. A user's class gets its other options as they are given."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _is_data(args[0])
    if origin in (Union, UnionType, tuple):
        return all(_is_data(arg) for arg in args if arg is not ...)
    return origin is Literal or annotation in (bool, int, float, NoneType)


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
    options = options_of(kind, 1, given, "exploration_kwargs", also=("shared_behavior", *weights))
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
