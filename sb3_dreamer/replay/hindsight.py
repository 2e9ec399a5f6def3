"""Hindsight experience replay (HER, Andrychowicz et al. 2017) for windows of consecutive rows."""

import bisect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.her import GoalSelectionStrategy

from sb3_dreamer.config.validation import NonNegativeInt, checked
from sb3_dreamer.io.data import from_data, is_data, to_data
from sb3_dreamer.replay.buffer import SequenceReplayBuffer, Steps, Windows
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.world.goals import ACHIEVED, DESIRED

_PIECE = 4096
Info = dict[str, Any]


class Goals:
    """An environment's `compute_reward`, for goals (N, ...) in the form that the replay stores.

    :param repeat: The number of the environment's own steps, whose rewards are summed, in one stored step.
    """

    def __init__(self, compute_reward: Callable[..., Any], codec: ObservationCodec, repeat: int) -> None:
        self.compute_reward, self.codec, self.repeat = compute_reward, codec, repeat
        if not {ACHIEVED, DESIRED} <= codec.specs.keys():
            raise ValueError(
                f"HerReplayBuffer needs a Dict observation with {ACHIEVED!r} and {DESIRED!r}, but its keys are "
                f"{', '.join(codec.specs)}."
            )
        self.seen_by_dynamics = not codec.specs[DESIRED].is_goal
        achieved, desired = codec.specs[ACHIEVED], replace(codec.specs[DESIRED], is_goal=False)
        alike = achieved == desired and np.array_equal(codec.ranges.get(ACHIEVED, 0), codec.ranges.get(DESIRED, 0))
        if not (alike or (achieved.kind == desired.kind == "vector" and achieved.shape == desired.shape)):
            raise ValueError(
                f"HerReplayBuffer puts an {ACHIEVED!r} in the place of a {DESIRED!r}, so they need one space, but "
                f"have {codec.leaves[ACHIEVED]} and {codec.leaves[DESIRED]}."
            )

    def compute_rewards(
        self, achieved: np.ndarray, desired: np.ndarray, infos: list[Info]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards, and whether each goal is reached: whether it pays as much as being right on it."""
        pairs = {ACHIEVED: np.concatenate([achieved, desired]), DESIRED: np.concatenate([desired, desired])}
        values, count = list(self.codec.decode(pairs).values()), 2 * len(achieved)
        if isinstance(self.codec.leaves[DESIRED], spaces.Discrete):
            values = [x[:, None] for x in values]  # As in SB3.
        batch = *values, np.array([*infos, *infos], object)
        reward = np.asarray(self.compute_reward(*batch), np.float32)
        if reward.size != count or not np.isfinite(reward).all():
            raise ValueError(
                f"compute_reward must take batches, and give a finite reward for each of {count} pairs of goals, but "
                f"gave {reward!r:.80}."
            )
        reward, best = reward.reshape(2, -1)
        return reward, reward >= best

    def compute_repeated_rewards(
        self, before: np.ndarray, after: np.ndarray, desired: np.ndarray, infos: list[Info], counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `compute_rewards`, as (repeat, N), for the `counts` inner steps of each stored step. Further ones pay 0.

        The goals that were achieved within a step are not stored, so they are interpolated linearly.
        """
        left = counts - np.arange(1, self.repeat + 1)[:, None]
        shares = (np.maximum(left, 0) / counts).reshape(*left.shape, *[1] * (after.ndim - 1))
        achieved = after + shares * (before.astype(np.float64) - after)
        achieved = (achieved if after.dtype.kind == "f" else achieved.round()).astype(after.dtype)
        results = self.compute_rewards(
            np.concatenate(achieved), np.concatenate([desired] * self.repeat), infos * self.repeat
        )
        reward, reached = (x.reshape(left.shape) for x in results)
        return reward * (left >= 0), reached


class HindsightReplayBuffer(SequenceReplayBuffer):
    """What SB3's `HerReplayBuffer` stands for here. The arguments are those of SB3 and of `SequenceReplayBuffer`.

    Of `n_sampled_goal + 1` windows, all but one get a goal that their episode achieved, and the rewards for it. A
    window keeps one goal for each episode in it, since returns are summed along it.
    """

    goals: Goals | None = None

    def __init__(
        self,
        *args: Any,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ) -> None:
        strategy: Any = goal_selection_strategy
        strategy = str(strategy.name if isinstance(strategy, GoalSelectionStrategy) else strategy).lower()
        self.goal_selection_strategy = checked(
            strategy, Literal["future", "final", "episode"], "replay_buffer_kwargs['goal_selection_strategy']"
        )
        self.n_sampled_goal = checked(n_sampled_goal, NonNegativeInt, "replay_buffer_kwargs['n_sampled_goal']")
        self.copy_info_dict = checked(copy_info_dict, bool, "replay_buffer_kwargs['copy_info_dict']")
        super().__init__(*args, **options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"goals": None}  # As in SB3, a copy of the replay holds no environment.

    def reset(self) -> None:
        super().reset()
        # By slot, the rows of its episode. All of this follows from the stored rows, so no file holds it.
        self._episodes: dict[int, list[int]] = {}
        self._indexed = 0
        # The real steps that reached their goal and terminated, less those that reached it and did not.
        self._ending_evidence = 0
        # By row, oldest first: the info of the step that led to it, as `to_data` gives it.
        self._infos: OrderedDict[int, Any] = OrderedDict()

    def add(self, steps: Steps) -> None:
        super().add(steps)
        if self.copy_info_dict and steps.infos is not None:
            rows = np.array(self.newest_rows)[slice(None) if steps.envs is None else steps.envs]
            for row, info in zip(rows.tolist(), steps.infos, strict=True):
                kept = {key: x for key, x in info.items() if key != "terminal_observation" and is_data(x)}
                self._infos[row] = to_data(kept)
            while self._infos and next(iter(self._infos)) < self.rows.start:
                self._infos.popitem(last=False)

    def state_dict(self) -> dict[str, Any]:
        # Counted from the end, because loading may number the rows anew.
        return super().state_dict() | {"infos": [[row - self.rows.stop, info] for row, info in self._infos.items()]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._infos = OrderedDict((self.rows.stop + back, info) for back, info in state.get("infos", ()))

    def _rewards_for(self, goals: Goals, rows: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Goals.compute_rewards` for the steps that led to rows of any shape. A first row gets 0 and False."""
        stepped = ~self.read("is_first", rows)
        reward, reached = np.zeros(rows.shape, np.float32), np.zeros(rows.shape, bool)
        if stepped.any():
            achieved = self.read(f"observation/{ACHIEVED}", rows[stepped])
            reward[stepped], reached[stepped] = goals.compute_rewards(
                achieved, desired[stepped], self._infos_of(rows[stepped])
            )
        return reward, reached

    def _infos_of(self, rows: np.ndarray) -> list[Info]:
        return [from_data(self._infos[row], "An info", False) if row in self._infos else {} for row in rows.tolist()]

    def _summed_rewards(self, goals: Goals, rows: np.ndarray, desired: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What the (N,) steps that led to these rows pay for these goals, if they have `counts` inner steps."""
        before, after = (self.read(f"observation/{ACHIEVED}", x) for x in (self.read("previous", rows), rows))
        reward, reached = goals.compute_repeated_rewards(before, after, desired, self._infos_of(rows), counts)
        if self._ending_evidence > 0:
            # A step that ends at its goal stops at the first inner step that reaches it.
            reward *= ~reached[-1] | (reached.cumsum(0) == reached)
        return reward.sum(0)

    def _inner_steps(self, goals: Goals, rows: np.ndarray) -> np.ndarray:
        """(N,). An episode's last step may have been cut short: it gets the most that explain its real reward best."""
        counts, is_last = np.full(len(rows), goals.repeat), self.read("is_last", rows)
        if is_last.any():
            tried = np.arange(goals.repeat, 0, -1)
            last, each = np.tile(rows[is_last], len(tried)), tried.repeat(is_last.sum())
            paid = self._summed_rewards(goals, last, self.read(f"observation/{DESIRED}", last), each)
            counts[is_last] = tried[np.abs(paid - self.read("reward", last)).reshape(len(tried), -1).argmin(0)]
        return counts

    def sample(self, batch_size: int) -> Windows:
        return self._in_hindsight(super().sample(batch_size))

    def sample_long(self, count: int, length: int) -> Windows | None:
        windows = super().sample_long(count, length)
        return None if windows is None else self._in_hindsight(windows)

    def _in_hindsight(self, windows: Windows) -> Windows:
        if self.goals is None:
            raise ValueError("HerReplayBuffer needs compute_reward. Pass the environment to Dreamer.load(path, env).")
        self._index_new_rows(self.goals)
        chosen = np.flatnonzero(self.generator.integers(self.n_sampled_goal + 1, size=windows.rows.shape[1]))
        if len(chosen):
            self._relabel(windows, chosen, self.goals)
        return windows

    def _index_new_rows(self, goals: Goals) -> None:
        for start in range(max(self._indexed, self.rows.start), self.rows.stop, _PIECE):
            rows = np.arange(start, min(start + _PIECE, self.rows.stop))
            is_first, size = self.read("is_first", rows), self.buffer_size
            _, reached = self._rewards_for(goals, rows, self.read(f"observation/{DESIRED}", rows))
            self._ending_evidence += int(np.where(self.read("is_terminal", rows), 1, -1)[reached].sum())
            previous = np.where(is_first, -1, self.read("previous", rows))
            for row, before in zip(rows.tolist(), previous.tolist(), strict=True):
                self._episodes[row % size] = episode = self._episodes[before % size] if before in self.rows else []
                episode.append(row)
            self._indexed = int(rows[-1]) + 1

    def _goal_row(self, row: int, uniform: float) -> int:
        """The row whose achieved goal becomes the goal of the steps from `row` on."""
        episode = self._episodes[row % self.buffer_size]
        after = {"future": row, "episode": max(episode[0], self.rows.start), "final": episode[-1]}
        first = min(bisect.bisect(episode, after[self.goal_selection_strategy]), len(episode) - 1)
        return episode[first + int(uniform * (len(episode) - first))]

    def _relabel(self, windows: Windows, chosen: np.ndarray, goals: Goals) -> None:
        """Changes these windows in place."""
        rows, is_first = windows.rows[:, chosen], windows.is_first[:, chosen]
        begins = is_first | (np.arange(len(rows)) == 0)[:, None]
        if goals.seen_by_dynamics:
            # The stored state knows the real goal, so a window starts as an episode does, and writes no state back.
            is_first, windows.rows[:, chosen] = begins, -1
        starts = rows.T[begins.T].tolist()
        goal_rows = np.array(list(map(self._goal_row, starts, self.generator.random(len(starts)))))
        part = begins.T.cumsum().reshape(rows.T.shape).T - 1
        real, goal = windows.observation[DESIRED][:, chosen], self.read(f"observation/{ACHIEVED}", goal_rows)[part]

        reward, reached = self._rewards_for(goals, rows, goal)
        if goals.repeat > 1 and not is_first.all():
            stepped = rows[~is_first]
            reward[~is_first] = self._summed_rewards(goals, stepped, goal[~is_first], self._inner_steps(goals, stepped))
        is_terminal = windows.is_terminal[:, chosen] & ~is_first
        if self._ending_evidence > 0:
            # Reaching a goal ends an episode here: not at the real goal, then, but at the new one.
            if is_terminal.any():
                is_terminal[is_terminal.copy()] = ~self._rewards_for(goals, rows[is_terminal], real[is_terminal])[1]
            is_terminal |= reached & ~is_first
        windows.observation[DESIRED][:, chosen], windows.reward[:, chosen] = goal, reward * ~is_first
        windows.is_first[:, chosen], windows.is_terminal[:, chosen] = is_first, is_terminal
        windows.is_last[:, chosen] |= is_terminal
