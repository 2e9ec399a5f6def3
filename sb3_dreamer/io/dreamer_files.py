"""The `.npz` files of other Dreamers, in which every array has one row for each observation.

DreamerV1, V2 and their ports write a file for each episode, and a row holds the action that led to its observation. The
official DreamerV3 cuts each environment's stream into chunks, and a row holds the action that followed.

Axes of length one may differ from the model's. A file that leaves unclear which row an action belongs to is refused.
Chunks may have the layout of 2023 or today's. An episode whose beginning is missing starts where the data do.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.episode import Arrays
from sb3_dreamer.world.specs import ObservationSpec

_CHUNK_NAME = re.compile(r"\d{8}T\w+-(?P<id>\w+)-(?P<successor>\w+)-(?P<rows>\d+)\.npz")
# Only the official DreamerV3 and Director write these.
_OFFICIAL_KEYS = ("stepid", "reset")


class Rows(NamedTuple):
    """Consecutive rows of one environment."""

    observation: Arrays
    action: np.ndarray
    """Encoded, and taken after the row's observation. It means nothing in an episode's last row."""
    reward: np.ndarray
    is_first: np.ndarray
    is_terminal: np.ndarray

    def part(self, start: int, stop: int) -> "Rows":
        observation = {key: x[start:stop] for key, x in self.observation.items()}
        return Rows._make((observation, *(x[start:stop] for x in self[1:])))

    def followed_by(self, more: "Rows") -> "Rows":
        observation = {key: np.concatenate([x, more.observation[key]]) for key, x in self.observation.items()}
        return Rows._make((observation, *map(np.concatenate, zip(self[1:], more[1:], strict=True))))

    def episodes(self) -> list["Rows"]:
        """The first may have begun before these rows, and the last may go on after them."""
        starts = [0, *np.flatnonzero(self.is_first[1:]) + 1, len(self.reward)]
        return [self.part(start, stop) for start, stop in pairwise(starts)]


def streams(files: list[Path]) -> Iterator[list[Path]]:
    """Each file by itself, but chunks in the order in which their names say that they follow one another."""
    names = {file: name for file in files if (name := _CHUNK_NAME.fullmatch(file.name))}
    # A chunk that was saved while it filled is there several times. Its longest form wins.
    by_length = sorted(names, key=lambda file: (int(names[file]["rows"]), names[file]["successor"]))
    chunks = {names[file]["id"]: file for file in by_length}
    following = {names[file]["successor"] for file in chunks.values()}
    for file in files:
        if file not in names:
            yield [file]
        elif chunks.get(names[file]["id"]) == file and names[file]["id"] not in following:
            stream = [chunks.pop(names[file]["id"])]
            while (successor := names[stream[-1]]["successor"]) in chunks:
                stream.append(chunks.pop(successor))
            yield stream
    if chunks:
        raise ValueError(f"{min(chunks.values())} cannot be used: by their names, the chunks follow it in a circle.")


def read_rows(
    record: Mapping[str, Any], file_name: str, specs: Mapping[str, ObservationSpec], actions: ActionCodec
) -> Rows:
    """The rows of one file, with the observations of `specs`."""
    name = _CHUNK_NAME.fullmatch(file_name)
    if name is None and {"id", "reset"} <= record.keys():
        raise ValueError("It is a DreamerV3 chunk whose unused rows only its name tells. Give it its own name back.")
    total = len(np.atleast_1d(record["reward"]))
    count = total if name is None else int(name["rows"])
    if not 0 < count <= total:
        raise ValueError(f"It should have {count or 'some'} rows, but has {total}.")

    def column(key: str, scalar: bool = False) -> np.ndarray:
        if key not in record:
            raise ValueError(f"It lacks {key!r}. It has {', '.join(record)}.")
        if np.shape(record[key])[:1] != (total,) or (scalar and record[key].size != total):
            raise ValueError(
                f"{key!r} has shape {record[key].shape}, but should have one entry for each of {total} rows."
            )
        return record[key][:count].reshape(count) if scalar else record[key][:count]

    def flag(key: str) -> np.ndarray:
        return column(key, scalar=True) != 0 if key in record else np.zeros(count, bool)

    observation = {
        key: _shaped(column(stored), specs[key].shape) for key, stored in _stored_keys(specs, record).items()
    }
    is_first = flag("is_first") | np.append(False, flag("is_last")[:-1])
    is_terminal = flag("is_terminal") if "is_terminal" in record else column("discount", scalar=True) == 0
    official = name is not None or any(key in record for key in _OFFICIAL_KEYS)
    action = _encoded(column("action").reshape(count, -1), official, actions)
    # The official agent stores its samples as drawn, and so did dreamerv3-torch, which writes "logprob", until 2024.
    # They are clipped on their way to the simulator.
    if official or "logprob" in record:
        action = action.clip(-1, 1)
    # DreamerV1 has no such flags, and DreamerV3 always has.
    if not official and (not {"is_first", "is_last"} & record.keys() or _actions_lead(action, is_first)):
        action = np.roll(action, -1, 0)
    _check_actions(action[:-1][~is_first[1:]], actions)
    return Rows(observation, action, column("reward", scalar=True), is_first, is_terminal)


def _stored_keys(specs: Mapping[str, ObservationSpec], record: Mapping[str, Any]) -> dict[str, str]:
    """The file's name for each of the model's keys. The official agent renames "reward", and since 2024 "a/b"."""
    stored = {key: key if key in record else key.replace("/", "_") for key in specs}
    if "reward" in specs and "obs_reward" in record:
        stored["reward"] = "obs_reward"
    missing = [key for key in specs if stored[key] not in record]
    if len(missing) == 1 and len(specs[missing[0]].shape) >= 2 and "image" in record and "image" not in specs:
        return stored | {missing[0]: "image"}
    return stored | {key: key for key in missing}


def _shaped(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Adds or removes axes of length one. Some writers store a scalar as an array of one number."""
    fits = [side for side in rows.shape[1:] if side != 1] == [side for side in shape if side != 1]
    return rows.reshape(len(rows), *shape) if fits else rows


def _encoded(action: np.ndarray, official: bool, codec: ActionCodec) -> np.ndarray:
    if official and isinstance(codec.space, spaces.Discrete) and action.shape[1] == 1:
        action = action == np.arange(codec.space.n)
    if not isinstance(codec.space, spaces.Box | spaces.Discrete) or action.shape[1] != codec.spec.size:
        raise ValueError(f"Each action has shape {action.shape[1:]}, which does not fit {codec.space}.")
    return action.astype(np.float32)


def _actions_lead(action: np.ndarray, is_first: np.ndarray) -> bool:
    """Whether a row's action led to its observation. That leaves an episode's first row without one."""
    blank = ~np.nan_to_num(action).any(1)
    if blank[0] and blank[is_first].all():
        return True
    if blank[-1] and blank[:-1][is_first[1:]].all():
        return False
    raise ValueError(
        "It does not tell whether a row's action led to its observation, as in DreamerV1 and V2, or followed it, as in "
        "DreamerV3: 'action' is zero neither in each episode's first row nor in its last."
    )


def _check_actions(taken: np.ndarray, codec: ActionCodec) -> None:
    if not np.abs(taken).max(initial=0) <= 1.001 or (codec.spec.groups and (taken.sum(1).round(2) != 1).any()):
        raise ValueError(
            "Under the key 'action', as other Dreamers write it, actions must be between -1 and 1, or one-hot. For "
            "the environment's own units, use the keys 'observations', 'actions', 'rewards' and 'terminations'."
        )
