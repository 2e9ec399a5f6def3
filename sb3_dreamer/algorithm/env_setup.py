"""Whatever a user passes as `env`, as a `VecEnv` that fits the model."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecTransposeImage

from sb3_dreamer.envs import make_env
from sb3_dreamer.envs.vector import FromVectorEnv
from sb3_dreamer.envs.wrappers import Unshared
from sb3_dreamer.spaces.structure import adapted_space, leaves


class _SpacesOnly(gym.Env):
    def __init__(self, source: Any) -> None:
        self.observation_space, self.action_space = source.observation_space, source.action_space


def is_spaces_only(env: Any) -> bool:
    """Whether it has an environment's spaces but cannot step, as a Minari data set."""
    return hasattr(env, "observation_space") and hasattr(env, "action_space") and not hasattr(env, "step")


def offers_masks(env: VecEnv) -> bool:
    try:
        return env.has_attr("action_masks")
    except NotImplementedError:  # A VecEnv that was written by hand.
        return False


def as_vec_env(env: Any, pixels: bool = False, monitor: bool = True) -> VecEnv:
    """Unlike in SB3, images are not transposed. `pixels` applies to an id only."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        return FromVectorEnv(env)
    if is_spaces_only(env):
        env = _SpacesOnly(env)
    single = Unshared(make_env(env, pixels=pixels and isinstance(env, str)))
    leaves(single.action_space, "action")
    monitored: gym.Env = Monitor(single) if monitor and not is_wrapped(single, Monitor) else single
    return DummyVecEnv([lambda: monitored])


def fitted(env: VecEnv, observation_space: spaces.Space, action_space: spaces.Space) -> VecEnv:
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
