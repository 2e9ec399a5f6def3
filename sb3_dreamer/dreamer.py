"""The Stable-Baselines3 algorithm: it collects, logs and saves. Updates and their mathematics are elsewhere."""

import math
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_dreamer.algorithm import persistence, summary, torchrun
from sb3_dreamer.algorithm.action_noise import NoiseProcess
from sb3_dreamer.algorithm.batches import Feeder
from sb3_dreamer.algorithm.collector import Acting, Collector
from sb3_dreamer.algorithm.env_setup import as_vec_env, fitted, is_spaces_only, offers_masks
from sb3_dreamer.algorithm.exchange import DataMethods
from sb3_dreamer.algorithm.reuse import WorldModelMethods
from sb3_dreamer.algorithm.vec_normalize import find_normalizer, normalized_keys
from sb3_dreamer.configure.arguments import NO_NOISE, readings, resolve, traits_of
from sb3_dreamer.configure.ignored import refuse_ignored
from sb3_dreamer.envs.minigrid import holds_minigrid
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.policies import DreamerPolicy, State
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.replay.file import read_replay, write_replay
from sb3_dreamer.replay.store import Column
from sb3_dreamer.saving.files import File, reading, writing
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.settings.validation import Count, Natural, Weight, check_keys, checked, suggestion
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.observations import observation_specs
from sb3_dreamer.spaces.structure import adapted_space
from sb3_dreamer.utils.interrupts import uninterrupted
from sb3_dreamer.world.specs import ObservationSpec

_UNSEEN_ENDS = (
    "An episode has terminated, but these settings do not predict termination, so the agent will neither seek nor "
    "avoid it. Pass model_kwargs={'continue_head': True}."
)


def _setting(name: str) -> property:
    return property(lambda self: getattr(self.settings, name), doc=f"`settings.{name}`, which is read-only.")


