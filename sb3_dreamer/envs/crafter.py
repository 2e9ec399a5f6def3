"""Crafter, which has Gym's old interface."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.envs.wrappers import Size, repeated
from sb3_dreamer.utils.extras import require


@functools.cache
def _reproducible(base: type) -> type:
    class Game(base):
        """`crafter.Env`, whose episodes follow from a seed and the actions alone."""

        def restart(self, seed: int) -> np.ndarray:
            # The game takes a seed only when it is made, and derives each world from these two.
            self._seed, self._episode = seed, 0
            return self.reset()

        def film(self, size: Size) -> np.ndarray:
            # The noise of the night is drawn from the generator that also moves the creatures.
            state = self._world.random.get_state()
            frame = self.render(size)
            self._world.random.set_state(state)
            return frame

        def _balance_chunk(self, chunk: Any, creatures: Any) -> None:
            # The game picks the one to remove out of a set, whose order depends on addresses in memory.
            super()._balance_chunk(chunk, sorted(creatures, key=lambda creature: tuple(creature.pos)))

    return Game


class Crafter(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, size: Size, render_mode: str | None = "rgb_array", **options: Any) -> None:
        # Without a seed, it would draw one from NumPy's global generator.
        self.game = _reproducible(require("crafter", "crafter").Env)(size=size[::-1], seed=0, **options)
        self.observation_space = spaces.Box(0, 255, (*size, 3), np.uint8)
        self.action_space, self.render_mode = spaces.Discrete(self.game.action_space.n), render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.game.restart(int(self.np_random.integers(2**31 - 1))), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, done, info = self.game.step(int(action))
        dead = info["discount"] == 0
        return observation, float(reward), dead, bool(done) and not dead, info

    def render(self) -> Any:
        return self.game.film((252, 252))


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return repeated(Crafter(size or (64, 64), reward="NoReward" not in env_id, **options), repeat or 1)
