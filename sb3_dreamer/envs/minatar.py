"""MinAtar."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_dreamer.envs.wrappers import Size, repeated
from sb3_dreamer.utils.extras import require

_ZOOM = 16


class _MinAtar(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """MinAtar renders one float pixel for each cell, where Gymnasium's tools expect bytes and a frame rate."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # The last episode's last action could stick, which would make a seed's episode depend on the one before.
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        frame = self.env.render()
        if self.render_mode != "rgb_array":
            return frame
        return (255 * np.asarray(frame)).astype(np.uint8).repeat(_ZOOM, 0).repeat(_ZOOM, 1)


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    if size is not None:
        raise ValueError("image_size would be ignored, because MinAtar's observation is a grid of 10×10 cells.")
    package = require("minatar.gym", "minatar")
    if "MinAtar/Breakout-v1" not in gym.registry:
        package.register_envs()
    # The checker warns of what `_MinAtar` mends.
    defaults: dict[str, Any] = {"render_mode": "rgb_array", "disable_env_checker": True}
    env = gym.make(env_id, **defaults | options)
    return repeated(_MinAtar(env), repeat or 1)
