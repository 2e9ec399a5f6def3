"""Batches from the replay, made ready for the learner."""

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer.algorithm.vec_normalize import normalize
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.world.specs import Batch


class Feeder:
    """If `ahead`, each batch is drawn and uploaded while the device still works on the update before it."""

    def __init__(self, learner: Learner, ahead: bool) -> None:
        self.learner, self.ahead = learner, ahead
        self._waiting: dict[tuple[object, ...], tuple[np.ndarray, Batch]] = {}

    def take(
        self, buffer: SequenceReplayBuffer, size: int, normalizer: VecNormalize | None, update: int
    ) -> tuple[np.ndarray, Batch]:
        """The numbers of a batch's rows, and the batch, for the model's update with this number."""
        waiting, self._waiting = self._waiting.get((buffer.epoch, size, normalizer)), {}
        if waiting is not None:
            return waiting
        windows = buffer.sample(size)
        return windows.rows, self.learner.batch(windows if normalizer is None else normalize(windows, normalizer))

    def prefetch(self, buffer: SequenceReplayBuffer, size: int, normalizer: VecNormalize | None, update: int) -> None:
        if self.ahead:
            self._waiting = {(buffer.epoch, size, normalizer): self.take(buffer, size, normalizer, update)}
