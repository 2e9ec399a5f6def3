"""Sets up a new or a loaded model: its environment, its parts and its seeds."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_dreamer.arguments import check_actions
from sb3_dreamer.config import PolicySettings
from sb3_dreamer.config.validation import NonNegativeInt, PositiveInt, checked
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.queries.dream_env import DreamEnv
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.training import replay_setup, summary
from sb3_dreamer.training.attributes import update_tracked
from sb3_dreamer.training.collector import Collector
from sb3_dreamer.training.env_setup import (
    as_vec_env,
    check_rollouts,
    describe_env,
    innermost,
    is_spaces_only,
    require_image,
    with_matching_spaces,
)
from sb3_dreamer.training.trainer import Trainer
from sb3_dreamer.training.vec_normalize import find_normalizer, normalizer_to_data, warn_of_other_keys, with_statistics

if TYPE_CHECKING:
    from sb3_dreamer.dreamer import Dreamer


def read_env(model: "Dreamer", env: GymEnv | str, asked: PolicySettings, pixels: bool) -> set[str]:
    """Gives a new model its environment and spaces. Returns the traits by which a preset chooses defaults."""
    use_env(model, vec_env := as_vec_env(env, pixels))
    described = describe_env(vec_env, asked, model.replay_normalizer)
    if pixels:
        require_image(described)
    model.observation_space, model.action_space, model._specs, model._normalized_keys, traits = described
    model.env = None if is_spaces_only(env) else vec_env
    return traits


def use_env(model: "Dreamer", env: VecEnv) -> None:
    model.env, model.n_envs, model._vec_normalize_env = env, env.num_envs, unwrap_vec_normalize(env)
    model.replay_normalizer = find_normalizer(env)


def fit_env(model: "Dreamer", env: GymEnv | str, training: bool) -> VecEnv:
    """See `Dreamer.fitted_env`."""
    pixels = any(spec.kind == "image" for spec in model._specs.values())
    vec_env = as_vec_env(env, pixels)
    if isinstance(inner := innermost(vec_env), DreamEnv) and inner.policy is model.policy:
        return vec_env  # Its values are normalised already.
    vec_env = with_statistics(vec_env, normalizer_to_data(model.replay_normalizer), training)
    vec_env = with_matching_spaces(vec_env, model.observation_space, model.action_space)
    warn_of_other_keys(vec_env, model._normalized_keys)
    return vec_env


@default_modes()
def build_parts(model: "Dreamer") -> None:
    model.seed = checked(model.seed, NonNegativeInt | None, "seed")
    model.verbose = checked(int(model.verbose) if isinstance(model.verbose, bool) else model.verbose, int, "verbose")
    model._stats_window_size = checked(model._stats_window_size, PositiveInt, "stats_window_size")
    if model.ep_info_buffer is not None:
        model.ep_info_buffer = deque(model.ep_info_buffer, model._stats_window_size)
        model.ep_success_buffer = deque(model.ep_success_buffer or (), model._stats_window_size)
    if ranks.rank():
        model.verbose, model.tensorboard_log = 0, None
    check_rollouts(model.settings, model.n_envs)
    update_tracked(model)
    BaseAlgorithm.set_random_seed(model, model.seed)
    model.policy = model.policy_class(model.observation_space, model.action_space, model.settings, model._specs)
    check_actions(model.settings, model.policy.action_codec.spec)
    model.policy.observation_codec.normalized = model._normalized_keys
    model.policy.to(model.device)
    model.learner = Learner(model.policy.agent, model.device)
    model.trainer = Trainer(model.learner)
    model._collector = Collector(model.policy)
    model._collector.noise_process(model.action_noise)  # Refuses an `ActionNoise` that does not fit.
    model.replay_buffer = empty_replay(model)
    if model.seed is None:
        _seed_generators(model, int(torch.randint(2**62, ())))
    else:
        seed_model(model, model.seed)
    model._logger = Logger(None, [])  # So that `train` works before `learn` has set one up.
    summary.warn_of_unbounded_actions(model.policy)
    if model.verbose >= 1:
        print(summary.describe(model.policy, model.learner, model.replay_buffer))


def empty_replay(model: "Dreamer") -> SequenceReplayBuffer:
    options = dict(model.replay_buffer_kwargs or {})
    buffer = replay_setup.new_buffer(model.policy, model.n_envs, model.replay_buffer_class, options)
    return replay_setup.with_compute_reward(buffer, model.env, model.policy)


def seed_model(model: "Dreamer", seed: int, env_offset: int = 0) -> None:
    _seed_generators(model, seed)
    if model.env is not None:
        model.env.seed(seed + env_offset + ranks.rank() * model.env.num_envs)


def runtimes(model: "Dreamer") -> dict[str, Runtime]:
    return {"update": model.learner.runtime, "collect": model._collector.draws, "predict": model.policy.draws}


def _seed_generators(model: "Dreamer", seed: int) -> None:
    """Gives each generator of each rank a stream of its own."""
    *seeds, replay_seed = np.random.SeedSequence([seed, ranks.rank()]).generate_state(4).tolist()
    for runtime, own_seed in zip(runtimes(model).values(), seeds, strict=True):
        runtime.generator.manual_seed(own_seed)
    model.replay_buffer.generator = np.random.default_rng(replay_seed)
