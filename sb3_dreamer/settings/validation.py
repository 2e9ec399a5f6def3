"""Turns plain values into checked ones, following type annotations."""

import dataclasses
import difflib
import math
import types
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np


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


def check_keys(given: Iterable[Any], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in given:
        if key not in known:
            raise ValueError(f"Unknown key {key!r} in {where}. {suggestion(key, known)}")


def checked(value: Any, annotation: Any, name: str) -> Any:
    """`value` as the annotated type, or an error that calls it `name`. Types that are not data pass unchecked."""
    origin, args = get_origin(annotation), get_args(annotation)
    if isinstance(value, np.generic):
        value = value.item()
    if origin is Annotated:
        value = checked(value, args[0], name)
        for limit in args[1:]:
            if isinstance(limit, Range) and value not in limit:
                raise ValueError(f"{name} must be {limit}, but is {value!r}.")
    elif origin in (Union, types.UnionType):
        options = [arg for arg in args if arg is not type(None)]
        if value is not None and len(options) == 1:
            return checked(value, options[0], name)
    elif origin is Literal:
        if not any(type(value) is type(option) and value == option for option in args):
            raise ValueError(f"{name} cannot be {value!r}. {suggestion(value, map(str, args))}")
    elif origin is tuple:
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be a list, but is {value!r}.")
        return tuple(checked(item, args[0], f"{name}[{i}]") for i, item in enumerate(value))
    elif origin is Mapping:
        return FrozenDict({k: checked(v, args[1], f"{name}[{k!r}]") for k, v in as_mapping(value, name).items()})
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return build(annotation, as_mapping(value, name), name)
    elif annotation is bool:
        if not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, but is {value!r}.")
    elif annotation in (int, float):
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise TypeError(f"{name} must be a number, but is {value!r}.")
        if not math.isfinite(value) or (annotation is int and value != annotation(value)):
            raise ValueError(f"{name} must be a {'whole' if annotation is int else 'finite'} number, but is {value!r}.")
        return annotation(value)
    return value


def as_mapping(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict, but is {value!r}.")
    return value


def build(cls: type, values: Mapping[str, Any], name: str = "") -> Any:
    """An instance of a dataclass from a dict of some of its fields, each checked."""
    annotations = get_type_hints(cls, include_extras=True)
    check_keys(values, annotations, name or "the arguments")
    return cls(**{k: checked(v, annotations[k], f"{name}[{k!r}]" if name else k) for k, v in values.items()})


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts, with the values of `changes` in place of those of `base`."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result
