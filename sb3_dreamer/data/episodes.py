"""Recorded episodes: `.npz` files of ours, those of DreamerV1 and V2, and Minari data sets. Nothing is unpickled."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.replay.buffer import Arrays, Episode
from sb3_dreamer.saving.files import check_fits, opened, replacing
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.spaces.structure import children, lookup
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.utils.extras import require

_MINARI = "minari:"


def write_episode(path: Path, episode: Episode, policy: DreamerPolicy) -> None:
    """In the environment's own units, under Minari's names."""
    observations, actions = policy.observation_codec, policy.action_codec
    arrays = _named("observations", observations.decode(episode.observation), observations.bare)
    arrays |= _named("actions", actions.decode_leaves(episode.action), children(actions.space) is None)
    is_last = np.arange(len(episode.reward)) == len(episode.reward) - 1
    arrays |= {"rewards": episode.reward, "terminations": is_last & episode.terminated}
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _named(name: str, leaves: Arrays, bare: bool) -> Arrays:
    return {name if bare else f"{name}/{key}": array for key, array in leaves.items()}


def read_episodes(data: Any, policy: DreamerPolicy) -> Iterator[Episode]:
    """The episodes of a file, a folder, a Minari data set or "minari:<its id>", or of a list of those."""
    for name, read in _sources(data):
        try:
            yield _episode(read(), policy.observation_codec, policy.action_codec)
        except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{name} cannot be used: {error}") from error


def _sources(data: Any) -> Iterator[tuple[str, Callable[[], Mapping[str, Any]]]]:
    if isinstance(data, str) and data.startswith(_MINARI):
        data = require("minari", "offline").load_dataset(data.removeprefix(_MINARI))
    if isinstance(data, list | tuple):
        for part in data:
            yield from _sources(part)
    elif hasattr(data, "iterate_episodes"):
        for episode in data.iterate_episodes():
            yield f"Episode {episode.id} of the Minari data set", vars(episode).copy
    elif isinstance(data, str | os.PathLike):
        path = Path(data)
        files = sorted(file for file in path.rglob("*.npz") if file.name[0] != ".") if path.is_dir() else [path]
        if not files or not path.exists():
            raise FileNotFoundError(f"There is no .npz file at {path}. For a Minari data set, write 'minari:<its id>'.")
        for file in files:
            yield str(file), lambda file=file: _arrays(file)  # type: ignore[misc]
    else:
        raise TypeError(
            f"data must be a path, a Minari data set, 'minari:<its id>' or a list of those, not {data!r:.80}."
        )


def _arrays(path: Path) -> Arrays:
    if not zipfile.is_zipfile(path):
        raise ValueError("It is not an .npz file, or it is cut short.")
    with opened(path) as archive:
        check_fits(sum(member.file_size for member in archive.infolist()), "It")
    arrays = {}
    with np.load(path, allow_pickle=False) as file:
        for key in file.files:
            try:
                arrays[key] = file[key]
            except ValueError as error:
                fault = (
                    "holds Python objects, which are never unpickled"
                    if "pickle" in str(error)
                    else f"is damaged ({error})"
                )
                raise ValueError(f"{key!r} {fault}.") from None
    return arrays


def _entry(record: Mapping[str, Any], key: str) -> Any:
    try:
        return lookup(record, key)
    except KeyError:
        raise ValueError(f"It lacks {key!r}. It has {', '.join(record)}.") from None


def _episode(record: Mapping[str, Any], observations: ObservationCodec, actions: ActionCodec) -> Episode:
    from_dreamer = "reward" in record and "rewards" not in record
    seen, action, reward, ends = (_dreamer if from_dreamer else _ours)(record, observations, actions)
    for key, leaf in observations.leaves.items():
        if isinstance(leaf, Tokens) and key in seen and np.asarray(seen[key]).dtype.kind not in "iu":
            seen[key] = np.array([leaf.encode(str(text)) for text in seen[key]])
    observation, batched = observations.encode(next(iter(seen.values())) if observations.bare else seen)
    reward, ends = np.asarray(reward, np.float32), np.asarray(ends, bool)
    count = len(next(iter(observation.values()))) if batched else 1
    if count < 2 or not (reward.shape == ends.shape == action.shape[:1] == (count - 1,)):
        raise ValueError(
            f"T steps need T + 1 observations, and T actions, rewards and terminations, but there are {count} "
            f"observations, {len(action)} actions, {reward.shape} rewards and {ends.shape} terminations."
        )
    for step in np.flatnonzero(~np.isfinite(reward)):
        raise ValueError(f"The reward of step {step} is {reward[step]}.")
    for step in np.flatnonzero(ends[:-1]):
        raise ValueError(f"It goes on after terminating at step {step}. A file holds one episode.")
    return Episode(observation, action, reward, bool(ends[-1]))


def _ours(record: Mapping[str, Any], observations: ObservationCodec, actions: ActionCodec) -> tuple[Any, ...]:
    seen = {key: _entry(record, "observations" + f"/{key}" * (not observations.bare)) for key in observations.specs}
    if children(actions.space) is None:
        taken = _entry(record, "actions")
    else:
        taken = {key: _entry(record, f"actions/{key}") for key in actions.leaves}
    # The environment would have cut an action that lies beyond its bounds.
    return seen, actions.encode(taken)[0].clip(-1, 1), _entry(record, "rewards"), _entry(record, "terminations")


def _dreamer(record: Mapping[str, Any], observations: ObservationCodec, actions: ActionCodec) -> tuple[Any, ...]:
    """Their row t holds the action that led to observation t, between -1 and 1 or one-hot, and its reward."""
    missing = [key for key in observations.specs if key not in record]
    renamed = dict.fromkeys(missing, "image") if len(missing) == 1 and "image" not in observations.specs else {}
    seen = {key: _entry(record, renamed.get(key, key)) for key in observations.specs}
    action = np.atleast_1d(np.asarray(_entry(record, "action"), np.float32))[1:]
    if not isinstance(actions.space, spaces.Box | spaces.Discrete) or action.size != len(action) * actions.spec.size:
        raise ValueError(f"Each action has shape {action.shape[1:]}, which does not fit {actions.space}.")
    action = action.reshape(len(action), actions.spec.size)
    if not np.abs(action).max(initial=0) <= 1.001 or (actions.spec.groups and (action.sum(1).round(2) != 1).any()):
        raise ValueError(
            "Under the key 'action', as DreamerV1 and V2 write it, actions must be between -1 and 1, or one-hot. For "
            "the environment's own units, use the keys 'observations', 'actions', 'rewards' and 'terminations'."
        )
    ends = record["is_terminal"] if "is_terminal" in record else np.equal(_entry(record, "discount"), 0)
    return seen, action, np.atleast_1d(record["reward"])[1:], np.atleast_1d(ends)[1:]
