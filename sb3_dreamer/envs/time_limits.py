"""The number of steps after which an environment's episodes are truncated."""

import math
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer.envs import dm_control, minigrid
from sb3_dreamer.utils.user_warnings import warn

# An episode of more steps is a long one.
LONG = 500
# The attribute of Gymnasium's `TimeLimit`. `spec` has the limit only if the environment was registered.
_LIMIT = "_max_episode_steps"
# The wrappers of ours, Gymnasium, SB3 and rl_zoo3 that repeat actions, and the attribute that says how often.
_REPEATS = {
    "ActionRepeat": "action_repeat",
    "AtariPreprocessing": "frame_skip",
    "FrameSkip": "_skip",
    "MaxAndSkipEnv": "_skip",
    "MaxAndSkipObservation": "_skip",
    "RepeatAction": "num_repeats",
}


def _limits(env: Any) -> tuple[float, float]:
    """The smallest `TimeLimit`, and the task's own limit, in steps of `env`. Each is infinite if there is none."""
    if isinstance(env, gym.Wrapper):
        wrapped, own = _limits(env.env)
    elif dm_control.is_wrapped(env):
        wrapped, own = math.inf, getattr(env._env, "_step_limit", math.inf)
    else:
        wrapped, own = math.inf, env.max_steps if minigrid.is_minigrid(env) else math.inf
    repeat = getattr(env, _REPEATS.get(type(env).__name__, ""), 1)
    return min(wrapped / repeat, getattr(env, _LIMIT, None) or math.inf), own / repeat


class _ShortEpisodesMeta(type):
    def __instancecheck__(cls, env: Any) -> bool:
        wrapped, own = _limits(env)
        return wrapped <= LONG or own <= wrapped < math.inf


class ShortEpisodes(gym.Wrapper, metaclass=_ShortEpisodesMeta):
    """Matches any environment whose `TimeLimit` is not long, or is never reached.

    This is a class because `env_is_wrapped` is the only call by which a `VecEnv` looks at each wrapper in a worker.
    """


def has_long_episodes(env: VecEnv) -> bool:
    """Whether the `TimeLimit` that ends the first environment's episodes allows over `LONG` of the agent's steps."""
    is_long = False
    try:
        # A VecEnv that was written by hand may answer with None.
        is_long = env.has_attr(_LIMIT) and ((env.get_attr(_LIMIT) or [0])[0] or 0) > LONG
        is_long = is_long and not (env.env_is_wrapped(ShortEpisodes) or [False])[0]
    except NotImplementedError:
        pass
    except Exception as error:
        warn(
            f"The default gamma follows the time limit, but asking the environment for it raised {error!r}. Pass "
            "gamma, or raise AttributeError for an attribute that the environment lacks."
        )
    return bool(is_long)
