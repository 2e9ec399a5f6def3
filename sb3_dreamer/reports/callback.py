"""Reports during training."""

import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization, unwrap_vec_normalize
from tensorboard.compat.proto.summary_pb2 import Summary

from sb3_dreamer import sequences
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.normalization import normalize
from sb3_dreamer.reports.diagnostics import diagnostics
from sb3_dreamer.reports.dreams import own_pictures, pictures, within_one_episode
from sb3_dreamer.reports.pictures import Picture
from sb3_dreamer.settings.validation import Count, Several, checked
from sb3_dreamer.world.specs import Batch, Observed

_WINDOWS, _SHOWN = 32, 4


class ReportCallback(BaseCallback):
    """Logs diagnostics of the world model, and draws its open-loop predictions beside the truth.

    The pictures go to TensorBoard, if the model logs there, and to `folder`. Reporting leaves training as it is.

    :param every: The timesteps between two reports.
    :param folder: Where to write the pictures as files.
    :param eval_env: An environment of its own, in which a held-out episode is played for each report.
    :param length: The steps of each reported sequence.
    :param watched: How many of them the model sees, before it predicts from the actions alone.
    :param functions: Your own reports. Each takes the model and an `Observed`, and returns a dict for SB3's logger.
    """

    model: Dreamer

    def __init__(
        self,
        every: float = 10_000,
        folder: str | os.PathLike | None = None,
        eval_env: GymEnv | str | None = None,
        *,
        length: int = 32,
        watched: int = 5,
        functions: Sequence[Callable[[Dreamer, Observed], Mapping[str, Any]]] = (),
    ) -> None:
        super().__init__()
        self.every, self.length = checked(every, Count, "every"), checked(length, Several, "length")
        self.watched, self.functions = checked(watched, Count, "watched"), list(functions)
        if self.watched >= self.length:
            raise ValueError(f"watched={watched} leaves nothing of length={length} to predict.")
        self.folder, self.eval_env = None if folder is None else Path(folder), eval_env
        self._env: VecEnv | None = None

    def _init_callback(self) -> None:
        if not isinstance(self.model, Dreamer):
            raise TypeError(
                f"ReportCallback reports on a Dreamer's world model, but got a {type(self.model).__name__}."
            )
        if self.eval_env is not None and self._env is None:
            self._env = self.model._fitted_env(self.eval_env)
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)

    def _on_step(self) -> bool:
        if self.num_timesteps // self.every > (self.num_timesteps - self.model.n_envs) // self.every:
            self.report()
        return True

    def report(self) -> None:
        """Reports now."""
        model = self.model
        # Draws of its own, so that training and evaluation go on as they would without it.
        draws, generator = Runtime(model.device), np.random.default_rng(model.num_timesteps)
        draws.generator.manual_seed(model.num_timesteps)
        windows = model.replay_buffer.peek(_WINDOWS, self.length, generator)
        if windows is not None:
            windows = windows if model._normalizer is None else normalize(windows, model._normalizer)
            self._report("replay", model.learner.batch(windows), draws)
        if self._env is not None:
            self._report("held_out", self._episode(self._env), draws)
        self.logger.record("time/total_timesteps", model.num_timesteps, exclude="tensorboard")
        self.logger.dump(model.num_timesteps)

    def _episode(self, env: VecEnv) -> Batch:
        """The first environment's first steps, under the task's actor."""
        model, policy = self.model, self.model.policy
        if unwrap_vec_normalize(env) is not None and model.env is not None:
            sync_envs_normalization(model.env, env)
        draws = Runtime(torch.device("cpu"))
        draws.generator.manual_seed(model.num_timesteps)
        arrays, state = policy.observation_codec.encode(env.reset())[0], policy.initial_state(env.num_envs)
        seen, rewards, terminated = [arrays], [], []
        taken: list[np.ndarray] = []
        while len(seen) < self.length:
            state = policy.step(seen[-1], state, np.full(env.num_envs, not taken), draws, False)
            observation, reward, done, infos = env.step(policy.action_codec.decode(state[1]))
            seen.append(
                policy.observation_codec.encode(infos[0]["terminal_observation"] if done[0] else observation)[0]
            )
            taken.append(state[1][:1])
            rewards.append(reward[:1])
            terminated.append([done[0] and not infos[0].get("TimeLimit.truncated", False)])
            if done[0]:
                break
        first = {key: torch.from_numpy(np.stack([step[key][:1] for step in seen])).to(model.device) for key in arrays}
        given = sequences.Sequences(first, torch.from_numpy(np.stack(taken)).to(model.device), batched=True)
        return sequences.as_batch(policy, given, rewards, terminated)

    @torch.no_grad()
    def _report(self, source: str, batch: Batch, draws: Runtime) -> None:
        world = self.model.policy.agent.world
        observed = world.observe(batch, draws, training=False)
        figures: dict[str, Any] = diagnostics(world, batch, observed.feature, observed.posterior)
        for function in self.functions:
            figures |= function(self.model, observed)
        for name, value in figures.items():
            # Only TensorBoard can show SB3's Image, Figure and Video.
            plain = np.isscalar(value) or (isinstance(value, torch.Tensor) and not value.ndim)
            value = value.item() if plain and isinstance(value, torch.Tensor) else value
            self.logger.record(f"{source}/{name}", value, exclude=None if plain else ("stdout", "log", "json", "csv"))
        shown = within_one_episode(batch, _SHOWN)
        drawn = pictures(world, shown, self.watched) | own_pictures(world, world.observe(shown, draws, training=False))
        for name, picture in drawn.items():
            self._publish(source, name, picture)

    def _publish(self, source: str, name: str, picture: Picture) -> None:
        steps = self.model.num_timesteps
        if self.folder is not None:
            stem = re.sub(r"[^\w-]", "_", f"{source}_{name}_{steps}")
            (self.folder / f"{stem}{picture.suffix}").write_bytes(picture.data)
        for output in self.logger.output_formats:
            if isinstance(output, TensorBoardOutputFormat):
                # As an encoded image, which shows a GIF without the video library that SB3's own way needs.
                width, height = Image.open(io.BytesIO(picture.data)).size
                image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=picture.data)
                summary = Summary(value=[Summary.Value(tag=f"{source}/{name}", image=image)])
                output.writer._get_file_writer().add_summary(summary, steps)
