"""Classes given by a dotted name, as a config file must give them."""

import pkgutil
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

Base = TypeVar("Base")

# The keys of `policy_kwargs` and `replay_buffer_kwargs` whose value may be such a name.
CLASS_KEYS = ("features_extractor_class", "sampler_class")
# A file that is not trusted may refer to subclasses of these. Building one does only what its author meant.
_TRUSTED_BASES = {
    "stable_baselines3.common.torch_layers.BaseFeaturesExtractor",
    "stable_baselines3.her.her_replay_buffer.HerReplayBuffer",
    "sb3_dreamer.replay.samplers.Sampler",
}


def named_class(choice: Any, base: type[Base], name: str) -> type[Base]:
    """`choice`, which is a subclass of `base` or "module.Class". Errors call it `name`."""
    found = choice
    if isinstance(choice, str):
        try:
            found = _imported(choice) or pkgutil.resolve_name(choice)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"{name} is {choice!r}, which cannot be imported: {error}. Write 'module.Class', with the module "
                "installed or on PYTHONPATH."
            ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(f"{name} must be a subclass of {base.__name__} or its dotted name, but is {choice!r}.")
    return found


def import_classes(options: Mapping[str, Any]) -> None:
    """Imports what the user's own `policy_kwargs` or `replay_buffer_kwargs` name, so that a file may name it too."""
    for key in CLASS_KEYS:
        if isinstance(options.get(key), str):
            named_class(options[key], object, key)


def _imported(name: str) -> Any:
    module, _, attribute = name.replace(":", ".").rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def trusted_class(name: str) -> type | None:
    """The extractor, sampler, HER or torch activation of this dotted name, if it is imported already. No code runs."""
    if not isinstance(found := _imported(name), type):
        return None
    bases = {f"{base.__module__}.{base.__name__}" for base in found.__mro__}
    return found if bases & _TRUSTED_BASES or found.__module__ == "torch.nn.modules.activation" else None


def refuse_imports(options: Mapping[str, Any]) -> None:
    """Importing a module runs its code, so a file that is not trusted may name only classes that are there already."""
    for key in CLASS_KEYS:
        if isinstance(name := options.get(key), str) and trusted_class(name) is None:
            raise ValueError(
                f"The file's {key} is {name!r}, and importing a module can run any code. Import it before loading, "
                "or pass allow_pickle=True (to a command, --allow-pickle) if you trust the file."
            )
