"""Reports during training."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization, unwrap_vec_normalize
from torch import Tensor

from sb3_dreamer.callbacks.periodic import PeriodicReport
from sb3_dreamer.config.validation import IntAboveOne, PositiveInt, checked
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.io.files import replacing
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.queries.diagnostics import diagnostics, unusual_rewards
from sb3_dreamer.queries.dreams import actions_taken, own_pictures, pictures, within_one_episode
from sb3_dreamer.queries.entries import Names, entries_table, entry_names
from sb3_dreamer.queries.open_loop import end_to_end, figures_by_name, open_loop_accuracy
from sb3_dreamer.queries.pictures import horizons
from sb3_dreamer.queries.returns import short_returns
from sb3_dreamer.spaces.episode import Episode
from sb3_dreamer.training.collector import legal_actions
from sb3_dreamer.training.reward_detection import has_state_dependent_reward
from sb3_dreamer.training.vec_normalize import scales
from sb3_dreamer.world.specs import Batch, Observed

_WINDOWS, _SHOWN = 32, 4


class ReportCallback(PeriodicReport):
    """Logs diagnostics of the world model, and draws its open-loop predictions beside the truth.

    By horizon, it also gives the predictions' error beside that of "nothing changes", and the coverage of their 90%
    intervals. The pictures go to TensorBoard, if the model logs there, and to `folder`. Reporting leaves training as
    it is.

    :param every: The timesteps between two reports.
    :param folder: Where to write the pictures as files.
    :param eval_env: An environment of its own, in which a held-out episode is played for each report.
    :param length: The steps of each reported sequence.
    :param watched: How many of them the model sees, before it predicts from the actions alone.
    :param names: The names of a vector's entries, by key, as in `{"observation": ["x", "speed"], "action": ["push"]}`.
    :param functions: Your own reports. Each takes the model and an `Observed`, and returns a dict for SB3's logger.
    """

    def __init__(
        self,
        every: float = 10_000,
        folder: str | os.PathLike | None = None,
        eval_env: GymEnv | str | None = None,
        *,
        length: int = 32,
        watched: int = 5,
        names: Names | None = None,
        functions: Sequence[Callable[[Dreamer, Observed], Mapping[str, Any]]] = (),
    ) -> None:
        super().__init__(every, folder)
        self.length, self.eval_env = checked(length, IntAboveOne, "length"), eval_env
        self.watched, self.functions = checked(watched, PositiveInt, "watched"), list(functions)
        if self.watched >= self.length:
            raise ValueError(f"watched={watched} leaves nothing of length={length} to predict.")
        self.names = checked(names, Mapping[str, list[str] | tuple[str, ...]] | None, "names") or {}
        self._env: VecEnv | None = None

    def _init_callback(self) -> None:
        super()._init_callback()
        self._names, self._reward_found = entry_names(self.model.policy, self.names), False
        if self.eval_env is not None and self._env is None:
            self._env = self.model.fitted_env(self.eval_env)

    def report(self) -> None:
        """Reports now."""
        self.record()
        self.logger.record("time/total_timesteps", self.model.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.model.num_timesteps)

    @default_modes()
    def record(self, played: Sequence[Episode] = (), with_pictures: bool = True, deterministic: bool = False) -> None:
        """Leaves a report for the logger's next dump.

        Episodes that were `played` already, with or without `deterministic` actions, stand in for `eval_env`.
        """
        model, draws = self.model, self._draws()
        windows = model.replay_buffer.peek(_WINDOWS, self.length, np.random.default_rng(model.num_timesteps))
        if windows is not None:
            self._report("replay", self._batch(windows), draws, with_pictures)
            # This test reads the whole replay, so it is not repeated once it has passed.
            self._reward_found = self._reward_found or has_state_dependent_reward(
                model.replay_buffer, model.policy.agent.actor
            )
            self.logger.record("replay/reward_found", int(self._reward_found))
            self.logger.record("replay/unusual_rewards", unusual_rewards(model.replay_buffer))
        if not played and self._env is not None:
            played = [self._episode(self._env)]
        if played:
            self._report_episodes(end_to_end(model.policy, played), deterministic, draws, with_pictures)

    def _report_episodes(self, batch: Batch, deterministic: bool, draws: Runtime, with_pictures: bool) -> None:
        policy, feature = self.model.policy, self._report("held_out", batch, draws, with_pictures)
        for name, value in short_returns(policy, batch, feature, deterministic, draws).items():
            self.logger.record(f"held_out/{name}", value)
        if with_pictures:
            self._publish("held_out", "actions", actions_taken(policy, batch, self._names))

    def _episode(self, env: VecEnv) -> Episode:
        """The first environment's first steps, under the task's actor."""
        model, policy = self.model, self.model.policy
        if unwrap_vec_normalize(env) is not None and model.env is not None:
            sync_envs_normalization(model.env, env)
        draws = Runtime(torch.device("cpu"))
        draws.generator.manual_seed(model.num_timesteps)
        arrays, state = policy.observation_codec.encode(env.reset())[0], policy.initial_state(env.num_envs)
        seen, rewards, taken, done = [arrays], [], list[np.ndarray](), np.zeros(1, bool)
        while len(seen) < self.length and not done[0]:
            legal = legal_actions(policy, env)
            noise = policy.agent.draw(env.num_envs, draws)
            state = policy.step(seen[-1], state, np.full(env.num_envs, not taken), noise, False, legal=legal)
            observation, reward, done, infos = env.step(policy.action_codec.decode(state[1]))
            arrival = infos[0]["terminal_observation"] if done[0] else observation
            seen.append(policy.observation_codec.encode(arrival)[0])
            taken.append(state[1][0])
            rewards.append(reward[0])
        first = {key: np.stack([step[key][0] for step in seen]) for key in arrays}
        terminated = bool(done[0]) and not infos[0].get("TimeLimit.truncated", False)
        return Episode(first, np.stack(taken), np.array(rewards), terminated)

    @torch.no_grad()
    def _report(self, source: str, batch: Batch, draws: Runtime, with_pictures: bool) -> Tensor:
        """Returns the batch's posterior states."""
        # The world model that `imagine` answers with.
        world, codec = self.model.policy.agent.inference_networks.world, self.model.policy.observation_codec
        observed = world.observe(batch, draws, training=False)
        figures: dict[str, Any] = diagnostics(world, batch, observed.feature, observed.posterior)
        for function in self.functions:
            figures |= function(self.model, observed)
        for name, value in figures.items():
            # Only TensorBoard can show SB3's Image, Figure and Video.
            plain = np.isscalar(value) or (isinstance(value, torch.Tensor) and not value.ndim)
            value = value.item() if plain and isinstance(value, torch.Tensor) else value
            self.logger.record(f"{source}/{name}", value, exclude=None if plain else ("stdout", "log", "json", "csv"))
        ahead = self.length - self.watched
        found, by_entry = open_loop_accuracy(world, codec, batch, observed.feature, self.watched, ahead, draws)
        for name, value in figures_by_name(found).items():
            self.logger.record(f"{source}/open_loop/{name}", value, exclude=("stdout", "log"))
        if by_entry and self.folder is not None:
            units = {key: unit for key, (_, unit, _) in scales(self.model.replay_normalizer).items()}
            with replacing(self.folder / f"{source}_entries.csv") as file:
                file.write(entries_table(by_entry, self._names, units, self.model.num_timesteps).encode())
        if with_pictures:
            shown = within_one_episode(batch.select(slice(self.length)), _SHOWN)
            drawn = pictures(world, codec, shown, self.watched, self._names)
            drawn |= own_pictures(world, world.observe(shown, draws, training=False))
            if found:
                drawn["open_loop"] = horizons(found)
            for name, picture in drawn.items():
                self._publish(source, name, picture)
        return observed.feature
