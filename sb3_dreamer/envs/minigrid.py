"""MiniGrid and BabyAI."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer.envs.wrappers import Size

PREFIXES = ("MiniGrid-", "BabyAI-")
# What the agent's view does not show, and so stays beside its pixels.
UNSEEN = ("direction", "mission")


def register() -> None:
    importlib.import_module("minigrid")


def is_minigrid(env: gym.Env) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def holds_minigrid(env: VecEnv) -> bool:
    try:
        return env.has_attr("agent_view_size") and env.has_attr("mission")
    except Exception:  # A VecEnv that was written by hand may refuse in any way.
        return False


def agent_view(size: Size) -> Callable[[Any], np.ndarray]:
    return functools.partial(_draw, side=max(size))


def _draw(env: Any, side: int) -> np.ndarray:
    grid = env.unwrapped
    return grid.get_frame(tile_size=-(-side // grid.agent_view_size), agent_pov=True)
