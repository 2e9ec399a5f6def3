"""The Stable-Baselines3 algorithm. Each method checks its arguments and hands the work on."""

import math
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from torch import nn

from sb3_dreamer.arguments import NO_NOISE, readings, resolve
from sb3_dreamer.config import Settings
from sb3_dreamer.config.foreign import FOREIGN
from sb3_dreamer.config.model import Part
from sb3_dreamer.config.validation import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    check_keys,
    checked,
    suggestion,
)
from sb3_dreamer.io.export import export
from sb3_dreamer.io.files import File, reading, writing
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.learner.optimizers import expand_parts
from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.queries import imagine as queries
from sb3_dreamer.queries.dream_env import DreamEnv
from sb3_dreamer.queries.imagine import Prediction
from sb3_dreamer.queries.sequences import training_batch
from sb3_dreamer.replay import SequenceReplayBuffer, Windows
from sb3_dreamer.replay.file import read_replay, write_replay
from sb3_dreamer.training import logs, loop, persistence, replay_setup, setup, torchrun
from sb3_dreamer.training.attributes import TRACKED, Setting, set_frozen
from sb3_dreamer.training.collector import Collector
from sb3_dreamer.training.own_reward import RewardFunction, own_reward
from sb3_dreamer.training.trainer import Trainer
from sb3_dreamer.training.vec_normalize import (
    normalize,
    normalizer_links,
    restore_normalizer_links,
    scales,
)
from sb3_dreamer.utils.user_warnings import warn
from sb3_dreamer.world.specs import Batch, ObservationSpec, Sizes


