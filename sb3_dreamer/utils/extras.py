"""Packages that only some uses need."""

import importlib
from types import ModuleType


def require(module: str, extra: str | None = None, advice: str = "") -> ModuleType:
    """Imports the module, or says how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        advice = advice or f'Install sb3-dreamer with its extra {extra!r}: in a clone, `pip install ".[{extra}]"`.'
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. {advice}", name=error.name
        ) from error
