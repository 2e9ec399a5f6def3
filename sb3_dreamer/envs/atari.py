"""Atari, through ale-py."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, FireResetEnv

from sb3_dreamer.envs.wrappers import ActionRepeat, Size
from sb3_dreamer.extras import require
from sb3_dreamer.settings.validation import Natural, checked


def make(
    env_id: str,
    size: Size | None,
    repeat: int | None,
    sticky: bool | None = None,
    grayscale: bool = False,
    terminal_on_life_loss: bool = False,
    fire_on_reset: bool = False,
    noop_max: int = 30,
    **options: Any,
) -> gym.Env:
    require("ale_py", "atari")
    require("cv2", "atari")
    if "frameskip" in options:
        raise ValueError("frameskip would skip frames twice. Set action_repeat, which is 4 for Atari.")
    if sticky is not None:
        options["repeat_action_probability"] = 0.25 * checked(sticky, bool, "sticky")
    options.setdefault("render_mode", "rgb_array")
    env: Any = gym.make(env_id, frameskip=1, **options)
    if options.get("obs_type") == "ram":
        env = ActionRepeat(env, repeat or 4)
    else:
        noop_max, grey = checked(noop_max, Natural, "noop_max"), checked(grayscale, bool, "grayscale")
        env = AtariPreprocessing(env, noop_max, repeat or 4, (size or (64, 64))[::-1], False, grey, grey)
    if checked(terminal_on_life_loss, bool, "terminal_on_life_loss"):
        env = EpisodicLifeEnv(env)
    if checked(fire_on_reset, bool, "fire_on_reset") and "FIRE" in env.unwrapped.get_action_meanings():
        env = FireResetEnv(env)
    return env
