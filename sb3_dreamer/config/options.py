"""The options of an explorer or a representation, which are the keyword arguments of its class."""

import contextlib
import inspect
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from sb3_dreamer.config.validation import check_keys, checked


def _declared(cls: type, interface: type) -> tuple[dict[str, inspect.Parameter], dict[str, Any]] | None:
    """The keyword arguments of a class beyond those of its `interface`, and their annotations. None if it takes any.

    `**options` stands for those of the base class, if that has some.
    """
    shared = len(inspect.signature(interface).parameters)
    parameters: dict[str, inspect.Parameter] = {}
    annotations: dict[str, Any] = {}
    for passed_on, base in enumerate(base for base in cls.__mro__ if "__init__" in vars(base)):
        constructor = vars(base)["__init__"]
        own = list(inspect.signature(constructor).parameters.values())[1 + shared :]
        if passed_on and base is interface:
            return None
        with contextlib.suppress(NameError):  # Annotations that exist for a type checker only.
            annotations = get_type_hints(constructor, include_extras=True) | annotations
        parameters |= {p.name: p for p in own if p.kind is not p.VAR_KEYWORD and p.name not in parameters}
        if all(p.kind is not p.VAR_KEYWORD for p in own):
            break
    return parameters, annotations


def options_of(
    cls: type, interface: type, given: Mapping[str, Any], name: str, also: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Every option of a class, checked against its annotation."""
    if (declared := _declared(cls, interface)) is None:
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
