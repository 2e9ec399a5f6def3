"""Recorded episodes: files of ours and of other Dreamers, Minari data sets and transitions. Nothing is unpickled."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_dreamer.io.dreamer_files import Rows, read_rows, streams
from sb3_dreamer.io.files import check_fits, opened, replacing
from sb3_dreamer.io.transitions import buffer_transitions, episode_records, flattened
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.episode import Arrays, Episode
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.spaces.structure import children, lookup
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.utils.extras import require

if TYPE_CHECKING:
    from sb3_dreamer.policies import DreamerPolicy

_MINARI = "minari:"


def write_episode(path: Path, episode: Episode, policy: "DreamerPolicy") -> None:
    """In the environment's own units, under Minari's names."""
    observations, actions = policy.observation_codec, policy.action_codec
    arrays: dict[str, Any] = _named("observations", observations.decode(episode.observation), observations.bare)
    arrays |= _named("actions", actions.decode_leaves(episode.action), children(actions.space) is None)
    is_last = np.arange(len(episode.reward)) == len(episode.reward) - 1
    arrays |= {"rewards": episode.reward, "terminations": is_last & episode.terminated}
    if episode.action_masks is not None:
        arrays["action_masks"] = episode.action_masks[:, actions.mask_order.argsort()]
    if episode.cost is not None:
        arrays["costs"] = episode.cost
    with replacing(path) as file:
        np.savez_compressed(file, **arrays)


def _named(name: str, leaves: Arrays, bare: bool) -> Arrays:
    return {name if bare else f"{name}/{key}": array for key, array in leaves.items()}


def read_episodes(data: Any, policy: "DreamerPolicy") -> Iterator[Episode]:
    """The episodes of anything that `Dreamer.load_episodes` takes."""
    for on_disk, group in groupby(_sources(data), lambda source: isinstance(source, Path)):
        if on_disk:
            for files in streams(list(group)):
                yield from _stream_episodes(files, policy)
        else:
            for source in group:
                yield from _episodes_in_memory(source, policy)


def _episodes_in_memory(source: Any, policy: "DreamerPolicy") -> Iterator[Episode]:
    if isinstance(source, ReplayBuffer):
        with _errors_naming("The ReplayBuffer"):
            for record in buffer_transitions(source):
                yield from _record_episodes(record, policy)
    elif isinstance(source, Mapping):
        with _errors_naming("The dict of arrays"):
            yield from _record_episodes(flattened(source), policy)
    else:
        for episode in source.iterate_episodes():
            with _errors_naming(f"Episode {episode.id} of the Minari data set"):
                parts = _episode_parts(vars(episode), policy.observation_codec, policy.action_codec)
                # Minari's first info is that of the reset.
                costs = (getattr(episode, "infos", None) or {}).get("cost")
                yield _episode(*parts, None if costs is None else costs[-len(episode.rewards) :], policy)


def _record_episodes(arrays: Arrays, policy: "DreamerPolicy") -> Iterator[Episode]:
    observations, actions = policy.observation_codec, policy.action_codec
    for record in episode_records(arrays):
        episode = _episode(*_episode_parts(record, observations, actions), record.get("costs"), policy)
        yield _with_masks(episode, record, actions)


@contextmanager
def _errors_naming(source: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source} cannot be used: {error}") from error


def _minari_data_set(name: str) -> Any:
    """If a data set lacks its spaces, Minari builds its environment, from whatever entry point its files name."""
    minari = require("minari", "offline")
    metadata = minari.storage.get_dataset_path(name) / "data" / "metadata.json"
    if metadata.is_file() and not {"observation_space", "action_space"} <= json.loads(metadata.read_bytes()).keys():
        raise ValueError(
            f"The Minari data set {name} does not record its spaces, so loading it runs code that its files name. If "
            f"you trust it, pass minari.load_dataset({name!r}) in place of its id."
        )
    return minari.load_dataset(name)


def _sources(data: Any) -> Iterator[Any]:
    """The paths of files, and the sources that are in memory."""
    if isinstance(data, str) and data.startswith(_MINARI):
        data = _minari_data_set(data.removeprefix(_MINARI))
    if isinstance(data, list | tuple):
        for part in data:
            yield from _sources(part)
    elif isinstance(data, Mapping | ReplayBuffer) or hasattr(data, "iterate_episodes"):
        yield data
    elif isinstance(data, str | os.PathLike):
        path = Path(data)
        files = sorted(file for file in path.rglob("*.npz") if file.name[0] != ".") if path.is_dir() else [path]
        if not files or not path.exists():
            raise FileNotFoundError(f"There is no .npz file at {path}. For a Minari data set, write 'minari:<its id>'.")
        yield from files
    else:
        raise TypeError(
            "data must be a path, a Minari data set, 'minari:<its id>', an SB3 ReplayBuffer, a dict of arrays or a "
            f"list of those, not {data!r:.80}."
        )


def _stream_episodes(files: list[Path], policy: "DreamerPolicy") -> Iterator[Episode]:
    """The episodes of files that follow one another, so that an episode may go on from one into the next."""
    observations, actions = policy.observation_codec, policy.action_codec
    unfinished: Rows | None = None
    for file in files:
        with _errors_naming(file):
            record = _arrays(file)
            if "rewards" in record or "reward" not in record:
                yield from _record_episodes(record, policy)
                continue
            rows = read_rows(record, file.name, observations.specs, actions)
            parts = (rows if unfinished is None else unfinished.followed_by(rows)).episodes()
            unfinished = None if file == files[-1] else parts.pop()
            # A chunk may begin or end with a single row of an episode, which holds no step.
            for part in (part for part in parts if len(part.reward) > 1):
                yield _episode(part.observation, part.action[:-1], part.reward[1:], part.is_terminal[1:], None, policy)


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


def _episode(
    seen: dict[str, Any], action: np.ndarray, reward: Any, ends: Any, costs: Any, policy: "DreamerPolicy"
) -> Episode:
    observations = policy.observation_codec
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
    if (faulty := ~np.isfinite(reward)).any():
        raise ValueError(f"The reward of step {faulty.argmax()} is {reward[faulty][0]}.")
    if ends[:-1].any():
        raise ValueError(f"It goes on after terminating at step {ends.argmax()} of an episode.")
    cost = None if policy.settings.cost_limit is None else _checked_costs(costs, len(reward))
    return Episode(observation, action, reward, bool(ends[-1]), cost=cost)


def _checked_costs(costs: Any, steps: int) -> np.ndarray:
    if costs is None:
        raise ValueError("The model has a cost_limit, so an episode needs 'costs', or in Minari infos['cost'].")
    cost = np.asarray(costs, np.float32)
    if cost.shape != (steps,) or not np.isfinite(cost).all():
        raise ValueError(f"Its costs must be {steps} finite numbers, one for each action, but are {cost!r:.80}.")
    return cost


def _with_masks(episode: Episode, record: Arrays, actions: ActionCodec) -> Episode:
    if "action_masks" not in record:
        return episode
    masks, shape = record["action_masks"], (len(episode.reward), len(actions.mask_order))
    if masks.shape != shape:
        raise ValueError(f"'action_masks' needs a row for each action, so shape {shape}, but has {masks.shape}.")
    return episode._replace(action_masks=masks.astype(bool)[:, actions.mask_order])


def _episode_parts(
    record: Mapping[str, Any], observations: ObservationCodec, actions: ActionCodec
) -> tuple[dict[str, Any], np.ndarray, Any, Any]:
    seen = {
        key: _entry(record, "observations" if observations.bare else f"observations/{key}")
        for key in observations.specs
    }
    if children(actions.space) is None:
        taken = _entry(record, "actions")
    else:
        taken = {key: _entry(record, f"actions/{key}") for key in actions.leaves}
    if (cut := np.ravel(record.get("truncations", ()))[:-1]).any():
        raise ValueError(f"It goes on after being truncated at step {cut.argmax()}. A file holds one episode.")
    return seen, actions.clipped(actions.encode(taken)[0]), _entry(record, "rewards"), _entry(record, "terminations")
