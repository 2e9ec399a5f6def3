"""When updates are due, and making them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.agent import RewardOverride, UpdateSpec
from sb3_dreamer.config import ScheduleSettings, Settings
from sb3_dreamer.config.schema import has_auto_weight
from sb3_dreamer.config.validation import NonNegativeFloat, checked
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.replay import SequenceReplayBuffer, Steps, Windows
from sb3_dreamer.training.counts import Counts
from sb3_dreamer.training.held_out import HeldOut
from sb3_dreamer.training.limits import compare_episodes, enforce_limit
from sb3_dreamer.training.lookahead import Visits
from sb3_dreamer.training.own_reward import OwnReward
from sb3_dreamer.training.turns import Turns
from sb3_dreamer.training.vec_normalize import fit_to_goals, fit_to_replay, normalize
from sb3_dreamer.utils.allocator import keeping_freed_memory
from sb3_dreamer.utils.signals import HeldSignals
from sb3_dreamer.world.specs import Batch

_MAX_SKIPPED_UPDATES = 10
_MOST_FALL = 16
_RECORDS = {"turns": Turns, "counts": Counts, "visits": Visits}
# A replay, a batch's rows in it, and what normalises them.
_Source = tuple[SequenceReplayBuffer, np.ndarray, VecNormalize | None]
COUNTERS = (
    *("lifetime_steps", "n_updates", "update_credit", "updates_due", "started", "skipped_in_a_row"),
    *("rollout_steps", "rollout_episodes", "updates_to_check", *_RECORDS),
)


def draw_windows(
    buffer: SequenceReplayBuffer, size: int, normalizer: VecNormalize | None, schedule: ScheduleSettings, update: int
) -> Windows:
    """The batch of the model's update with this number.

    Every `long_every` updates it has the usual number of steps in fewer and longer windows, if several fit.
    """
    count = schedule.long_windows(size, buffer.batch_length)
    is_long = count and schedule.long_every and (update + 1) % schedule.long_every == 0
    windows = (is_long and buffer.sample_long(count, schedule.long_length)) or buffer.sample(size)
    if normalizer is None:
        return windows
    fit_to_replay(normalizer, buffer)
    fit_to_goals(normalizer, buffer, windows)
    return normalize(windows, normalizer)


class Trainer:
    """Owns the update schedule and its counters.

    Each step earns a fraction of an update, by the replay ratio. Earned updates are made between two rollouts, whose
    length is `train_freq`. The replay and the logger are arguments, because a user may replace either at any time.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.lifetime_steps = 0
        """The steps of all calls of `learn`, which `reset_num_timesteps` does not touch."""
        self.n_updates = self.skipped_in_a_row = 0
        self.update_credit = 0.0
        """Updates that are earned, but do not fill a burst yet."""
        self.updates_due = 0
        """What is left of the burst that is under way."""
        self.started = False
        """Whether `initial_updates` have fallen due."""
        self.rollout_steps = self.rollout_episodes = 0
        self.updates_to_check = 0
        """Until the actors are next checked against `cost_limit`."""
        self.own_reward: OwnReward | None = None
        self.turns, self.counts, self.visits = Turns(), Counts(), Visits()
        self.offline = False
        """Whether the updates are those of `learn_offline`."""
        self._held_out: HeldOut | None = None
        self._adapted_to: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_adapted_to": None}  # A lambda cannot be pickled.

    def state_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in COUNTERS}
        return values | {name: asdict(values[name]) for name in _RECORDS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in COUNTERS:
            setattr(self, name, _RECORDS[name](**state[name]) if name in _RECORDS else state[name])

    def resume_reward(self, reward: OwnReward | None, saved: str | None) -> None:
        """For a loaded model. If its reward has the `saved` name, the scale of the returns is kept."""
        self.own_reward = reward
        if reward is not None and reward.name == saved:
            self._adapted_to = reward.reward

    @property
    def settings(self) -> Settings:
        return self.learner.settings

    @property
    def exploring(self) -> bool:
        return self._may_explore and (self.turns.explorers or not self.takes_turns)

    @property
    def _may_explore(self) -> bool:
        until = self.settings.explore_until
        return self.learner.agent.exploration.explores and (until is None or self.lifetime_steps < until)

    @property
    def takes_turns(self) -> bool:
        return self._may_explore and has_auto_weight(self.settings)

    @property
    def _allows_random_actions(self) -> bool:
        """Not in real time: they can saturate a robot's actuators."""
        schedule = self.settings.schedule_kwargs
        return schedule.search_after > 0 and schedule.real_time_hz is None

    @property
    def may_search(self) -> bool:
        """Not beside an explorer, unless it takes turns. Nor if relabelled goals or `reward_fn` give rewards."""
        agent = self.learner.agent
        has_goals = any(spec.is_goal for spec in agent.sizes.observations.values())
        seeks_reward = self.takes_turns or not agent.exploration.explores
        return self._allows_random_actions and seeks_reward and not has_goals and self.own_reward is None

    @property
    def searching(self) -> bool:
        return self.turns.searching and self.may_search

    @property
    def _may_overrule_actors(self) -> bool:
        """Counts and the lookahead know nothing of `cost_limit`."""
        return self._allows_random_actions and self.settings.cost_limit is None

    @property
    def seeks_frontier(self) -> bool:
        """Whether an explorer that seeks novelty collects. It looks ahead."""
        return self._may_overrule_actors and self.exploring and self.learner.agent.exploration.seeks_novelty

    @property
    def follows_counts(self) -> bool:
        return self.seeks_frontier or (self._may_overrule_actors and self.turns.stalled and self.may_search)

    @property
    def _keeps_counts(self) -> bool:
        """As long as a later turn may follow them."""
        seeks_novelty = self._may_explore and self.learner.agent.exploration.seeks_novelty
        return self._may_overrule_actors and (seeks_novelty or (self.may_search and self.turns.finds_left != 0))

    def updates_per_step(self, step: int) -> float:
        """At this step of the model's life."""
        settings, after = self.settings, self.settings.schedule_kwargs.ratio_falls_after
        fall = min(max(step / after, 1), _MOST_FALL) if after else 1
        return settings.train_ratio / (fall * settings.batch_size * settings.batch_length)

    def updates_for(self, steps: int) -> float:
        """About how many updates the next `steps` steps earn."""
        points = self.lifetime_steps + steps * (np.arange(1000) + 0.5) / 1000
        return steps * float(np.mean([self.updates_per_step(point) for point in points]))

    @property
    def in_rollout(self) -> bool:
        return self.rollout_steps > 0

    def is_ready(self, buffer: SequenceReplayBuffer) -> bool:
        """Whether every rank's replay has reached `learning_starts`. All ranks must ask together."""
        return ranks.all_agree((buffer.full or buffer.size() >= self.settings.learning_starts) and buffer.can_sample())

    def acts_uniformly(self, buffer: SequenceReplayBuffer) -> bool:
        return self.settings.schedule_kwargs.random_start and not (self.n_updates or self.is_ready(buffer))

    @contextmanager
    def offline_mode(self, buffer: SequenceReplayBuffer) -> Iterator[HeldOut]:
        """Updates inside hold the actor to the data, and leave out the episodes that it gives."""
        share = self.settings.schedule_kwargs.held_out
        if self._held_out is None or not self._held_out.fits(buffer, share):
            self._held_out = HeldOut(buffer, share)
        try:
            self.offline = True
            buffer.withhold(self._held_out.rows)
            yield self._held_out
        finally:
            self.offline = False
            buffer.withhold(np.empty(0, np.int64))

    def updates_in_run(self, steps: int) -> float:
        """About how many updates a `learn` of this many steps makes."""
        return self.updates_for(steps) + (0 if self.started else self.settings.schedule_kwargs.initial_updates)

    def plan(self, updates: float) -> None:
        """Announces updates to come. Those of the model's past count too, so a resumed run compiles as it did."""
        self.learner.plan(self.n_updates + updates)

    @contextmanager
    def running(self, updates: float) -> Iterator[None]:
        """A block in which about this many updates are made, with the tuned allocator and the worker process."""
        self.plan(updates)
        with keeping_freed_memory(), self.learner.with_worker(updates):
            yield

    def count_step(self, buffer: SequenceReplayBuffer, n_envs: int, steps: Steps) -> None:
        """Counts one stored step of every environment towards the updates and the rollout."""
        if steps.cost is not None and steps.done.any() and self.n_updates and not self.searching:
            compare_episodes(self.learner.agent, self.exploring, buffer, steps)
        self.lifetime_steps += n_envs
        if self.is_ready(buffer):
            self.update_credit += n_envs * self.updates_per_step(self.lifetime_steps)
        self.rollout_steps += 1
        self.rollout_episodes += int(np.count_nonzero(steps.done))
        frequency, unit = self.settings.train_freq
        if (self.rollout_steps if unit == "step" else self.rollout_episodes) >= frequency:
            self.rollout_steps = self.rollout_episodes = 0

    def count_rewards(self, steps: Steps) -> None:
        """Decides who collects after that step, once callbacks have shaped its rewards."""
        if self._keeps_counts:
            self.counts.record(steps, self.may_search)
        elif self.counts.steps.size:
            self.counts = Counts()
        if not self.seeks_frontier:
            self.visits.points.clear()
        shortest = self.settings.schedule_kwargs.search_after if self.may_search else 0
        if self.takes_turns or (shortest and self.turns.finds_left != 0):
            self.turns.record(steps, self.learner.agent.sizes.action.continuous, shortest, self.takes_turns)

    def catch_up(
        self, buffer: SequenceReplayBuffer, train: Callable[[int], None], should_stop: Callable[[], bool]
    ) -> None:
        """Has `train` make the updates that the steps so far have earned, and carries the fraction over.

        It stops early once `should_stop` says so, and the rest stays due.
        """
        if self.in_rollout or not self.is_ready(buffer):
            return
        schedule = self.settings.schedule_kwargs
        earned = int(self.update_credit / schedule.burst + 1e-9) * schedule.burst
        due = self.updates_due + earned + (0 if self.started else schedule.initial_updates)
        self.update_credit, self.updates_due, self.started = self.update_credit - earned, due, True
        while self.updates_due and not should_stop():
            train(1)
            self.updates_due -= 1

    def train(
        self,
        updates: int,
        buffer: SequenceReplayBuffer,
        batch_size: int,
        normalizer: VecNormalize | None,
        rate: float,
        logger: Logger,
        override: RewardOverride | None = None,
    ) -> None:
        """Makes updates from the replay. With `override` they train the task's actor and critic for that reward."""
        spec = self._prepare(updates, rate, override)
        with self.running(updates):
            for _ in range(updates):
                windows = draw_windows(buffer, batch_size, normalizer, self.settings.schedule_kwargs, self.n_updates)
                if limit := self.settings.model_kwargs.outlier_limit:
                    windows = buffer.reward_range.clipped(windows, limit)
                self._update(self.learner.batch(windows), spec, logger, (buffer, windows.rows, normalizer))
        self._record(rate, logger)

    def train_on(self, batch: Batch, rate: float, logger: Logger) -> None:
        """Makes one update from a batch that is not from the replay."""
        spec = self._prepare(1, rate, None)._replace(replayed=False)
        with self.running(1):
            self._update(batch, spec, logger, None)
        self._record(rate, logger)

    @default_modes()
    def _prepare(self, updates: int, rate: float, override: RewardOverride | None) -> UpdateSpec:
        # Each rank has turns of its own, but all must train the same networks.
        exploring = ranks.all_agree(self.exploring) if self.takes_turns else self.exploring
        spec = self.learner.update_spec(exploring, override)._replace(offline=self.offline)
        if override is None and self.own_reward is not None and spec.behavior:
            spec = spec._replace(override=(override := self.own_reward.override()))
        self.learner.optimizers.set_learning_rate(checked(rate, NonNegativeFloat, "learning_rate"))
        if updates:
            if override is not None and override.reward != self._adapted_to:
                self.learner.agent.reset_task_statistics()
            self._adapted_to = None if override is None else override.reward
        return spec

    def _with_task_if_due(self, spec: UpdateSpec) -> UpdateSpec:
        """While an explorer's own actor collects, the task's actor trains only once in `task_every` updates."""
        needed = (
            spec.offline or not spec.replayed or not (spec.explore and self.learner.agent.exploration.has_own_actor)
        )
        return spec._replace(task=needed or self.n_updates % self.settings.schedule_kwargs.task_every == 0)

    def _update(self, batch: Batch, spec: UpdateSpec, logger: Logger, source: _Source | None) -> None:
        """Trains on the batch, and refreshes the stored states of the `source` rows."""
        update = self.learner.gradients(batch, self._with_task_if_due(spec))
        with HeldSignals():
            metrics, states = self.learner.apply(update)
            if states is not None:
                self.n_updates += 1
                if source is not None and spec.behavior and self.settings.cost_limit is not None:
                    self._check_limit(spec, source, logger)
                self.learner.after_update(self.n_updates, self._with_task_if_due(spec))
                if source is not None:
                    source[0].refresh(source[1], states)
        logger.record_mean("train/skipped", metrics["skipped"])
        if metrics.pop("skipped"):
            self._count_skipped(metrics)
            return
        self.skipped_in_a_row = 0
        for key, value in metrics.items():
            logger.record_mean(f"train/{key}", value)

    def _check_limit(self, spec: UpdateSpec, source: _Source, logger: Logger) -> None:
        self.updates_to_check -= 1
        if self.updates_to_check <= 0:
            self.updates_to_check = enforce_limit(self.learner, spec, source[0], source[2], self.n_updates, logger)

    def _record(self, rate: float, logger: Logger) -> None:
        logger.record("train/learning_rate", float(rate))
        logger.record("train/n_updates", self.n_updates)

    def _count_skipped(self, metrics: dict[str, float]) -> None:
        self.skipped_in_a_row += 1
        if self.skipped_in_a_row >= _MAX_SKIPPED_UPDATES:
            faulty = ", ".join(key for key, value in metrics.items() if not np.isfinite(value))
            raise FloatingPointError(
                f"{self.skipped_in_a_row} updates in a row were skipped, because these are not finite: {faulty}. The "
                "weights are those of the last good update. Lower learning_rate, or try precision='float32'."
            )
