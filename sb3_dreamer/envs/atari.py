"""Atari, through ale-py."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import AtariPreprocessing
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, FireResetEnv

from sb3_dreamer.config.validation import NonNegativeInt, checked
from sb3_dreamer.envs.wrappers import ActionRepeat, Size
from sb3_dreamer.utils.extras import require

_NOOPS = 30


def make(
    env_id: str,
    size: Size | None,
    repeat: int | None,
    sticky: bool | None = None,
    grayscale: bool = False,
    terminal_on_life_loss: bool = False,
    fire_on_reset: bool = False,
    noop_max: int | None = None,
    **options: Any,
) -> gym.Env:
    require("ale_py", "atari")
    require("cv2", "atari")
    if "frameskip" in options:
        raise ValueError("frameskip would skip frames twice. Set action_repeat, which is 4 for Atari.")
    if sticky is not None:
        options["repeat_action_probability"] = 0.25 if checked(sticky, bool, "sticky") else 0.0
    if options.get("obs_type") == "grayscale":
        raise ValueError("The frames are turned grey after they are pooled. Pass grayscale=True in place of obs_type.")
    if options.get("obs_type") == "ram" and (size or grayscale or noop_max):
        raise ValueError("image_size, grayscale and noop_max would be ignored, because obs_type is 'ram'.")
    if fire_on_reset and options.get("continuous"):
        raise ValueError("fire_on_reset presses a button, which continuous actions do not have.")
    options.setdefault("render_mode", "rgb_array")
    env: Any = gym.make(env_id, frameskip=1, **options)
    if options.get("obs_type") == "ram":
        env = ActionRepeat(env, repeat or 4)
    else:
        grey = checked(grayscale, bool, "grayscale")
        env = AtariPreprocessing(env, _noops(env, noop_max), repeat or 4, (size or (64, 64))[::-1], False, grey, grey)
    if checked(terminal_on_life_loss, bool, "terminal_on_life_loss"):
        env = EpisodicLifeEnv(env)
    if checked(fire_on_reset, bool, "fire_on_reset") and "FIRE" in env.unwrapped.get_action_meanings():
        env = FireResetEnv(env)
    return env


def _noops(env: Any, asked: int | None) -> int:
    """The most steps for which to wait at the start of an episode."""
    can_wait = not env.unwrapped.continuous and env.unwrapped.get_action_meanings()[0] == "NOOP"
    if checked(asked, NonNegativeInt | None, "noop_max") and not can_wait:
        raise ValueError(f"noop_max={asked} needs the discrete action NOOP, which this environment does not have.")
    default = _NOOPS if can_wait else 0
    return default if asked is None else asked
