"""A replay that stores steps and gives back windows of consecutive rows."""

import functools
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_dreamer.config import ScheduleSettings
from sb3_dreamer.config.validation import as_mapping, checked
from sb3_dreamer.replay.outliers import RewardRange
from sb3_dreamer.replay.packing import Bits, Indices
from sb3_dreamer.replay.samplers import Sampler
from sb3_dreamer.replay.store import Column, Store
from sb3_dreamer.spaces.episode import Arrays, Episode
from sb3_dreamer.utils.imports import named_class
from sb3_dreamer.world.specs import ActionSpec

MASKS_COLUMN = "action_masks"
# With a `cost_limit`: the cost of arriving at a row, and the cost and the steps of its episode so far.
COST_COLUMNS = {"cost": np.float32, "episode_cost": np.float64, "episode_steps": np.int32}
# A column that no file holds: whether `refresh` has written a row since a checkpoint cleared that.
REFRESHED_COLUMN = "refreshed"
_MAX_FRUITLESS_DRAWS = 1000


class Steps(NamedTuple):
    """One step of every environment, as (n_envs, ...)."""

    observation: Arrays
    episode_start: np.ndarray
    state: Arrays
    """The recurrent state after `observation`, packed."""
    action: np.ndarray
    next_observation: Arrays
    """At an episode's end, its final observation."""
    reward: np.ndarray
    done: np.ndarray
    terminal: np.ndarray
    """Done, and not by a time limit."""
    envs: np.ndarray | None = None
    """The numbers of the environments that these are from, if not of all."""
    action_masks: np.ndarray | None = None
    """The legal actions at `observation`, if the model learns them."""
    infos: list[dict[str, Any]] | None = None
    cost: np.ndarray | None = None

    def of(self, envs: np.ndarray) -> "Steps":
        def chosen(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: x[envs] for key, x in part.items()}
            if isinstance(part, list):
                return [part[env] for env in envs]
            return None if part is None else part[envs]

        return Steps._make(map(chosen, self._replace(envs=None)))._replace(envs=envs)


class Windows(NamedTuple):
    """Sampled rows, as (T, B, ...). Row t describes arriving at observation t."""

    observation: Arrays
    previous_action: np.ndarray
    reward: np.ndarray
    is_first: np.ndarray
    is_last: np.ndarray
    is_terminal: np.ndarray
    start: Arrays
    """(B, ...): the state stored with the row before the window."""
    rows: np.ndarray
    """The rows' numbers, for `refresh`."""
    action_masks: np.ndarray | None = None
    """The legal actions at each observation, if they are stored. A row that allows none is not known."""
    fresh: np.ndarray | None = None
    """(B,): whether each window is new, and here for its first update."""
    cost: np.ndarray | None = None


