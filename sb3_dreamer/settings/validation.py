"""Turns plain values into checked ones, following type annotations."""

import dataclasses
import difflib
import math
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from sb3_dreamer.settings.foreign import FOREIGN

# The path to a value in nested dicts.
Keys = tuple[str, ...]


def _path(name: str | Keys) -> Keys:
    return (name,) if isinstance(name, str) else name


def label(name: str | Keys) -> str:
    """A path as Python spells it: policy_kwargs['units']."""
    return "".join(f"[{key!r}]" if depth else str(key) for depth, key in enumerate(_path(name)))


class Fault(NamedTuple):
    keys: Keys
    message: str
    unknown: bool = False
    """Whether the key itself is at fault, and not its value."""


class SettingError(ValueError):
    """An error that knows the path of each key that it is about, so that a config can give their lines."""

    def __init__(self, message: str, keys: str | Keys = ()) -> None:
        super().__init__(message)
        self.faults = [Fault(_path(keys), message)]

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> "SettingError":
        """One error for all, with a line for each."""
        error = cls("\n".join(fault.message for fault in faults))
        error.faults = list(faults)
        return error


class SettingTypeError(SettingError, TypeError):
    """A value of the wrong type."""


@dataclasses.dataclass(frozen=True)
class Range:
    """Marks a number as lying between two bounds, each of which is included unless it is named as open."""

    low: float
    high: float = math.inf
    open: Literal["", "low", "high"] = ""

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.open and value == getattr(self, self.open))

    def __str__(self) -> str:
        low = f"{'above' if self.open == 'low' else 'at least'} {self.low:g}"
        return (
            low if self.high == math.inf else f"{low} and {'below' if self.open == 'high' else 'at most'} {self.high:g}"
        )


Count = Annotated[int, Range(1)]
Several = Annotated[int, Range(2)]
Natural = Annotated[int, Range(0)]
Weight = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, open="low")]
Fraction = Annotated[float, Range(0, 1)]
Decay = Annotated[float, Range(0, 1, open="high")]

# Marks a field that shapes the networks or gives their weights their meaning, and so cannot change on loading.
FIXED = "fixed"


class FrozenDict(dict):
    """A dict that refuses changes, and that JSON and pickle still take."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Settings are frozen. Pass a new value to Dreamer(...) or Dreamer.load(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def suggestion(given: object, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name."""
    known = sorted(known)
    nearest = difflib.get_close_matches(str(given), known, n=1, cutoff=0.5)
    listing = f"Known: {', '.join(known)}." if known else "It takes none."
    return f"Did you mean {nearest[0]!r}? {listing}" if nearest else listing


def unknown_keys(given: Iterable[Any], known: Iterable[str], where: str | Keys) -> list[Fault]:
    """A key of SB3's algorithms gets what to use in its place, and any other the nearest known one."""
    known, inside = list(known), f" in {label(where)}" if where else ""
    return [
        Fault((*_path(where), key), f"Unknown key {key!r}{inside}. {FOREIGN.get(key) or suggestion(key, known)}", True)
        for key in given
        if key not in known
    ]


def check_keys(given: Iterable[Any], known: Iterable[str], where: str | Keys) -> None:
    if faults := unknown_keys(given, known, where):
        raise SettingError.of(faults)


def checked(value: Any, annotation: Any, name: str | Keys) -> Any:
    """`value` as the annotated type, or an error that calls it `name`. Types that are not data pass unchecked."""
    origin, args, keys = get_origin(annotation), get_args(annotation), _path(name)
    if isinstance(value, np.generic):
        value = value.item()
    if origin is Annotated:
        value = checked(value, args[0], keys)
        limit = next((limit for limit in args[1:] if isinstance(limit, Range) and value not in limit), None)
        if limit is not None:
            raise SettingError(f"{label(keys)} must be {limit}, but is {value!r}.", keys)
    elif origin in (Union, types.UnionType):
        options = [arg for arg in args if arg is not type(None)]
        if value is not None and len(options) == 1:
            return checked(value, options[0], keys)
    elif origin is Literal:
        if not any(type(value) is type(option) and value == option for option in args):
            raise SettingError(f"{label(keys)} cannot be {value!r}. {suggestion(value, map(str, args))}", keys)
    elif origin is tuple:
        if not isinstance(value, list | tuple):
            raise SettingTypeError(f"{label(keys)} must be a list, but is {value!r}.", keys)
        return tuple(checked(item, args[0], (*keys, i)) for i, item in enumerate(value))  # type: ignore[arg-type]
    elif origin is Mapping:
        return FrozenDict({k: checked(v, args[1], (*keys, k)) for k, v in as_mapping(value, keys).items()})
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return build(annotation, as_mapping(value, keys), keys)
    elif annotation is bool:
        if not isinstance(value, bool):
            raise SettingTypeError(f"{label(keys)} must be True or False, but is {value!r}.", keys)
    elif annotation in (int, float):
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise SettingTypeError(f"{label(keys)} must be a number, but is {value!r}.", keys)
        if not math.isfinite(value) or (annotation is int and value != annotation(value)):
            kind = "whole" if annotation is int else "finite"
            raise SettingError(f"{label(keys)} must be a {kind} number, but is {value!r}.", keys)
        return annotation(value)
    return value


def as_mapping(value: Any, name: str | Keys) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingTypeError(f"{label(name)} must be a dict, but is {value!r}.", name)
    return value


def build(cls: type, values: Mapping[str, Any], name: str | Keys = ()) -> Any:
    """An instance of a dataclass from a dict of some of its fields. One error names all that are wrong."""
    annotations, keys = get_type_hints(cls, include_extras=True), _path(name or ())
    fields, faults, kind = {}, unknown_keys(values, annotations, keys), SettingError
    for key in (key for key in values if key in annotations):
        try:
            fields[key] = checked(values[key], annotations[key], (*keys, key))
        except SettingError as error:
            faults += error.faults
            kind = SettingTypeError if isinstance(error, TypeError) else kind
    if faults:
        raise kind.of(faults)
    return cls(**fields)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts, with the values of `changes` in place of those of `base`."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result
