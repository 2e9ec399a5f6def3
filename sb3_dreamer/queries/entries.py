"""The entries of vectors, by name."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np

from sb3_dreamer.config.validation import check_keys
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries.open_loop import Accuracy
from sb3_dreamer.spaces.structure import children

Names = Mapping[str, Sequence[str]]


def action_keys(policy: DreamerPolicy) -> list[str]:
    """What each leaf of the action space is called beside the observation's keys."""
    is_plain = children(policy.action_space) is None and "action" not in policy.observation_codec.specs
    return [key if is_plain else f"action/{key}" for key in policy.action_codec.leaves]


def entry_names(policy: DreamerPolicy, given: Names) -> dict[str, list[str]]:
    """For each key that is no image, the given names of its flat entries, or else names such as "key[0]"."""
    sizes = {key: spec.size for key, spec in policy.observation_codec.specs.items() if spec.kind != "image"}
    sizes |= zip(action_keys(policy), policy.action_codec.sizes, strict=True)
    check_keys(given, sizes, "names")
    for key, names in given.items():
        if len(names) != sizes[key]:
            raise ValueError(f"names[{key!r}] has {len(names)} names, but {key!r} has {sizes[key]} entries.")
    return {key: list(given.get(key) or _numbered(key, size)) for key, size in sizes.items()}


def _numbered(key: str, size: int) -> list[str]:
    return [key] if size == 1 else [f"{key}[{i}]" for i in range(size)]


def entries_table(
    by_entry: Mapping[str, Mapping[int, np.ndarray]], names: Names, units: Mapping[str, np.ndarray], steps: int
) -> str:
    """As CSV, the (3, entries) `Accuracy` of each key and horizon. `units` are what 1 stands for in normalised keys."""
    writer = csv.writer(file := io.StringIO())
    writer.writerow(["steps", "key", "index", "name", "horizon", *Accuracy._fields])
    for key, by_horizon in by_entry.items():
        for horizon, (error, baseline, coverage) in by_horizon.items():
            unit = np.ravel(units.get(key, 1))
            for index, (name, *figures) in enumerate(
                zip(names[key], error * unit, baseline * unit, coverage, strict=True)
            ):
                writer.writerow([steps, key, index, name, horizon, *(f"{x:.6g}" for x in figures)])
    return file.getvalue()
