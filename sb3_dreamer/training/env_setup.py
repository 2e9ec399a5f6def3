"""Whatever a user passes as `env`, as a `VecEnv` that fits the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_dreamer.config import PolicySettings, Settings
from sb3_dreamer.envs import make_env
from sb3_dreamer.envs.contract import Conforming
from sb3_dreamer.envs.minigrid import holds_minigrid, recorded_space
from sb3_dreamer.envs.time_limits import has_long_episodes
from sb3_dreamer.envs.vector import FromVectorEnv
from sb3_dreamer.nn import ranks
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.observations import observation_specs
from sb3_dreamer.spaces.structure import adapted_space, leaves
from sb3_dreamer.training.vec_normalize import normalized_keys
from sb3_dreamer.world.specs import ObservationSpec
from sb3_dreamer.world.tabular import is_tabular


class _SpacesOnly(gym.Env):
    def __init__(self, source: Any) -> None:
        self.observation_space, self.action_space = recorded_space(source), source.action_space


def is_spaces_only(env: Any) -> bool:
    """Whether it has an environment's spaces but cannot step, as a Minari data set."""
    return hasattr(env, "observation_space") and hasattr(env, "action_space") and not hasattr(env, "step")


def innermost(env: VecEnv) -> VecEnv:
    """Unlike `unwrapped`, it stops at an adapter whose `venv` is a simulator that knows nothing of SB3."""
    while isinstance(env, VecEnvWrapper) and isinstance(env.venv, VecEnv):
        env = env.venv
    return env


def offers_masks(env: VecEnv) -> bool:
    inner = innermost(env)
    try:
        if type(inner).has_attr in (VecEnv.has_attr, VecEnvWrapper.has_attr):
            # The inherited `has_attr` says yes to everything if `get_attr` is a stub that returns None.
            return all(map(callable, env.get_attr("action_masks")))
        return env.has_attr("action_masks")
    except Exception:  # A VecEnv that was written by hand may refuse in any way, since SB3 never asks it this.
        return False


def require_masks(settings: Settings, env: VecEnv) -> None:
    if settings.policy_kwargs.action_masks and not offers_masks(env):
        raise ValueError(
            "The model learns action masks, but the environment has no method action_masks(). If they are in its info "
            "or its observation, pass make_env(env, mask_key=...)."
        )


class EnvDescription(NamedTuple):
    """All that a new model is built from."""

    observation_space: spaces.Space
    action_space: spaces.Space
    specs: dict[str, ObservationSpec]
    """How each observation key is read."""
    normalized_keys: list[str]
    """The keys that the environment's `VecNormalize` changes."""
    traits: set[str]
    """All that a default may depend on."""


def describe_env(env: VecEnv, asked: PolicySettings, normalizer: VecNormalize | None = None) -> EnvDescription:
    """`normalizer` is the one that is undone for the replay."""
    space = adapted_space(env.observation_space)
    undone, minigrid = normalized_keys(normalizer), holds_minigrid(env)
    specs = observation_specs(space, asked.observations, undone, minigrid, asked.bernoulli)
    normalized = normalized_keys(unwrap_vec_normalize(env))
    return EnvDescription(space, env.action_space, specs, normalized, _traits(env, specs))


def require_image(env: EnvDescription) -> None:
    if not any(len(spec.shape) >= 2 for spec in env.specs.values()):
        raise ValueError(
            f"'CnnPolicy' needs an image or a grid, but the observation space is {env.observation_space}. Use "
            "'MlpPolicy', or learn from rendered frames with Dreamer('CnnPolicy', make_env(env_id, pixels=True))."
        )


def _traits(env: VecEnv, observations: Mapping[str, ObservationSpec]) -> set[str]:
    action = ActionCodec(env.action_space).spec
    traits = {"discrete" if action.groups else "continuous"}
    if action.groups and offers_masks(env):
        traits.add("masked")
    if all(spec.kind == "vector" or len(spec.shape) < 2 for spec in observations.values()):
        traits.add("flat")
    if sum(spec.size for spec in observations.values() if spec.kind == "vector") > 32:
        traits.add("wide")
    if is_tabular(observations, action):
        traits.add("tabular")
    if has_long_episodes(env):
        traits.add("long")
    return traits


def as_vec_env(env: Any, pixels: bool = False) -> VecEnv:
    """Unlike in SB3, images are not transposed. `pixels` applies to an id only."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        return FromVectorEnv(env)
    if is_spaces_only(env):
        env = _SpacesOnly(env)
    single = Conforming(make_env(env, pixels=pixels and isinstance(env, str)))
    leaves(single.action_space, "action")
    monitored: gym.Env = single if is_wrapped(single, Monitor) else Monitor(single)
    return DummyVecEnv([lambda: monitored])


def check_rollouts(settings: Settings, n_envs: int) -> None:
    if settings.schedule_kwargs.real_time_hz is not None and ranks.count() > 1:
        raise ValueError("real_time_hz needs a single process, since ranks wait for each other. Run without torchrun.")
    if settings.train_freq[1] == "episode" and (total := n_envs * ranks.count()) > 1:
        raise ValueError(
            f"train_freq={settings.train_freq} needs a single environment, but there are {total}, whose episodes do "
            "not end together. Use one, or give train_freq in steps."
        )


def with_matching_spaces(env: VecEnv, observation_space: spaces.Space, action_space: spaces.Space) -> VecEnv:
    """The environment, with its images transposed if the model was trained so. Raises if the spaces differ."""
    given = leaves(env.observation_space, "observation")
    if given != leaves(observation_space, "observation") and any(map(_is_channels_last, given.values())):
        transposed = VecTransposeImage(env)
        if leaves(transposed.observation_space, "observation") == leaves(observation_space, "observation"):
            env = transposed
    if leaves(env.observation_space, "observation") != leaves(observation_space, "observation"):
        raise ValueError(
            f"Observation spaces do not match: the model has {observation_space}, "
            f"and the environment {adapted_space(env.observation_space)}."
        )
    if env.action_space != action_space:
        raise ValueError(
            f"Action spaces do not match: the model has {action_space}, and the environment {env.action_space}."
        )
    return env


def _is_channels_last(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space)
