"""Gymnasium's registry: filling it with a suite's ids, and carrying it into worker processes."""

import importlib
import warnings
from collections.abc import Mapping

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from sb3_dreamer.envs import dm_control, minigrid


def register_suite(env_id: str) -> None:
    if env_id.startswith(dm_control.PREFIX):
        dm_control.require_task(env_id)
    elif env_id.startswith(minigrid.PREFIXES):
        importlib.import_module("minigrid")


def specs_for_workers(source: object) -> dict[str, EnvSpec]:
    """The specs that a worker may need to make an id, or to call a function, and may not register by itself.

    The entry points of other modules are left out, since unpickling would import them all. So are dm-control's, which
    must be imported after an OpenGL backend is chosen.
    """
    return {
        name: spec
        for name, spec in gym.registry.items()
        if isinstance(spec.entry_point, str)
        or getattr(spec.entry_point, "__module__", None) == "__main__"
        or (name == source and not name.startswith(dm_control.PREFIX))
    }


def adopt_specs(specs: Mapping[str, EnvSpec]) -> None:
    """Registers the parent's specs in a worker."""
    # The package of an entry point registers its ids again when it is imported.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    gym.registry.update(specs)
