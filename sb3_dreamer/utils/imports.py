"""Classes given by a dotted name, as a config file must give them."""

import pkgutil
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

Base = TypeVar("Base")

# The keys of `policy_kwargs` and `replay_buffer_kwargs` whose value may be such a name.
CLASS_KEYS = ("features_extractor_class", "sampler_class")


def named_class(choice: Any, base: type[Base], name: str) -> type[Base]:
    """`choice`, which is a subclass of `base` or "module.Class". Errors call it `name`."""
    found = choice
    if isinstance(choice, str):
        try:
            found = pkgutil.resolve_name(choice)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"{name} is {choice!r}, which cannot be imported: {error}. Write 'module.Class', with the module "
                "installed or on PYTHONPATH."
            ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(f"{name} must be a subclass of {base.__name__} or its dotted name, but is {choice!r}.")
    return found


def refuse_imports(options: Mapping[str, Any]) -> None:
    """Importing a module runs its code, so a file that is not trusted may name only classes that are there already."""
    for key in CLASS_KEYS:
        if isinstance(name := options.get(key), str):
            module, _, attribute = name.replace(":", ".").rpartition(".")
            if attribute not in getattr(sys.modules.get(module), "__dict__", ()):
                raise ValueError(
                    f"The file's {key} is {name!r}, and importing a module can run any code. Import {module!r} before "
                    "loading, or pass allow_pickle=True if you trust the file."
                )