class Dreamer(WorldModelMethods, DataMethods):
    """Learns a model of the environment, and learns to act inside that model.

    An argument that is None takes the preset's value. The outcome is `model.settings`.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy". The networks follow the observation space under all
        three. "CnnPolicy" asks for pixels when `env` is an id, and otherwise requires an image or a grid.
    :param env: An id, which goes through `make_env`, a `gymnasium.Env`, a `VectorEnv` or a `VecEnv`. For
        `learn_offline` alone, anything with the two spaces will do, such as a Minari data set.
    :param preset: "fast", a small model that learns on a laptop, or a published recipe: "v3", "v2", "v1", "minatar",
        "genrl" or "empowerment".
    :param size: The networks' widths: "1M", "12M", "25M", "50M", "100M", "200M" or "400M".
    :param exploration: Who collects the data: "greedy", "random", "disag", "disag_info", "disag_noise",
        "empow_step", "empow_open", "empow_state", "empow_action", "empow_step_action", "empow_vim" or a subclass of
        `Explorer`.
    :param exploration_kwargs: `intrinsic_weight`, `task_weight`, `shared_behavior` and the explorer's own options.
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
        `train_ratio / (batch_size * batch_length)` updates.
    :param horizon: The steps of an imagined rollout.
    :param gamma: The discount.
    :param action_noise: A dict of `kind`, `amount`, `half_life`, `floor` and `evaluation`, or an SB3 `ActionNoise`.
    :param replay_buffer_class: A subclass of `SequenceReplayBuffer`.
    :param replay_buffer_kwargs: `folder` keeps the replay on disk, and `compress` compresses its frames.
    :param policy_kwargs: The shapes of encoder, decoder, actor and critic, and how observation keys are read.
    :param model_kwargs: The latent state, the heads and the world model's loss.
    :param actor_critic_kwargs: Learning in imagination.
    :param schedule_kwargs: When updates are made, and on which windows.
    :param precision: The format of matrix products: "float32", "bfloat16", or "auto" for bfloat16 where it is faster.
    :param compile: Whether to use `torch.compile`. "auto" does for runs that are long enough to repay it.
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
    gamma = _setting("gamma")
    batch_size = _setting("batch_size")
    batch_length = _setting("batch_length")
    buffer_size = _setting("buffer_size")
    learning_starts = _setting("learning_starts")
    train_ratio = _setting("train_ratio")
    horizon = _setting("horizon")
    explore_until = _setting("explore_until")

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
        horizon: int | None = None,
        gamma: float | None = None,
        action_noise: ActionNoise | dict[str, Any] | None = None,
        replay_buffer_class: type[SequenceReplayBuffer] | None = None,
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
        check_keys(unknown, [*persistence.SETTINGS, *persistence.OPTIONS, "device"], "the arguments of Dreamer")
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
        self._noise: NoiseProcess | None = None
        self._specs: dict[str, ObservationSpec] = {}
        self._normalizer: VecNormalize | None = None
        self._normalized_keys: list[str] = []
        self._lifetime_steps, self._skipped_in_a_row = 0, 0
        self._update_credit, self._updates_due, self._started = 0.0, 0, False
        self._cleanups = ExitStack()  # What a callback holds until `learn` ends, in whatever way.
        traits: set[str] = set()
        if env is not None:
            self._use_env(vec_env := as_vec_env(env, pixels=policy == "CnnPolicy"))
            self._read_spaces(readings(arguments), needs_image=policy == "CnnPolicy")
            traits = traits_of(ActionCodec(self.action_space).spec, offers_masks(vec_env))
            self.env = None if is_spaces_only(env) else vec_env
        self.settings = resolve(arguments, traits)
        self.learning_rate = learning_rate if callable(learning_rate) else self.settings.learning_rate
        if _init_setup_model:
            if env is None:
                raise ValueError("Dreamer needs an environment to build its networks. Only Dreamer.load works without.")
            self._setup_model()
            refuse_ignored(arguments, self.settings, self._specs, self.policy.action_codec.spec)

    @property
    def learning_rate(self) -> float | Schedule:
        """The world model's rate or its schedule. Setting it takes effect at the next update."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | Schedule) -> None:
        self._learning_rate = rate if callable(rate) else checked(rate, Weight, "learning_rate")
        self._setup_lr_schedule()

    def _use_env(self, env: VecEnv) -> None:
        self.env, self.n_envs, self._vec_normalize_env = env, env.num_envs, unwrap_vec_normalize(env)
        self._normalizer = find_normalizer(env)

    def _read_spaces(self, asked: PolicySettings, needs_image: bool) -> None:
        assert self.env is not None
        self.observation_space, self.action_space = adapted_space(self.env.observation_space), self.env.action_space
        self._normalized_keys = normalized_keys(self._vec_normalize_env)
        normalized = normalized_keys(self._normalizer)
        space, minigrid = self.observation_space, holds_minigrid(self.env)
        self._specs = observation_specs(space, asked.observations, normalized, minigrid, asked.bernoulli)
        if needs_image and not any(len(spec.shape) >= 2 for spec in self._specs.values()):
            raise ValueError(
                f"'CnnPolicy' needs an image or a grid, but the observation space is {self.observation_space}. Use "
                "'MlpPolicy', or learn from rendered frames with Dreamer('CnnPolicy', make_env(env_id, pixels=True))."
            )

    def _setup_model(self) -> None:
        self.seed = checked(self.seed, Natural | None, "seed")
        self.verbose = checked(int(self.verbose) if isinstance(self.verbose, bool) else self.verbose, int, "verbose")
        self._stats_window_size = checked(self._stats_window_size, Count, "stats_window_size")
        if self.ep_info_buffer is not None:
            self.ep_info_buffer = deque(self.ep_info_buffer, self._stats_window_size)
            self.ep_success_buffer = deque(self.ep_success_buffer or (), self._stats_window_size)
        if ranks.rank():
            self.verbose, self.tensorboard_log = 0, None
        if not self._lifetime_steps:
            super().set_random_seed(self.seed)
        if self.seed is not None:
            self._seed_env(self.seed + self._lifetime_steps)  # A resumed run must not meet its first episodes again.
        self.policy = self.policy_class(self.observation_space, self.action_space, self.settings, self._specs)
        self.policy.to(self.device)
        self.learner = Learner(self.policy.agent, self.device)
        self._collector = Collector(self.policy)
        self._feeder = Feeder(self.learner, ahead=self.device.type == "cuda")
        self.replay_buffer = self._new_buffer()
        self._seed_generators(int(torch.randint(2**62, ())) if self.seed is None else self.seed)
        self._logger = Logger(None, [])  # So that `train` works before `learn` has set one up.
        if self.policy.action_codec.unbounded:
            warnings.warn(
                f"The action space {self.action_space} lacks bounds. Dreamer keeps such actions between -1 and 1, or "
                "within 2 of their one bound. Give the space finite bounds to choose the range.",
                stacklevel=3,
            )
        self._acting()  # Refuses an `ActionNoise` that does not fit.
        if self.verbose >= 1:
            print(summary.describe(self.policy, self.learner, self.replay_buffer))

    def _new_buffer(self) -> SequenceReplayBuffer:
        agent, codec = self.policy.agent, self.policy.observation_codec
        buffer_class = self.replay_buffer_class or SequenceReplayBuffer
        if not (isinstance(buffer_class, type) and issubclass(buffer_class, SequenceReplayBuffer)):
            raise TypeError(f"replay_buffer_class must be a subclass of SequenceReplayBuffer, but is {buffer_class}.")
        if buffer_class is SequenceReplayBuffer:
            known = "folder", "compress", "sampler_class", "sampler_kwargs"
            check_keys(self.replay_buffer_kwargs, known, "replay_buffer_kwargs")
        state = {key: x.numpy() for key, x in agent.world.rssm.pack(torch.zeros(agent.sizes.feature)).items()}
        observation = {key: Column(spec.shape, codec.dtypes[key]) for key, spec in codec.specs.items()}
        buffer = buffer_class(
            self.settings.buffer_size,
            observation,
            agent.sizes.action.size,
            {key: Column(x.shape, x.dtype) for key, x in state.items()},
            self.n_envs,
            self.settings.batch_length,
            self.settings.schedule_kwargs,
            **self.replay_buffer_kwargs,
        )
        if self.settings.policy_kwargs.action_masks:
            buffer.store_action_masks(len(self.policy.action_codec.mask_order))
        return buffer

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._seed_env(seed)
            self._seed_generators(seed)

    def _seed_env(self, seed: int) -> None:
        if self.env is not None:
            self.env.seed(seed + ranks.rank() * self.env.num_envs)

    def _seed_generators(self, seed: int) -> None:
        *seeds, replay_seed = np.random.SeedSequence([seed, ranks.rank()]).generate_state(4).tolist()
        for runtime, own_seed in zip(persistence.runtimes(self).values(), seeds, strict=True):
            runtime.generator.manual_seed(own_seed)
        self.replay_buffer.generator = np.random.default_rng(replay_seed)

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return as_vec_env(env, monitor=monitor_wrapper)

    def _fitted_env(self, env: GymEnv | str) -> VecEnv:
        pixels = any(spec.kind == "image" for spec in self._specs.values())
        vec_env = fitted(as_vec_env(env, pixels), self.observation_space, self.action_space)
        if (keys := normalized_keys(unwrap_vec_normalize(vec_env))) != self._normalized_keys:
            warnings.warn(
                f"The model was trained with VecNormalize on {self._normalized_keys or 'no key'}, and this "
                f"environment has it on {keys or 'no key'}.",
                stacklevel=3,
            )
        return vec_env

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        """Replaces the environment by one with the same spaces and the same number of copies.

        :param env: The new environment.
        :param force_reset: Whether the next `learn` resets it, even with `reset_num_timesteps=False`.
        """
        vec_env = self._fitted_env(env)
        if vec_env.num_envs != self.n_envs:
            raise ValueError(
                f"The model has {self.n_envs} environments, and set_env was given {vec_env.num_envs}. "
                "To change their number, use Dreamer.load(path, env)."
            )
        self._use_env(vec_env)
        if force_reset:
            self._last_obs = None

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
        steps = sys.maxsize if total_timesteps == math.inf else int(checked(total_timesteps, Weight, "total_timesteps"))
        if self.env is None:
            raise ValueError("The model has no environment. Pass one to Dreamer.load(path, env), or call set_env(env).")
        self._prepare_run(steps)
        if reset_num_timesteps or self._last_obs is None:
            self._collector.forget()
        total_timesteps, callback = self._setup_learn(steps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        with self._cleanups:
            callback.on_training_start(locals(), globals())
            try:
                self._catch_up()
                while self.num_timesteps < total_timesteps and self._collect_step(
                    callback, total_timesteps, log_interval
                ):
                    self._catch_up()
            except KeyboardInterrupt:
                # Callbacks close what they opened here: without it, a progress bar would block the next one.
                callback.on_training_end()
                raise
            callback.on_training_end()
        return self

    def _prepare_run(self, steps: int) -> None:
        if self.settings.policy_kwargs.action_masks and self.env is not None and not offers_masks(self.env):
            raise ValueError("The model learns action masks, but the environment has no method action_masks().")
        if self._n_updates and not self.replay_buffer.size():
            warnings.warn(
                "The model continues with an empty replay, and may forget what it learned. Save the replay with "
                "save_replay_buffer(), and restore it with load_replay_buffer().",
                stacklevel=3,
            )
        summary.check_memory(self.replay_buffer, steps)
        initial = 0 if self._started else self.settings.schedule_kwargs.initial_updates
        self.learner.plan(steps * self._updates_per_step + initial)
        if self.verbose >= 1:
            print(summary.COMPILATION[self.learner.runtime.level])

    def _collect_step(self, callback: BaseCallback, total_timesteps: int, log_interval: int | None) -> bool:
        """Stores one step of every environment. Returns whether the callback wants training to go on."""
        env, buffer = self.env, self.replay_buffer
        assert env is not None
        callback.on_rollout_start()
        starts, episodes = self._last_episode_starts, self._episode_num
        if starts is None or self._collector.lost_track(env, self._normalizer):
            self._last_obs, starts = env.reset(), np.ones(env.num_envs, bool)  # type: ignore[assignment]
        try:
            actions, new_obs, rewards, dones, infos, steps, starts = self._collector.step(
                env, self._normalizer, self._last_obs, starts, self._acting(), self.learner.runtime, self.num_timesteps
            )
            with uninterrupted():
                buffer.add(steps)
                self._last_obs, self._last_episode_starts = new_obs, starts
                self.num_timesteps += env.num_envs
                self._lifetime_steps += env.num_envs
                self._episode_num += int(steps.done.sum())
                if self._ready:
                    self._update_credit += env.num_envs * self._updates_per_step
        except BaseException:
            # The environments may be a step ahead of the replay, so the next `learn` must reset them.
            self._last_obs = None
            raise
        if steps.terminal.any() and not self.settings.model_kwargs.continue_head:
            warnings.warn(_UNSEEN_ENDS, stacklevel=3)
        self._update_info_buffer(infos, dones)
        self._update_current_progress_remaining(min(self.num_timesteps, total_timesteps), total_timesteps)
        callback.update_locals(locals())
        if not ranks.all_agree(callback.on_step()):
            return False
        if log_interval and self._episode_num // log_interval > episodes // log_interval:
            self.dump_logs()
        callback.on_rollout_end()
        return True

    def _passed(self, every: int) -> bool:
        """Whether the last step has taken `num_timesteps` to a multiple of `every`, or past one."""
        return self.num_timesteps // every > (self.num_timesteps - self.n_envs) // every

    def _acting(self) -> Acting:
        if self.action_noise is None:
            self._noise = None
        elif self._noise is None or self._noise.noise is not self.action_noise:
            self._noise = NoiseProcess(self.action_noise, self.policy.action_codec.spec.continuous)
        uniform = self.settings.schedule_kwargs.random_start and not (self._n_updates or self._ready)
        return Acting(self._exploring, uniform, self._lifetime_steps, self._noise)

    def dump_logs(self) -> None:
        """Writes out the `rollout/`, `time/` and `train/` figures."""
        elapsed = max((time.time_ns() - self.start_time) / 1e9, sys.float_info.epsilon)
        record = self.logger.record
        if self.ep_info_buffer:
            record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        if self.policy.agent.exploration.explores:
            collector = summary.exploration_name(self.settings.exploration) if self._exploring else "task"
            record("rollout/collector", collector, exclude="tensorboard")
            record("rollout/exploring", int(self._exploring))
        record("time/episodes", self._episode_num, exclude="tensorboard")
        record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed))
        record("time/time_elapsed", int(elapsed), exclude="tensorboard")
        record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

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

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "learner"], []

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Saves all training state but the replay. The file at `path` is replaced only by a whole new one.

        :param path: A path, which gets ".zip" if it has no suffix, or a binary file.
        :param exclude: Attributes to leave out.
        :param include: Attributes to add. "replay_buffer" puts the replay into the same file.
        """
        persistence.save(self, path, exclude or (), include or ())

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
        **kwargs: Any,
    ) -> Self:
        """Builds a model from a file. No code from the file runs unless `allow_pickle` is set.

        :param path: A path, with or without ".zip", or a binary file.
        :param env: The environment to go on training in, with any number of copies. `predict` needs none.
        :param device: "cpu", "cuda" or "auto".
        :param custom_objects: Values to use in place of the file's, such as `{"exploration": MyExplorer}`.
        :param print_system_info: Whether to print this machine's versions and those in the file.
        :param force_reset: Whether the next `learn` resets the environment.
        :param allow_pickle: Whether to unpickle your own classes, if the model has any. That can run any code.
        :param kwargs: Arguments of `Dreamer` to change. One that the weights would not fit is refused by name.
        :return: The model.
        """
        model = cls("MlpPolicy", None, device=device, _init_setup_model=False)
        persistence.load(model, path, env, custom_objects or {}, print_system_info, force_reset, allow_pickle, kwargs)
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
        buffer = self._new_buffer()
        with reading(path, ".pkl", "replay") as archive:
            read_replay(buffer, archive, continues=not truncate_last_traj)
        self.replay_buffer = buffer
