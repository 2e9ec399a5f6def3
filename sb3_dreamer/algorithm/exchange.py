"""The methods of `Dreamer` that take recorded data in, and let episodes, the policy and the world model out."""

import os
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from sb3_dreamer.algorithm.trainer import UpdateMethods
from sb3_dreamer.data.episodes import read_episodes, write_episode
from sb3_dreamer.deploy.dream_env import DreamEnv
from sb3_dreamer.deploy.export import export
from sb3_dreamer.settings.validation import Count, Natural, checked
from sb3_dreamer.world.specs import Batch

_STARTS = 256


class DataMethods(UpdateMethods):
    _normalized_keys: list[str]

    def load_episodes(self, data: Any) -> None:
        """Adds recorded episodes to the replay, such as demonstrations. If one is faulty, none is added.

        :param data: An `.npz` file, a folder of them, a Minari data set, "minari:<its id>", or a list of those.
        """
        rows = sum(len(episode.reward) + 1 for episode in read_episodes(data, self.policy))
        if rows > self.settings.buffer_size:
            raise ValueError(
                f"The episodes take {rows:,} rows, but buffer_size is {self.settings.buffer_size:,}. Raise it."
            )
        for episode in read_episodes(data, self.policy):
            self.replay_buffer.add_episode(episode)

    def save_episodes(self, folder: str | os.PathLike) -> None:
        """Writes each episode of the replay as an `.npz` file.

        :param folder: A folder that holds no `.npz` file yet.
        """
        if any(Path(folder).glob("*.npz")):
            raise FileExistsError(
                f"{folder} holds episodes already, which would be mixed with these. Give a new folder."
            )
        for number, episode in enumerate(self.replay_buffer.episodes()):
            write_episode(Path(folder, f"{number:07d}.npz"), episode, self.policy)

    def learn_offline(
        self, n_updates: float, data: Any = None, log_interval: int | None = 500, tb_log_name: str = "Dreamer"
    ) -> Self:
        """Trains from the replay, with no environment. A schedule of the learning rate runs its course over the call.

        :param n_updates: The number of updates.
        :param data: Episodes to add to the replay first, as in `load_episodes`.
        :param log_interval: The updates between two logs, or None for no logs.
        :param tb_log_name: The run's name in TensorBoard.
        :return: The model.
        """
        count, every = checked(n_updates, Natural, "n_updates"), checked(log_interval, Count | None, "log_interval")
        if data is not None:
            self.load_episodes(data)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, not self._n_updates)
        self.learner.plan(count)
        for done in range(count):
            self._current_progress_remaining = 1 - done / count
            self.train(1)
            if every and (done + 1) % every == 0:
                self._logger.dump(self._n_updates)
        return self

    def export(self, path: str | os.PathLike) -> None:
        """Writes `predict(deterministic=True)`, with its conversions, as one file that runs without this package.

        :param path: A name that ends in ".onnx", or in ".pt2" for `torch.export`.
        """
        if self._normalized_keys:
            warnings.warn("As `predict` does, the exported policy takes observations after VecNormalize.", stacklevel=2)
        export(self.policy, Path(path))

    def dream_env(self, n_envs: int = 1, length: int = 50) -> VecEnv:
        """The world model as a `VecEnv` with the environment's spaces. Its episodes start from replayed states.

        :param n_envs: The number of copies.
        :param length: The steps after which an episode is truncated. The model's errors add up along them.
        :return: The environment.
        """
        if self._normalizer is not None or self._normalized_keys:
            raise ValueError("dream_env cannot undo VecNormalize. Train without it: Dreamer does not need it.")
        if not self.replay_buffer.can_sample():
            raise ValueError(
                "dream_env starts from replayed states, but the replay holds none. Call load_replay_buffer()."
            )

        def windows(generator: np.random.Generator) -> Batch:
            while (found := self.replay_buffer.peek(_STARTS, self.settings.batch_length, generator)) is None:
                if not self.replay_buffer.can_sample():
                    raise RuntimeError("The replay from which the dream starts has been emptied.")
            return self.learner.batch(found)

        return VecMonitor(
            DreamEnv(self.policy, windows, checked(n_envs, Count, "n_envs"), checked(length, Count, "length"))
        )
