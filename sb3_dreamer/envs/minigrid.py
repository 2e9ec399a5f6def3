"""MiniGrid and BabyAI."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer.spaces.text import Tokens

PREFIXES = ("MiniGrid-", "BabyAI-")
# What the agent's view does not show, and so stays beside its pixels.
UNSEEN = ("direction", "mission")


def is_minigrid(env: gym.Env) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def holds_minigrid(env: VecEnv) -> bool:
    space = env.observation_space
    mission = space.get("mission") if isinstance(space, spaces.Dict) else None
    if isinstance(mission, Tokens) and mission.alphabet is None:
        return True
    try:
        return env.has_attr("agent_view_size") and env.has_attr("mission")
    except Exception:  # A VecEnv that was written by hand may refuse in any way.
        return False


def recorded_space(data: Any) -> spaces.Space:
    """The observation space of a Minari data set, as the environment that it was recorded in has it.

    Minari cannot store MiniGrid's space of missions, so its data sets declare a Text, which would be read by letters.
    """
    space = data.observation_space
    if not isinstance(space, spaces.Dict) or not isinstance(space.get("mission"), spaces.Text):
        return space
    spec = getattr(data, "env_spec", None)
    is_grid = space.keys() == {"image", *UNSEEN} if spec is None else spec.id.startswith(PREFIXES)
    return spaces.Dict({**space, "mission": Tokens()}) if is_grid else space


def agent_view(env: Any, side: int) -> np.ndarray:
    grid = env.unwrapped
    return grid.get_frame(tile_size=-(-side // grid.agent_view_size), agent_pov=True)