class Dreamer(BaseAlgorithm):
    """Learns a model of the environment, and learns to act inside that model.

    An argument that is None takes the preset's value. The outcome is `model.settings`.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy". The networks follow the observation space under all
        three. "CnnPolicy" asks for pixels when `env` is an id, and otherwise requires an image or a grid.
    :param env: An id, which goes through `make_env`, a `gymnasium.Env`, a `VectorEnv` or a `VecEnv`. For
        `learn_offline` alone, anything with the two spaces will do, such as a Minari data set.
    :param preset: "fast", a small model that learns on a laptop, a published recipe: "v3", "v2", "v1", "minatar" or
        "genrl", or "empowerment", a variant of "v1".
    :param size: The networks' widths: "1M", "12M", "25M", "50M", "100M", "200M" or "400M".
    :param exploration: Who collects the data: "greedy", "random", "disag", "disag_info", "disag_noise",
        "empow_step", "empow_open", "empow_state", "empow_action", "empow_step_action", "empow_vim" or a subclass of
        `Explorer`.
    :param exploration_kwargs: `intrinsic_weight`, `task_weight`, `shared_behavior` and the explorer's own options.
        `{"task_weight": "auto"}` is for a task whose reward is hard to find: the explorer gives way once it is found.
    :param explore_until: The number of steps, over the model's whole life, after which the task's actor collects and
        the explorer stops training. None means never.
    :param representation: What the state is trained to keep: "reconstruction", "separation", "inverse", "redundancy",
        "none" or a subclass of `Representation`.
    :param representation_kwargs: The representation's own options.
    :param learning_rate: The world model's rate, or a function of the remaining progress from 1 to 0. The other
        networks keep their ratio to it.
    :param buffer_size: The rows that the replay keeps: one for each step, and one more for each episode.
    :param learning_starts: The steps that the replay must hold before `learn` starts to update.
    :param batch_size: The windows in an update.
    :param batch_length: The steps in a window.
    :param train_ratio: Replayed steps per collected step. Each step brings
        `train_ratio / (batch_size * batch_length)` updates. Under "fast" it falls in long runs, unless
        `schedule_kwargs["ratio_falls_after"]` is 0.
    :param train_freq: The length of a rollout, as in SB3: a number of steps, `(n, "step")` or `(n, "episode")`. The
        updates that it earns are made after it, and `learn` ends only with a whole one. The default is one step.
    :param horizon: The steps of an imagined rollout.
    :param gamma: The discount. Under "fast" it is "auto": 0.99, or 0.995 with a `TimeLimit` of over 500 steps.
    :param cost_limit: The most that `info["cost"]` may sum to in an episode, on average. The return is maximised
        within that limit.
    :param reward_fn: A reward of your own, as in `adapt`, or its dotted name. The actor pursues it in place of the
        environment's.
    :param action_noise: A dict of `kind`, `amount`, `half_life`, `floor` and `evaluation`, or an SB3 `ActionNoise`.
    :param replay_buffer_class: A subclass of `SequenceReplayBuffer`, or SB3's `HerReplayBuffer` for goals.
    :param replay_buffer_kwargs: `folder` keeps the replay on disk, `compress` compresses its frames, and
        `sampler_class` chooses windows. `HerReplayBuffer` also takes `n_sampled_goal` and `goal_selection_strategy`.
    :param policy_kwargs: The shapes of encoder, decoder, actor and critic, and how observation keys are read.
    :param model_kwargs: The latent state, the heads and the world model's loss.
    :param actor_critic_kwargs: Learning in imagination.
    :param schedule_kwargs: When updates are made, and on which windows.
    :param precision: The format of matrix products: "float32", "bfloat16", or "auto" for bfloat16 where it is faster.
    :param compile: Whether to use `torch.compile`. "auto" replays a small model's updates from tapes, and compiles
        for others if the run is long enough to repay it. False turns both off.
    :param stats_window_size: The number of episodes over which the `rollout/` figures are averaged.
    :param tensorboard_log: The folder for TensorBoard's logs.
    :param verbose: 0 for silence, 1 for the start-up summary and the logs.
    :param seed: The seed of the networks, the environments and all random draws.
    :param device: "cpu", "cuda" or "auto".
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"), DreamerPolicy
    )
    policy_class: type[DreamerPolicy]
    policy: DreamerPolicy
    settings: Settings
    learner: Learner
    trainer: Trainer
    replay_buffer: SequenceReplayBuffer
    _collector: Collector
    gamma = Setting()
    batch_size = Setting()
    learning_starts = Setting()
    train_ratio = Setting()
    train_freq = Setting(shown=lambda pair: TrainFreq(pair[0], TrainFrequencyUnit(pair[1])))
    horizon = Setting()
    explore_until = Setting()
    cost_limit = Setting()
    batch_length = Setting(fixed=True)
    buffer_size = Setting(fixed=True)

    # Building

    def __init__(
        self,
        policy: str | type[DreamerPolicy],
        env: GymEnv | str | None,
        *,
        preset: str = "fast",
        size: str | None = None,
        exploration: str | type = "greedy",
        exploration_kwargs: dict[str, Any] | None = None,
        explore_until: float | None = None,
        representation: str | type = "reconstruction",
        representation_kwargs: dict[str, Any] | None = None,
        learning_rate: float | Schedule | None = None,
        buffer_size: float | None = None,
        learning_starts: float | None = None,
        batch_size: int | None = None,
        batch_length: int | None = None,
        train_ratio: float | None = None,
        train_freq: int | tuple[int, str] | TrainFreq | None = None,
        horizon: int | None = None,
        gamma: float | Literal["auto"] | None = None,
        cost_limit: float | None = None,
        reward_fn: RewardFunction | str | None = None,
        action_noise: ActionNoise | dict[str, Any] | None = None,
        replay_buffer_class: type[SequenceReplayBuffer | HerReplayBuffer] | str | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        model_kwargs: dict[str, Any] | None = None,
        actor_critic_kwargs: dict[str, Any] | None = None,
        schedule_kwargs: dict[str, Any] | None = None,
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
        compile: Literal["auto"] | bool = "auto",
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        **unknown: Any,
    ) -> None:
        arguments = {key: value for key, value in locals().items() if key in persistence.SETTINGS}
        check_keys(
            unknown, [*persistence.SETTINGS, *persistence.OPTIONS, "reward_fn", "device"], "the arguments of Dreamer"
        )
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"Policy {policy} unknown. {suggestion(policy, self.policy_aliases)}")
        if callable(learning_rate):
            arguments["learning_rate"] = learning_rate(1.0)
        if isinstance(action_noise, ActionNoise):
            arguments["action_noise"] = NO_NOISE
        # SB3's own handling of the environment refuses spaces that Dreamer takes.
        super().__init__(
            policy,
            env=None,
            learning_rate=0.0,
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.verbose, self.device = verbose, torchrun.join(self.device)
        self.action_noise = action_noise if isinstance(action_noise, ActionNoise) else None
        self.replay_buffer_class = replay_buffer_class
        self.replay_buffer_kwargs = dict(replay_buffer_kwargs or {})
        self.replay_normalizer: VecNormalize | None = None
        """The `VecNormalize` that is undone before a step is stored, and applied afresh to samples."""
        self.after_learning = ExitStack()
        """What a callback holds until `learn` ends, in whatever way."""
        self._saved_starts: SequenceReplayBuffer | None = None
        self._specs: dict[str, ObservationSpec] = {}
        self._normalized_keys: list[str] = []
        traits = set() if env is None else setup.read_env(self, env, readings(arguments), pixels=policy == "CnnPolicy")
        self.settings = resolve(arguments, traits)
        self._specs = replay_setup.with_goal_marked(self._specs, replay_buffer_class, self.settings)
        self.learning_rate = learning_rate if callable(learning_rate) else self.settings.learning_rate
        if _init_setup_model:
            if env is None:
                raise ValueError("Dreamer needs an environment to build its networks. Only Dreamer.load works without.")
            self._setup_model()
            self.reward_fn = reward_fn

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FOREIGN and hasattr(self, "trainer"):
            warn(f"Setting {name} has no effect on Dreamer. {FOREIGN[name]}")
        super().__setattr__(name, value)

    @property
    def learning_rate(self) -> float | Schedule:
        """The world model's rate or its schedule. Setting it takes effect at the next update."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | Schedule) -> None:
        self._learning_rate = rate if callable(rate) else checked(rate, NonNegativeFloat, "learning_rate")
        vars(self)["learning_rate"] = self._learning_rate  # For trackers, as the other `TRACKED` settings.
        self._setup_lr_schedule()

    @property
    def reward_fn(self) -> RewardFunction | str | None:
        """The reward that `learn` pursues, or None for the environment's. A model loaded without it has its name."""
        own = self.trainer.own_reward
        return None if own is None else own.name if own.reward is None else own.reward.function

    @reward_fn.setter
    def reward_fn(self, reward_fn: RewardFunction | str | None) -> None:
        self.trainer.own_reward = own_reward(reward_fn, self.policy.observation_codec)

    @property
    def _n_updates(self) -> int:
        """SB3's name for the trainer's counter."""
        return self.trainer.n_updates

    @_n_updates.setter
    def _n_updates(self, count: int) -> None:
        if hasattr(self, "trainer"):
            self.trainer.n_updates = count

    def _setup_model(self) -> None:
        setup.build_parts(self)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seeds the model's own generators, the environment and, as in SB3, those of Python, NumPy and PyTorch."""
        super().set_random_seed(seed)
        if seed is not None:
            setup.seed_model(self, seed)

    # The environment

    def fitted_env(self, env: GymEnv | str, training: bool = True) -> VecEnv:
        """`env` as a `VecEnv` with the model's spaces, or an error that says how they differ.

        If it lacks the model's `VecNormalize`, it gets a copy, whose statistics stay fixed unless `training`.
        """
        return setup.fit_env(self, env, training)

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Replaces the environment by one with the same spaces and the same number of copies.

        :param env: The new environment.
        :param force_reset: Whether the next `learn` resets it, even with `reset_num_timesteps=False`.
        """
        vec_env = self.fitted_env(env)
        if vec_env.num_envs != self.n_envs:
            raise ValueError(
                f"The model has {self.n_envs} environments, and set_env was given {vec_env.num_envs}. "
                "To change their number, use Dreamer.load(path, env)."
            )
        setup.use_env(self, vec_env)
        if force_reset:
            self._last_obs = None

    # Learning

    def learn(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str = "Dreamer",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Collects steps and trains on them. After Ctrl-C the model can be saved, and `learn` called again.

        :param total_timesteps: The calls of `env.step` to make, summed over the environments.
        :param callback: An SB3 callback, a list of them, or a function.
        :param log_interval: The episodes between two logs, or None for no logs.
        :param tb_log_name: The run's name in TensorBoard.
        :param reset_num_timesteps: Whether `num_timesteps` and schedules start again. The replay is kept either way.
        :param progress_bar: Whether to show a progress bar.
        :return: The model.
        """
        steps = (
            sys.maxsize
            if total_timesteps == math.inf
            else int(checked(total_timesteps, NonNegativeFloat, "total_timesteps"))
        )
        loop.prepare(self, steps, reset_num_timesteps)
        total_timesteps, callback = self._setup_learn(steps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        with loop.training(self, steps, callback, locals(), globals()):
            loop.alternate(self, callback, total_timesteps, log_interval)
        return self

    def _on_step(self) -> None:
        """As in SB3's off-policy algorithms, a subclass's place for what is to follow each step."""

    def dump_logs(self) -> None:
        """Writes out the `rollout/`, `time/` and `train/` figures."""
        logs.record_rollouts(self, self.trainer)
        logs.record_time(self, self._episode_num, self.num_timesteps - self._num_timesteps_at_start)
        self.logger.dump(step=self.num_timesteps)
        self._logged_episodes = self._episode_num

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        """Makes that many updates from the replay, whatever `learning_starts` is.

        :param gradient_steps: The number of updates.
        :param batch_size: The windows in each, if not the model's `batch_size`.
        """
        updates = checked(gradient_steps, NonNegativeInt, "gradient_steps")
        size = checked(batch_size, PositiveInt | None, "batch_size") or self.batch_size
        rate = self.lr_schedule(self._current_progress_remaining)
        buffer = replay_setup.with_compute_reward(self.replay_buffer, self.env, self.policy)
        self.trainer.train(updates, buffer, size, self.replay_normalizer, rate, self.logger)

    def learn_offline(
        self, n_updates: float, data: Any = None, log_interval: int | None = 500, tb_log_name: str = "Dreamer"
    ) -> Self:
        """Trains from the replay, with no environment. A schedule of the learning rate runs its course over the call.

        Under `fast`, the actor is held to the data, and the logs give the model's error on episodes that are held out.

        :param n_updates: The number of updates.
        :param data: Episodes to add to the replay first, as in `load_episodes`.
        :param log_interval: The updates between two logs, or None for no logs.
        :param tb_log_name: The run's name in TensorBoard.
        :return: The model.
        """
        count = checked(n_updates, NonNegativeInt, "n_updates")
        every = checked(log_interval, PositiveInt | None, "log_interval")
        if data is not None:
            self.load_episodes(data)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, not self._n_updates)
        for _ in loop.offline_updates(self, 0, count, every):
            pass
        return self

    def train_on(
        self, observations: Any, actions: Any, rewards: ArrayLike, terminated: ArrayLike | None = None
    ) -> None:
        """Makes one update from your own sequences, which are not stored. Each is read as an episode's beginning.

        :param observations: T + 1 observations or batches of them, as in `imagine`.
        :param actions: The T actions between them.
        :param rewards: The reward of each action: (T,), or (T, batch).
        :param terminated: In the same shape. Only the last step may be true.
        """
        batch = training_batch(self.policy, observations, actions, rewards, terminated)
        # The first rate: a schedule belongs to `learn`, which may have left it at 0.
        self.trainer.train_on(batch, self.lr_schedule(1.0), self.logger)

    # Using the model

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | bool | None = None,
        deterministic: bool = False,
        *,
        action_masks: ArrayLike | None = None,
        explore: bool = False,
        task: ArrayLike | None = None,
    ) -> tuple[np.ndarray, State]:
        """Chooses actions. The policy is recurrent: pass the returned state to the next call.

        :param observation: One observation or a batch, as the environment or as `make_env(env)` gives it.
        :param state: What the previous call returned, or None at first.
        :param episode_start: For each environment, whether the observation is an episode's first.
        :param deterministic: Whether to take the modes of the latent state and of the actor.
        :param action_masks: The legal actions, as in sb3-contrib. Without them, a model that has learned masks guesses.
        :param explore: Whether to use the explorer's actor, and not the task's.
        :param task: A task vector, or one for each environment, as in `adapt`. None is the environment's own task.
        :return: The action and the next state. A batch of Dict or Tuple actions is an array of objects.
        """
        return self.policy.predict(
            observation, state, episode_start, deterministic, action_masks=action_masks, explore=explore, task=task
        )

    def value(self, state: State, task: ArrayLike | None = None) -> np.ndarray:
        """The discounted return that the critic expects of the task's actor.

        :param state: A state that `predict` returned.
        :param task: As in `predict`.
        :return: One value for each environment.
        """
        return self.policy.value(state, task)

    def with_action(self, state: State, action: Any) -> State:
        """The state to pass to the next `predict`, if you take another action than the one that it chose.

        :param state: A state that `predict` returned. It is not changed.
        :param action: The action that the environment gets, or one for each environment.
        :return: The state that remembers this action.
        """
        return queries.with_action(self.policy, state, action)

    def imagine(
        self,
        observations: Any = None,
        actions: Any = None,
        deterministic: bool = True,
        *,
        samples: int | None = None,
        state: State | None = None,
        steps: int | None = None,
        task: ArrayLike | None = None,
        decode: bool = True,
    ) -> Prediction:
        """Starts from observations or from a `state`, and predicts the outcome of each further action.

        :param observations: P observations from an episode's start, each as `predict` takes it, in a list. An array
            with time first, or a dict of them, will do too.
        :param actions: Action t follows observation t, so the first P - 1 are only watched. From a `state`, all are
            predicted. A batch of plans, as (steps, plans, ...), may share a single start.
        :param deterministic: Whether to take the modes of the latent states and of the actor.
        :param samples: The number of futures to draw, whatever `deterministic` is. They make a new first axis.
        :param state: What `predict` returned, in place of `observations`.
        :param steps: The number of steps to predict. The policy acts where `actions` run out. From a `state` with no
            `actions`, it begins with the action that `predict` returned.
        :param task: The policy's task vector, as in `predict`.
        :param decode: Whether to predict observations too. With images, that takes most of the time.
        :return: One prediction for each step.
        """
        samples, steps = checked(samples, PositiveInt | None, "samples"), checked(steps, PositiveInt | None, "steps")
        return queries.imagine(self.policy, observations, actions, deterministic, samples, state, steps, task, decode)

    def intrinsic_reward(self, observations: Any, actions: Any) -> np.ndarray:
        """What the explorer makes of each step, before it is standardised. Empowerment is in nats.

        :param observations: P observations from an episode's start, as in `imagine`.
        :param actions: At least P - 1 actions. The outcomes of further ones are imagined.
        :return: The reward of each action: (steps,), or (steps, batch). An empowerment is that of the state reached.
        """
        return queries.intrinsic_reward(self.policy, observations, actions)

    @property
    def start_states(self) -> SequenceReplayBuffer:
        """Where `adapt` and `dream_env` start: the replay, or while it is empty the rows that the model's file had."""
        saved = self._saved_starts
        return self.replay_buffer if saved is None or self.replay_buffer.can_sample() else saved

    def dream_env(self, n_envs: int = 1, length: int = 50) -> VecEnv:
        """The world model as a `VecEnv` with the environment's spaces. Its episodes start from replayed states.

        :param n_envs: The number of copies.
        :param length: The steps after which an episode is truncated. The model's errors add up along them.
        :return: The environment.
        """
        n_envs, length = checked(n_envs, PositiveInt, "n_envs"), checked(length, PositiveInt, "length")

        def as_batch(windows: Windows) -> Batch:
            return self.learner.batch(normalize(windows, self.replay_normalizer))

        return VecMonitor(DreamEnv(self.policy, lambda: self.start_states, as_batch, n_envs, length))

    def export(self, path: str | os.PathLike, opset: int | None = None) -> None:
        """Writes `predict(deterministic=True)`, with `VecNormalize`, as one file that runs without this package.

        :param path: A name that ends in ".onnx", or in ".pt2" for `torch.export`.
        :param opset: The version of ONNX's operators, if not torch's default.
        """
        opset = checked(opset, PositiveInt | None, "opset")
        if self._normalized_keys and self.replay_normalizer is None:
            warn("As `predict` does, the exported policy takes observations after VecNormalize.")
        with default_modes():
            export(self.policy, Path(path), opset, scales(self.replay_normalizer))

    # Putting the world model to new uses

    def adapt(
        self, reward_fn: RewardFunction, n_updates: int, tasks: ArrayLike | None = None, *, keep: bool = False
    ) -> None:
        """Retrains the task's actor and critic for a new reward, inside the world model, which does not change.

        The scale of the returns and the entropy weight start afresh, unless the last update had the same `reward_fn`.

        :param reward_fn: Takes an `Imagined` of N rollouts of H steps, and returns the (H, N) rewards of the steps.
        :param n_updates: The number of updates. Their rollouts start from replayed states.
        :param tasks: Task vectors as rows, of which each rollout draws one. It needs `policy_kwargs["task_size"]`.
        :param keep: Whether it becomes the model's `reward_fn`, so that `learn` goes on with it.
        """
        if checked(keep, bool, "keep") and tasks is not None:
            raise ValueError("keep=True does not go with tasks: learn collects for one task alone. Leave one out.")
        if not callable(reward_fn):
            raise TypeError(f"reward_fn must be a function of an Imagined, but is {reward_fn!r}.")
        loop.adapt(self, reward_fn, checked(n_updates, NonNegativeInt, "n_updates"), tasks)
        if keep:
            self.reward_fn = reward_fn

    def freeze(self, *parts: Part) -> None:
        """Stops parts from training. Their weights stay bit-identical, and gradients still pass through them.

        :param parts: "posterior" (all that gives an observed state: encoder, recurrent cell and posterior), "prior",
            "decoder" (the representation), "heads" (reward, cost, continue, masks), "world" (those four), or "behavior"
            (all actors, critics and explorers, which leaves the world model to train alone).
        """
        if not parts:
            raise ValueError("freeze needs the parts to freeze, such as freeze('world').")
        set_frozen(self, self.learner.optimizers.frozen | expand_parts(parts))

    def thaw(self, *parts: Part) -> None:
        """Undoes `freeze`, for these parts or, with none given, for all."""
        set_frozen(self, self.learner.optimizers.frozen - expand_parts(parts) if parts else frozenset())

    def attach(self, name: str, module: nn.Module, detach: bool = False) -> None:
        """Trains your own module in every update, at the world model's rate. It is saved with the model.

        :param name: The name of its loss in the logs, and its key in `attached`.
        :param module: Its `forward` takes an `Observed` and returns a scalar loss, or a dict of them.
        :param detach: Whether it reads detached states. Otherwise its loss shapes the world model too.
        """
        self.learner.attach(name, module, checked(detach, bool, "detach"))

    @property
    def attached(self) -> dict[str, nn.Module]:
        """The modules given to `attach`, by name."""
        return {name: attachment.module for name, attachment in self.learner.attachments.items()}

    @property
    def sizes(self) -> Sizes:
        """The widths that a module for `attach` needs: `feature`, `deter`, `stoch`, `embed` and `action.size`."""
        return self.policy.agent.sizes

    # Saving and loading

    def __getstate__(self) -> dict[str, Any]:
        # A logger has open files, and what callbacks hold belongs to the `learn` that is running.
        fresh = {"_logger": Logger(None, []), "_custom_logger": False, "after_learning": ExitStack()}
        return vars(self) | fresh | {"_normalizer_links": normalizer_links(self.env)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        restore_normalizer_links(vars(self).pop("_normalizer_links", ()))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *TRACKED, "_logged_episodes"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "learner"], []

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Saves all training state but the replay. The file at `path` is replaced only by a whole new one.

        :param path: A path, which gets ".zip" if it has no suffix, or a binary file.
        :param exclude: Attributes to leave out.
        :param include: Attributes to add. "replay_buffer" puts the replay into the same file. "start_states" puts in
            its newest 16 MB, for `adapt` and `dream_env` only.
        """
        if isinstance(exclude, str) or isinstance(include, str):
            raise TypeError("exclude and include must be lists of names, such as include=['replay_buffer'].")
        with writing(path, ".zip") as archive:
            persistence.write(archive, self, set(exclude or ()), set(include or ()))

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | str | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        allow_pickle: bool = False,
        keep_paths: bool = True,
        new_run: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Builds a model from a file. No code from the file runs unless `allow_pickle` is set.

        :param path: A path, with or without ".zip", a binary file, or "hf:user/repository" on the Hugging Face Hub.
        :param env: The environment to go on training in, with any number of copies. `predict` needs none.
        :param device: "cpu", "cuda" or "auto".
        :param custom_objects: Values to use in place of the file's, such as `{"exploration": MyExplorer}`.
        :param print_system_info: Whether to print this machine's versions and those in the file.
        :param force_reset: Whether the next `learn` resets the environment.
        :param allow_pickle: Whether to unpickle your own classes, if the model has any. That can run any code.
        :param keep_paths: Whether to keep the file's `tensorboard_log` and replay folder. One from the Hub never does.
        :param new_run: For fine-tuning: steps and schedules start from 0, without the file's replay and paths.
        :param kwargs: Arguments of `Dreamer` to change. One that the weights would not fit is refused by name.
        :return: The model.
        """
        saved = persistence.SavedModel(path, custom_objects or {}, kwargs, allow_pickle, keep_paths, new_run)
        if print_system_info:
            saved.print_system_info()
        model = cls("MlpPolicy", None, device=device, _init_setup_model=False)
        saved.load_into(model, env, force_reset)
        return model

    def save_replay_buffer(self, path: File) -> None:
        """Saves the filled part of the replay, atomically.

        :param path: A path or a binary file. As in SB3, a path with no suffix gets ".pkl", but nothing is pickled.
        """
        with writing(path, ".pkl") as archive:
            write_replay(self.replay_buffer, archive)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replaces the replay by a saved one, which may come from any number of environments.

        :param path: A path, with or without ".pkl", or a binary file.
        :param truncate_last_traj: Whether episodes that were under way end there. Pass False only if the environments
            go on from the very step at which the replay was saved.
        """
        buffer = setup.empty_replay(self)
        with reading(path, ".pkl", "replay") as archive:
            read_replay(buffer, archive, continues=not truncate_last_traj)
        self.replay_buffer = buffer

    def load_episodes(self, data: Any) -> None:
        """Adds recorded episodes to the replay, such as demonstrations. If one is faulty, none is added.

        :param data: An `.npz` file, a folder of them, a Minari data set, "minari:<its id>", an SB3 `ReplayBuffer`, a
            dict of transitions, or a list of those.
        """
        replay_setup.load_episodes(self.replay_buffer, self.policy, data)

    def save_episodes(self, folder: str | os.PathLike) -> None:
        """Writes each episode of the replay as an `.npz` file.

        :param folder: A folder that holds no `.npz` file yet.
        """
        replay_setup.save_episodes(self.replay_buffer, self.policy, folder)
