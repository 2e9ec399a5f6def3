"""The part of `Dreamer` that decides when an update is due, and makes it."""

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.agent import RewardOverride
from sb3_dreamer.algorithm.batches import Feeder
from sb3_dreamer.learner.learner import Gradients, Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.settings import Settings
from sb3_dreamer.settings.validation import Count, Natural, Weight, checked
from sb3_dreamer.utils.interrupts import uninterrupted
from sb3_dreamer.world.specs import Batch

_MAX_SKIPPED_UPDATES = 10


class UpdateMethods(BaseAlgorithm):
    settings: Settings
    policy: DreamerPolicy
    learner: Learner
    replay_buffer: SequenceReplayBuffer
    _feeder: Feeder
    _normalizer: VecNormalize | None
    _lifetime_steps: int
    _skipped_in_a_row: int
    _update_credit: float
    _updates_due: int
    _started: bool

    @property
    def _exploring(self) -> bool:
        until = self.settings.explore_until
        return self.policy.agent.exploration.explores and (until is None or self._lifetime_steps < until)

    @property
    def _updates_per_step(self) -> float:
        return self.settings.train_ratio / (self.settings.batch_size * self.settings.batch_length)

    @property
    def _ready(self) -> bool:
        buffer = self.replay_buffer
        return ranks.all_agree((buffer.full or buffer.size() >= self.settings.learning_starts) and buffer.can_sample())

    def _catch_up(self) -> None:
        """Makes the updates that the steps so far have earned, and carries the fraction over."""
        if not self._ready:
            return
        schedule = self.settings.schedule_kwargs
        due = int(self._update_credit / schedule.burst + 1e-9) * schedule.burst
        initial = 0 if self._started else schedule.initial_updates
        credit, due = self._update_credit - due, self._updates_due + due + initial
        self._update_credit, self._updates_due, self._started = credit, due, True
        while self._updates_due:
            self.train(1)
            self._updates_due -= 1

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Makes that many updates from the replay, whatever `learning_starts` is.

        :param gradient_steps: The number of updates.
        :param batch_size: The windows in each, if not the model's `batch_size`.
        """
        self._train(checked(gradient_steps, Natural, "gradient_steps"), checked(batch_size, Count | None, "batch_size"))

    def _train(
        self, updates: int, size: int | None = None, batch: Batch | None = None, override: RewardOverride | None = None
    ) -> None:
        # A schedule belongs to `learn`, which may have left it at 0.
        progress = self._current_progress_remaining if batch is None and override is None else 1.0
        rate = checked(self.lr_schedule(progress), Weight, "learning_rate")
        spec = self.learner.update_spec(self._exploring, override)._replace(replayed=batch is None)
        source = self.replay_buffer, size or self.settings.batch_size, self._normalizer
        self.learner.set_learning_rate(rate)
        self.learner.plan(updates)
        for _ in range(updates):
            rows, drawn = self._feeder.take(*source, self._n_updates) if batch is None else (None, batch)
            gradients = self.learner.gradients(drawn, spec)
            if rows is not None:
                self._feeder.prefetch(*source, self._n_updates + 1)
            self._finish_update(gradients, rows)
        self.logger.record("train/learning_rate", rate)
        self.logger.record("train/n_updates", self._n_updates)

    def _finish_update(self, gradients: Gradients, rows: np.ndarray | None) -> None:
        metrics = dict(zip(gradients.metrics, torch.stack([*gradients.metrics.values()]).tolist(), strict=True))
        self.logger.record_mean("train/skipped", metrics["skipped"])
        if metrics.pop("skipped"):
            self._count_skipped(metrics)
            return
        with uninterrupted():
            self.learner.apply(gradients)
            if rows is not None:
                self.replay_buffer.refresh(rows, {key: x.cpu().numpy() for key, x in gradients.states.items()})
            self._n_updates, self._skipped_in_a_row = self._n_updates + 1, 0
            self.learner.maintain(self._n_updates, gradients.spec)
        for key, value in metrics.items():
            self.logger.record_mean(f"train/{key}", value)

    def _count_skipped(self, metrics: dict[str, float]) -> None:
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= _MAX_SKIPPED_UPDATES:
            faulty = ", ".join(key for key, value in metrics.items() if not np.isfinite(value))
            raise FloatingPointError(
                f"{self._skipped_in_a_row} updates in a row were skipped, because these are not finite: {faulty}. The "
                "weights are those of the last good update. Lower learning_rate, or try precision='float32'."
            )
