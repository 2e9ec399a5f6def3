"""Crafter, which has Gym's old interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.envs.wrappers import Size, repeated
from sb3_dreamer.utils.extras import require


class Crafter(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, size: Size, render_mode: str | None = "rgb_array", **options: Any) -> None:
        self.game = require("crafter", "crafter").Env(size=size[::-1], **options)
        self.observation_space = spaces.Box(0, 255, (*size, 3), np.uint8)
        self.action_space, self.render_mode = spaces.Discrete(self.game.action_space.n), render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # The game takes a seed only when it is made, and derives each world from these two.
        self.game._seed, self.game._episode = int(self.np_random.integers(2**31 - 1)), 0
        return self.game.reset(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, done, info = self.game.step(int(action))
        dead = info["discount"] == 0
        return observation, float(reward), dead, bool(done) and not dead, info

    def render(self) -> Any:
        return self.game.render((252, 252))


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return repeated(Crafter(size or (64, 64), reward="NoReward" not in env_id, **options), repeat or 1)
