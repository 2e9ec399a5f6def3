"""MineRL, by its documented interface, which is Gym's old one."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.envs.wrappers import Size, repeated, resized
from sb3_dreamer.utils.extras import require

_BUTTONS = ("attack", "use", "forward", "back", "left", "right")
_DEGREES = 15


def _actions(controls: dict[str, Any]) -> list[dict[str, Any]]:
    """Each is what differs from doing nothing: a button, a jump, a turn of the head, or an item to craft or place."""
    actions: list[dict[str, Any]] = [
        {},
        *({name: 1} for name in _BUTTONS if name in controls),
        {"jump": 1, "forward": 1},
    ]
    actions += [{"camera": sign * _DEGREES * axis} for axis in np.eye(2, dtype=np.float32) for sign in (-1, 1)]
    for name, control in controls.items():
        actions += [{name: str(item)} for item in getattr(control, "values", ()) if item != control.no_op()]
    return actions


class MineRL(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, env_id: str, size: Size, render_mode: str | None = "rgb_array") -> None:
        require("minerl", advice="Build it from https://github.com/minerllabs/minerl.")
        self.game, self.size, self.render_mode = (
            require("gym", advice="MineRL installs it.").make(env_id),
            size,
            render_mode,
        )
        self.actions = _actions(self.game.action_space.spaces)
        self.action_space = spaces.Discrete(len(self.actions))
        inventory = self.game.observation_space.spaces.get("inventory")
        self.items = [] if inventory is None else sorted(inventory.spaces)
        parts: dict[str, spaces.Space] = {
            "pixels": spaces.Box(0, 255, (*size, 3), np.uint8),
            "inventory": spaces.Box(0, np.inf, (len(self.items),)),
        }
        self.observation_space = spaces.Dict(parts) if self.items else parts["pixels"]
        self.frame: np.ndarray | None = None

    def _observe(self, observation: dict[str, Any]) -> Any:
        self.frame = observation["pov"]
        pixels = resized(observation["pov"], self.size)
        if not self.items:
            return pixels
        return {"pixels": pixels, "inventory": np.array([observation["inventory"][x] for x in self.items], np.float32)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.game.seed(int(self.np_random.integers(2**31 - 1)))
        return self._observe(self.game.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, done, info = self.game.step({**self.game.action_space.no_op(), **self.actions[action]})
        # A step on which the game crashed ends the episode with an "error", through no fault of the agent's.
        cut = bool(done and (info.get("TimeLimit.truncated") or "error" in info))
        return self._observe(observation), float(reward), bool(done) and not cut, cut, info

    def render(self) -> Any:
        return self.frame

    def close(self) -> None:
        self.game.close()


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return repeated(MineRL(env_id, size or (64, 64), **options), repeat or 1)