class SequenceReplayBuffer:
    """Stores each observation once, and samples windows that may cross the ends of episodes.

    A row holds an observation, the reward and flags of arriving at it, the action then taken, and the recurrent state.
    An episode of n steps has n + 1 rows. Rows are numbered as they arrive, from all environments, and each names the
    previous row of its own environment. The oldest rows leave first.

    :param buffer_size: The most rows to keep.
    :param observation: The shape and type of each observation key.
    :param action_size: The length of an encoded action.
    :param state: The shape and type of each part of the recurrent state. Without `stored_states`, none is kept.
    :param n_envs: The number of environments that add steps.
    :param batch_length: The rows in a window.
    :param schedule: How windows are chosen.
    :param folder: If given, the rows lie in nameless files on that folder's disk, and not in RAM.
    :param compress: Whether frames, which are observations of bytes with at least two axes, are compressed losslessly.
    :param sampler_class: A subclass of `Sampler`, or its dotted name, to choose windows. None is uniform.
    :param sampler_kwargs: Its arguments.
    """

    def __init__(
        self,
        buffer_size: int,
        observation: Mapping[str, Column],
        action_size: int,
        state: Mapping[str, Column],
        n_envs: int,
        batch_length: int,
        schedule: ScheduleSettings,
        folder: str | os.PathLike | None = None,
        compress: bool = False,
        sampler_class: type[Sampler] | str | None = None,
        sampler_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if buffer_size < n_envs * (batch_length + 1):
            raise ValueError(
                f"batch_length={batch_length} needs {batch_length + 1} stored steps per environment, but "
                f"buffer_size={buffer_size} with {n_envs} environments holds {buffer_size // n_envs}. "
                "Raise buffer_size or lower batch_length."
            )
        self.buffer_size, self.n_envs, self.batch_length, self.schedule = buffer_size, n_envs, batch_length, schedule
        state = state if schedule.stored_states else {}
        self._observation_keys, self._state_keys = list(observation), list(state)
        self.columns = {
            **{f"observation/{key}": column for key, column in observation.items()},
            **{f"state/{key}": column for key, column in state.items()},
            **{flag: Column((), np.dtype(bool)) for flag in ("is_first", "is_last", "is_terminal")},
            "action": Column((action_size,), np.dtype(np.float32)),
            "reward": Column((), np.dtype(np.float32)),
            "previous": Column((), np.dtype(np.int64)),
        }
        self.packings: dict[str, Indices | Bits] = {}
        if not isinstance(folder, str | os.PathLike | None):
            raise TypeError(f"replay_buffer_kwargs['folder'] must be a path, but is {folder!r}.")
        self.folder = None if folder is None else Path(folder).expanduser()
        self.compress = checked(compress, bool, "replay_buffer_kwargs['compress']")
        frames = (key for key, column in observation.items() if len(column.shape) > 1 and column.dtype == np.uint8)
        self._compressed = [f"observation/{key}" for key in frames if compress]
        if compress and not self._compressed:
            raise ValueError("replay_buffer_kwargs['compress'] would be ignored, because no observation is a frame.")
        self._sampler_class = named_class(sampler_class or Sampler, Sampler, "replay_buffer_kwargs['sampler_class']")
        self._sampler_kwargs = as_mapping(sampler_kwargs or {}, "replay_buffer_kwargs['sampler_kwargs']")
        if self._sampler_kwargs and sampler_class is None:
            raise ValueError("replay_buffer_kwargs['sampler_kwargs'] would be ignored without a 'sampler_class'.")
        self.generator = np.random.default_rng()
        self.reset()

    def store_discrete_actions(self, action: ActionSpec, masks: bool) -> None:
        """Keeps choices as indices, and with `masks` the legal ones as bits. The buffer must still be empty."""
        self.packings["action"] = Indices(action)
        if masks:
            choices = action.size - action.continuous
            self.columns[MASKS_COLUMN], self.packings[MASKS_COLUMN] = Column((choices,), np.dtype(bool)), Bits(choices)
        self.reset()

    def store_costs(self) -> None:
        """Keeps each step's cost beside its reward. The buffer must still be empty."""
        self.columns |= {name: Column((), np.dtype(dtype)) for name, dtype in COST_COLUMNS.items()}
        self.reset()

    @property
    def packed_columns(self) -> dict[str, Column]:
        """`columns` in the form in which memory and files hold them."""
        return self.columns | {name: packing.column for name, packing in self.packings.items()}

    def reset(self) -> None:
        """Empties the buffer."""
        self.epoch = object()  # The numbers of rows hold only as long as this stays the same.
        self.__dict__.pop("_store", None)
        self._oldest = self._end = self._steps = 0
        # For each environment: its newest row, its rows so far, and whether its episode goes on from that row.
        self._newest = np.full(self.n_envs, -1)
        self._lengths = np.zeros(self.n_envs, np.int64)
        self._open = np.zeros(self.n_envs, bool)
        self._queue: deque[int] = deque(maxlen=self.buffer_size // (self.batch_length + 1))
        self.reward_range = RewardRange()
        self._sampler = self._sampler_class(**self._sampler_kwargs)
        self._withheld: np.ndarray | None = None

    @functools.cached_property
    def _store(self) -> Store:
        # Made on first use, so that a model can predict on a machine that lacks the folder.
        columns = self.packed_columns | {REFRESHED_COLUMN: Column((), np.dtype(bool))}
        return Store(self.buffer_size, columns, self.folder, self._compressed)

    def size(self) -> int:
        """The environment steps that are stored, summed over the environments."""
        return self._steps

    @property
    def full(self) -> bool:
        return self._end - self._oldest == self.buffer_size

    @property
    def rows(self) -> range:
        """The numbers of the stored rows, oldest first."""
        return range(self._oldest, self._end)

    @property
    def newest_rows(self) -> list[int]:
        """The number of each environment's latest row."""
        return self._newest[: self.n_envs].tolist()

    @property
    def row_bytes(self) -> int:
        """What a row takes, or with compression takes at least."""
        return sum(column.bytes for name, column in self.packed_columns.items() if name not in self._compressed)

    def read(self, column: str, rows: np.ndarray) -> np.ndarray:
        """The values at these rows of "reward", "action", "is_first", "is_last", "is_terminal" or "observation/<key>".

        The key of an observation that is no Dict is "observation".
        """
        values = self.read_packed(column, rows)
        return self.packings[column].unpack(values) if column in self.packings else values

    def read_packed(self, column: str, rows: np.ndarray) -> np.ndarray:
        return self._store.read(column, rows % self.buffer_size)

    def pack(self, column: str, values: np.ndarray) -> np.ndarray:
        """(N, ...) values as `read` gives them, in the form that `write` takes."""
        return self.packings[column].pack(values) if column in self.packings else values

    def write(self, column: str, rows: np.ndarray, values: np.ndarray | float) -> None:
        """Sets packed values at these rows, which may lie beyond the stored ones until `load_state_dict` is called."""
        self._store.reserve(rows.max(initial=-1) + 1)
        self._store.write(column, rows % self.buffer_size, values)

    def state_dict(self) -> dict[str, Any]:
        """All that there is to the buffer but the contents of its rows, as plain data."""
        return {
            "rows": [self._oldest, self._end],
            "newest": self._newest.tolist(),
            "lengths": self._lengths.tolist(),
            "open": self._open.tolist(),
            "n_envs": self.n_envs,
            "queue": list(self._queue),
            "reward_range": asdict(self.reward_range),
            "generator": self.generator.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """For an empty buffer, once `write` has filled the rows. The state may be of any number of environments."""
        self._oldest, self._end = state["rows"]
        self._steps = int((~self.read("is_first", np.arange(self._oldest, self._end))).sum())
        # The rows of environments that this buffer does not have stay reachable from their newest.
        extra = max(0, self.n_envs - len(state["newest"]))
        self._newest = np.array(state["newest"] + [-1] * extra)
        self._lengths = np.array(state["lengths"] + [0] * extra)
        self._open = np.array(state["open"] + [False] * extra) & (state["n_envs"] == self.n_envs)
        if self.schedule.newest_first:
            self._queue.extend(state["queue"])
        self.generator.bit_generator.state = state["generator"]
        self.reward_range = RewardRange(**state["reward_range"])

    def add(self, steps: Steps) -> None:
        """Stores one step of every environment."""
        envs = np.arange(self.n_envs) if steps.envs is None else steps.envs
        starts = steps.episode_start | ~self._open[envs]
        # Before any change, so that a full disk leaves the buffer whole.
        self._store.reserve(self._end + 2 * len(envs))
        if np.count_nonzero(starts):
            # An episode that was cut off by a reset ends where it was left.
            self._write(self._newest[envs[starts]], {"is_last": True})
            first = {key: x[starts] for key, x in steps.observation.items()}
            self._append(envs[starts], first, {"reward": 0, "is_first": True, "is_last": False, "is_terminal": False})
        masks = {} if steps.action_masks is None else {MASKS_COLUMN: self.pack(MASKS_COLUMN, steps.action_masks)}
        acted = {"action": self.pack("action", steps.action), **self._state_columns(steps.state), **masks}
        self._write(self._newest[envs], acted)
        arrival = {"reward": steps.reward, "is_last": steps.done, "is_terminal": steps.terminal}
        if steps.cost is not None:
            cost, count = (self.read(name, self._newest[envs]) for name in ("episode_cost", "episode_steps"))
            arrival |= {"cost": steps.cost, "episode_cost": cost + steps.cost, "episode_steps": count + 1}
        self._append(envs, steps.next_observation, {**arrival, "is_first": False})
        self._steps += len(envs)
        self._open[envs] = ~steps.done

    def add_episode(self, episode: Episode) -> None:
        """Stores a recorded episode. Such episodes follow one another in a stream that no environment writes to."""
        if len(self._newest) == self.n_envs:
            self._newest, self._lengths = np.append(self._newest, -1), np.append(self._lengths, 0)
            self._open = np.append(self._open, False)
        step, stream = np.arange(len(episode.reward) + 1), len(self._newest) - 1
        arrival = {"reward": np.append(0, episode.reward), "is_first": step == 0, "is_last": step == step[-1]}
        previous = np.append(self._newest[stream], self._end + step[:-1])
        arrival |= {"is_terminal": arrival["is_last"] & episode.terminated, "previous": previous}
        if episode.cost is not None and "cost" in self.columns:
            cost = np.append(0, episode.cost)
            arrival |= {"cost": cost, "episode_cost": cost.cumsum(), "episode_steps": step}
        rows = self._new_rows(len(step), episode.observation, arrival)
        self._write(rows[:-1], {"action": self.pack("action", episode.action)})
        if episode.action_masks is not None and MASKS_COLUMN in self.columns:
            self._write(rows[:-1], {MASKS_COLUMN: self.pack(MASKS_COLUMN, episode.action_masks)})
        self._newest[stream], self._steps = rows[-1], self._steps + len(episode.reward)

    def episodes(self) -> Iterator[Episode]:
        """The stored episodes of at least one step, as far as they are stored, in the order in which they began."""
        read = self.read
        for rows in self.episode_rows():
            observation = {key: read(f"observation/{key}", rows) for key in self._observation_keys}
            terminated = bool(read("is_terminal", rows[-1:])[0])
            masks = read(MASKS_COLUMN, rows[:-1]) if MASKS_COLUMN in self.columns else None
            cost = read("cost", rows[1:]) if "cost" in self.columns else None
            yield Episode(observation, read("action", rows[:-1]), read("reward", rows[1:]), terminated, masks, cost)

    def episode_rows(self) -> list[np.ndarray]:
        """The numbers of the rows of each of `episodes`."""
        rows, read = np.arange(self._oldest, self._end), self.read
        previous = np.where(read("is_first", rows), -1, read("previous", rows))
        by_last: dict[int, list[int]] = {}
        for row, before in zip(rows.tolist(), previous.tolist(), strict=True):
            by_last[row] = by_last.pop(before, [])
            by_last[row].append(row)
        return [np.array(own) for own in sorted(by_last.values()) if len(own) > 1]

    def episode_outline(self, count: int, generator: np.random.Generator) -> tuple[Windows, int, bool]:
        """If costs are stored: `count` starts, the steps of the longest episode, and whether any has terminated sooner.

        A start is a window of one row, an episode's first. With none left, the earliest row stands in.
        """
        rows = np.arange(self._oldest, self._end)
        steps = self.read("episode_steps", rows)
        starts, longest = generator.choice(rows[steps == steps.min()], count), int(steps.max())
        return self._read(np.tile(starts, (2, 1))), longest, bool(self.read("is_terminal", rows[steps < longest]).any())

    def withhold(self, rows: np.ndarray) -> None:
        """From now on, sampled windows leave out these rows, and no others."""
        self._withheld = None
        if len(rows):
            self._withheld = np.zeros(self.buffer_size, bool)
            self._withheld[rows % self.buffer_size] = True

    def can_sample(self) -> bool:
        """Whether one whole window is stored."""
        # With that many rows, one environment has enough of them.
        plenty = self._end - self._oldest > len(self._newest) * self.batch_length
        return plenty or (self._end > 0 and self._trace(self._newest).size > 0)

    def sample(self, batch_size: int) -> Windows:
        """The windows that wait under `newest_first`, and then the sampler's."""
        rows = np.empty((self.batch_length + 1, 0), np.int64)
        if self._queue:
            ends = [self._queue.popleft() for _ in range(min(batch_size, len(self._queue)))]
            rows = self._without_withheld(self._trace(np.array(ends)))
        draws, fruitless, fresh = 2 * batch_size, 0, np.arange(batch_size) < rows.shape[1]
        while rows.shape[1] < batch_size:
            found = (
                self._without_withheld(self._aligned_to_ends(self._trace(self._drawn_ends(draws))))
                if self._end
                else rows
            )
            if not found.size and not self.can_sample():
                raise RuntimeError(
                    f"The replay holds no window yet: batch_length={self.batch_length} needs that many steps from one "
                    f"environment, and {self._steps} are stored in all. Call learn() or load_replay_buffer() first."
                )
            fruitless = 0 if found.size else fruitless + 1
            if fruitless == _MAX_FRUITLESS_DRAWS:
                raise RuntimeError(
                    f"{self._sampler_class.__name__}.draw was called {fruitless} times, and gave no row that has "
                    f"batch_length={self.batch_length} stored rows before it. Give every row some chance."
                )
            rows, draws = np.concatenate([rows, found], 1)[:, :batch_size], min(2 * draws, 4096)
        return self._read(rows)._replace(fresh=fresh)

    def sample_long(self, count: int, length: int) -> Windows | None:
        """The sampler's windows of another length, for the updates of `long_every`. With None, `sample` stands in."""
        if not self._end:
            return None
        rows = self._without_withheld(self._trace(self._drawn_ends(4 * count), length))[:, :count]
        return self._read(rows)._replace(fresh=np.zeros(count, bool)) if rows.shape[1] == count else None

    def _drawn_ends(self, count: int) -> np.ndarray:
        ends = np.asarray(self._sampler.draw(self, count))
        if ends.ndim != 1 or (ends.size and (ends.dtype.kind not in "iu" or ends.max() >= self._end)):
            raise ValueError(
                f"{self._sampler_class.__name__}.draw must give a list of whole numbers from buffer.rows, which is "
                f"{self.rows}, but gave {ends!r:.80}."
            )
        return ends

    def peek(self, count: int, length: int, generator: np.random.Generator) -> Windows | None:
        """Up to `count` uniform windows of any length, or None if none is found. `sample` is not affected."""
        return (
            self.ending_at(generator.integers(self._oldest, self._end, 4 * count), length, count) if self._end else None
        )

    def ending_at(self, ends: np.ndarray, length: int, most: int | None = None) -> Windows | None:
        """The windows that end at these rows and are still whole, or None if none is."""
        rows = self._trace(ends, length)[:, :most]
        return self._read(rows) if rows.size else None

    def _read(self, rows: np.ndarray) -> Windows:
        slots, read = rows % self.buffer_size, self._store.read
        reward, *flags = (read(name, slots[1:]) for name in ("reward", "is_first", "is_last", "is_terminal"))
        observation = {key: read(f"observation/{key}", slots[1:]) for key in self._observation_keys}
        start = {key: read(f"state/{key}", slots[0]) for key in self._state_keys}
        masks = self.read(MASKS_COLUMN, rows[1:]) if MASKS_COLUMN in self.columns else None
        cost = read("cost", slots[1:]) if "cost" in self.columns else None
        return Windows._make(
            (observation, self.read("action", rows[:-1]), reward, *flags, start, rows[1:], masks, None, cost)
        )

    def refresh(self, rows: np.ndarray, state: Arrays) -> None:
        """Overwrites the recurrent states of sampled rows with those that the current model gives them."""
        if self._state_keys:
            self._write(rows, {**self._state_columns(state), REFRESHED_COLUMN: True})

    def _state_columns(self, state: Arrays) -> Arrays:
        return _prefixed("state", state) if self._state_keys else {}

    def _trace(self, ends: np.ndarray, length: int | None = None) -> np.ndarray:
        """(T + 1, n): the row before, and the rows of, each window that is whole, among those that end at `ends`."""
        rows = self._walk(ends, length or self.batch_length)
        return rows[:, rows.min(0) >= self._oldest]

    def _walk(self, ends: np.ndarray, length: int) -> np.ndarray:
        rows = np.empty((length + 1, len(ends)), np.int64)
        rows[-1] = ends
        for t in range(length, 0, -1):
            rows[t - 1] = self.read_packed("previous", np.maximum(rows[t], self._oldest))
        return rows

    def _without_withheld(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._withheld is None else rows[:, ~self._withheld[rows[1:] % self.buffer_size].any(0)]

    def _aligned_to_ends(self, rows: np.ndarray) -> np.ndarray:
        """Traced windows, each moved back to the last end that it holds, if the rows before that are still stored."""
        if self.schedule.align_ends is None or not rows.size:
            return rows
        flag = "is_terminal" if self.schedule.align_ends == "terminal" else "is_last"
        ends = np.where(self.read(flag, rows[1:]), rows[1:], -1).max(0)
        moved = self._walk(np.where(ends < 0, rows[-1], ends), self.batch_length)
        return np.where(moved.min(0) >= self._oldest, moved, rows)

    def _write(self, rows: np.ndarray, values: Mapping[str, np.ndarray | float]) -> None:
        kept = rows >= self._oldest
        if np.count_nonzero(kept) < kept.size:
            rows, values = rows[kept], {k: x[kept] if isinstance(x, np.ndarray) else x for k, x in values.items()}
        slots, write = rows % self.buffer_size, self._store.write
        for name, value in values.items():
            write(name, slots, value)

    def _new_rows(self, count: int, observation: Arrays, arrival: Mapping[str, np.ndarray | float]) -> np.ndarray:
        rows = np.arange(self._end, self._end + count)
        self._store.reserve(self._end + count)
        self._end += count
        if self._end - self._oldest > self.buffer_size:
            leaving = np.arange(self._oldest, self._end - self.buffer_size)
            self._steps -= len(leaving) - int(np.count_nonzero(self.read("is_first", leaving)))
            self._oldest += len(leaving)
        # The action, its masks and the state are known one step later, and never for an episode's last row.
        self._write(rows, {**dict.fromkeys(self.columns, 0), **_prefixed("observation", observation), **arrival})
        return rows

    def _append(self, envs: np.ndarray, observation: Arrays, arrival: Mapping[str, np.ndarray | float]) -> None:
        rows = self._new_rows(len(envs), observation, {**arrival, "previous": self._newest[envs]})
        lengths = self._lengths[envs] + 1
        self._newest[envs], self._lengths[envs] = rows, lengths
        if self.schedule.newest_first:
            self._queue.extend(rows[lengths % (self.batch_length + 1) == 0].tolist())


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{key}": array for key, array in arrays.items()}
