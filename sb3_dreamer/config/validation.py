"""The types of settings, and pydantic's errors in words that name the key and what to do."""

import dataclasses
import difflib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticKnownError

from sb3_dreamer.config.foreign import FOREIGN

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


def _python_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _number(value: Any) -> Any:
    """Pydantic would take True and "1" for numbers, and in its strict mode would not take 1e6 for an int."""
    value = _python_scalar(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise PydanticKnownError("float_type")
    return value


NUMBER = BeforeValidator(_number)
FiniteFloat = Annotated[float, Field(allow_inf_nan=False), NUMBER]
NonNegativeInt = Annotated[int, Field(ge=0), NUMBER]
PositiveInt = Annotated[int, Field(ge=1), NUMBER]
IntAboveOne = Annotated[int, Field(ge=2), NUMBER]
NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False), NUMBER]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False), NUMBER]
Fraction = Annotated[float, Field(ge=0, le=1), NUMBER]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1), NUMBER]

# Marks a field that shapes the networks or gives their weights their meaning, and so cannot change on loading.
FIXED = "fixed"


class FrozenDict(dict):
    """A dict that refuses changes, and that JSON and pickle still take."""

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Settings are frozen. Pass a new value to Dreamer(...) or Dreamer.load(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


Options = Annotated[Mapping[str, Annotated[Any, BeforeValidator(_python_scalar)]], AfterValidator(FrozenDict)]


class Group:
    """The base of the frozen dataclasses that hold settings. `checked` builds one from a dict."""

    __pydantic_config__ = ConfigDict(extra="forbid")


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


def checked(value: Any, annotation: Any, name: str | Keys = ()) -> Any:
    """`value` as the annotated type, or one error that names everything in it that is wrong."""
    try:
        return _adapter(annotation).validate_python(_python_scalar(value), strict=annotation in (bool, bool | None))
    except ValidationError as invalid:
        errors = invalid.errors()
    kind = SettingTypeError if any(error["type"].endswith("_type") for error in errors) else SettingError
    raise kind.of([fault for error in errors for fault in _faults(error, annotation, _path(name))])


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter:
    return TypeAdapter(annotation)


_EXPECTED = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:g}",
    "finite_number": "a finite number",
    "int_from_float": "a whole number",
    "tuple_type": "a list",
    **dict.fromkeys(("int_type", "int_parsing", "float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "True or False"),
    **dict.fromkeys(("dataclass_type", "dict_type", "mapping_type"), "a dict"),
}


def _faults(error: ErrorDetails, annotation: Any, root: Keys) -> list[Fault]:
    keys: Any = (*root, *error["loc"])
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if kind in ("unexpected_keyword_argument", "invalid_key"):
        for key in error["loc"][:-1]:
            annotation = annotation.__annotations__[key]
        return unknown_keys(keys[-1:], (field.name for field in dataclasses.fields(annotation)), keys[:-1])
    if kind == "value_error":  # From a check of our own, whose message is complete.
        cause = context["error"]
        return cause.faults if isinstance(cause, SettingError) else [Fault(keys, str(cause))]
    if kind == "literal_error":
        known = [option.strip("'") for option in context["expected"].replace(" or ", ", ").split(", ")]
        return [Fault(keys, f"{label(keys)} cannot be {value!r}. {suggestion(value, known)}")]
    if kind in _EXPECTED:
        return [Fault(keys, f"{label(keys)} must be {_EXPECTED[kind].format(**context)}, but is {value!r}.")]
    return [Fault(keys, f"{label(keys)} cannot be {value!r}. {error['msg']}.")]


def as_mapping(value: Any, name: str | Keys) -> Mapping[str, Any]:
    return checked(value, Mapping, name)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts, with the values of `changes` in place of those of `base`."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result
