"""Python values as JSON. What JSON lacks is a dict with a ":type:", and only what is not data is pickled."""

import base64
import io
import math
import os
import pickle
from collections import deque
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.her import GoalSelectionStrategy

from sb3_dreamer.io.files import check_fits
from sb3_dreamer.io.migrate import module_of
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.utils.imports import trusted_class

_TYPE = ":type:"
# The entries in which a class that is imported already stands in for its pickle. Elsewhere it might be called.
_ENTRIES_WITH_CLASSES = (
    *("policy_kwargs", "exploration_kwargs", "representation_kwargs"),
    *("replay_buffer_class", "replay_buffer_kwargs"),
)


def to_data(value: Any, may_pickle: bool = True) -> Any:
    """Raises `TypeError` for what is not data, unless it `may_pickle`."""

    def inner(item: Any) -> Any:
        return to_data(item, may_pickle)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) is list:
        return [inner(item) for item in value]
    if isinstance(value, dict) and _TYPE not in value and all(isinstance(key, str) for key in value):
        return {key: inner(item) for key, item in value.items()}
    if (form := _form(value)) is not None:
        return {_TYPE: form[0], "arguments": inner(form[1])}
    if not may_pickle:
        raise TypeError(f"{value!r} is not data")
    return {
        _TYPE: "pickle",
        "name": getattr(value, "__qualname__", type(value).__qualname__),
        "module": value.__module__ if isinstance(value, type) else None,
        "bytes": _text(cloudpickle.dumps(value)),
    }


def is_data(value: Any) -> bool:
    try:
        to_data(value, may_pickle=False)
    except TypeError:
        return False
    return True


def from_data(data: Any, name: str, allow_pickle: bool) -> Any:
    if isinstance(data, list):
        return [from_data(item, name, allow_pickle) for item in data]
    if not isinstance(data, dict):
        return data
    if _TYPE not in data:
        return {key: from_data(item, name, allow_pickle) for key, item in data.items()}
    if data[_TYPE] != "pickle":
        return _BUILDERS[data[_TYPE]](*from_data(data["arguments"], name, allow_pickle))
    if not allow_pickle:
        module = module_of(data.get("module") or "", data["name"])
        if name in _ENTRIES_WITH_CLASSES and (found := trusted_class(f"{module}.{data['name']}")) is not None:
            return found
        raise ValueError(
            f"The file's {name!r} holds {data['name']}, which is pickled, and loading a pickle can run any code. Pass "
            f"allow_pickle=True if you trust the file, or supply it yourself with custom_objects={{{name!r}: ...}}."
        )
    return _Unpickler(io.BytesIO(base64.b64decode(data["bytes"]))).load()


class _Unpickler(pickle.Unpickler):
    """Finds what has moved since the file was written."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module_of(module, name), name)
        # This is how cloudpickle refers to a whole module.
        return (lambda old: found(module_of(old))) if found is cloudpickle.cloudpickle.subimport else found


def is_plain_dict(data: Any) -> bool:
    return isinstance(data, dict) and _TYPE not in data


def has_pickle(data: Any) -> bool:
    if isinstance(data, dict):
        return data.get(_TYPE) == "pickle" or any(map(has_pickle, data.values()))
    return isinstance(data, list) and any(map(has_pickle, data))


def _text(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _form(value: Any) -> tuple[str, list[Any]] | None:
    """The name of a builder, and the arguments from which it rebuilds the value."""
    match value:
        case np.ndarray() if value.dtype.kind in "fiub":
            constant = value.size > 1 and (value == value.flat[0]).all()
            return "array", [
                value.dtype.str,
                list(value.shape),
                _text((value.flat[:1] if constant else value).tobytes()),
            ]
        case torch.Tensor() if value.dtype != torch.bfloat16:
            return "tensor", [value.detach().cpu().numpy()]
        case tuple():
            return "tuple", [list(value)]
        case deque():
            return "deque", [list(value), value.maxlen]
        case dict():
            return "dict", [[list(pair) for pair in value.items()]]
        case GoalSelectionStrategy():
            return "str", [value.name.lower()]
        case os.PathLike():
            return "str", [os.fspath(value)]
        case Tokens():
            return "Tokens", [value.shape[0], value.alphabet]
        case spaces.Box():
            return "Box", [value.low, value.high]
        case spaces.Discrete():
            return "Discrete", [value.n, value.start, np.dtype(value.dtype).name]
        case spaces.MultiDiscrete():
            return "MultiDiscrete", [value.nvec, value.start]
        case spaces.MultiBinary():
            return "MultiBinary", [value.n]
        case spaces.Dict():
            return "Dict", [list(value.spaces.items())]
        case spaces.Tuple():
            return "Tuple", [list(value.spaces)]
    return None


def _array(dtype: str, shape: list[int], text: str) -> np.ndarray:
    check_fits(math.prod(shape) * np.dtype(dtype).itemsize, "An array in the file")
    values = np.frombuffer(base64.b64decode(text), dtype)
    return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape).copy()


_BUILDERS: dict[str, Any] = {
    "array": _array,
    "tensor": torch.from_numpy,
    "tuple": tuple,
    "deque": deque,
    "dict": dict,
    "str": str,
    "Tokens": Tokens,
    "Box": lambda low, high: spaces.Box(low, high, low.shape, low.dtype),
    "Discrete": lambda n, start, dtype: spaces.Discrete(n, start=start, dtype=dtype),
    "MultiDiscrete": lambda nvec, start: spaces.MultiDiscrete(nvec, nvec.dtype, start=start),
    "MultiBinary": spaces.MultiBinary,
    "Dict": spaces.Dict,
    "Tuple": spaces.Tuple,
}
