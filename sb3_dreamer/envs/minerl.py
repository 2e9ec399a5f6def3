"""MineRL 1.0.2, which has Gym's old interface and the controls of a human player. A crash of the game truncates."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.envs.wrappers import Size, repeated, resized
from sb3_dreamer.utils.extras import require

# MineRL asks for a NumPy that is older than ours, but runs with ours.
_INSTALL = (
    "With JDK 8, run `pip install --no-deps git+https://github.com/minerllabs/minerl@v1.0.2`, and then `pip install "
    "gym==0.23.1 coloredlogs daemoniker jinja2 lxml opencv-python-headless Pyro4 xmltodict==0.12.0`."
)
# Not ESC, with which a random policy would end each of BASALT's episodes within seconds.
_BUTTONS = (
    *("attack", "use", "forward", "back", "left", "right", "jump", "inventory", "drop"),
    *(f"hotbar.{slot}" for slot in range(1, 10)),
)
# In degrees. While the inventory is open they move the cursor, which takes the small ones to hit a slot.
_TURN, _SMALL_TURN = 15, 2.5
# The observations that are Dicts of single numbers.
_READINGS = ("compass", "inventory", "life_stats")
# Minecraft keeps the time limit too, by a clock of its own. An end within its last second is taken for the clock's.
_LAST_SECOND = 20


def _actions(controls: dict[str, Any]) -> list[dict[str, Any]]:
    """Each is what differs from doing nothing: a button, a leap, a turn of the head, or an item to place."""
    actions: list[dict[str, Any]] = [
        {},
        *({name: 1} for name in _BUTTONS if name in controls),
        {"jump": 1, "forward": 1},
    ]
    for degrees in (_TURN, _SMALL_TURN) if "inventory" in controls else (_TURN,):
        actions += [{"camera": sign * degrees * axis} for axis in np.eye(2, dtype=np.float32) for sign in (-1, 1)]
    for name, control in controls.items():
        actions += [{name: str(item)} for item in getattr(control, "values", ()) if item != control.no_op()]
    return actions


class MineRL(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, env_id: str, size: Size, render_mode: str | None = "rgb_array") -> None:
        require("minerl", advice=_INSTALL)
        self.game, self.size, self.render_mode = require("gym", advice=_INSTALL).make(env_id), size, render_mode
        self.actions = _actions(self.game.action_space.spaces)
        self.action_space = spaces.Discrete(len(self.actions))
        offered = self.game.observation_space.spaces
        self.readings = {key: sorted(offered[key].spaces) for key in _READINGS if key in offered}
        frame = spaces.Box(0, 255, (*size, 3), np.uint8)
        vectors = {key: spaces.Box(-np.inf, np.inf, (len(names),)) for key, names in self.readings.items()}
        self.observation_space = spaces.Dict({"pixels": frame, **vectors}) if vectors else frame
        self.seen: dict[str, Any] = {}
        self.steps = 0

    def _observe(self) -> Any:
        pixels = resized(self.seen["pov"], self.size)
        vectors = {
            key: np.array([self.seen[key][name] for name in names], np.float32) for key, names in self.readings.items()
        }
        return {"pixels": pixels, **vectors} if vectors else pixels

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # Gym copies the spaces whenever it makes the task, and with NumPy 2 it cannot copy seeded ones.
        self.game.unwrapped.seed(int(self.np_random.integers(2**31 - 1)), seed_spaces=False)
        self.seen, self.steps = self.game.reset(), 0
        # ObtainDiamondShovel's wrapper counts on across resets, and from its limit on would end each episode at once.
        layer = self.game
        while (layer := vars(layer).get("env")) is not None:
            if "num_steps" in vars(layer):
                layer.num_steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        seen, reward, done, info = self.game.step({**self.game.action_space.no_op(), **self.actions[action]})
        if "error" in info:
            # The game has crashed. The observation is random, and so is any reward for the items in it.
            return self._observe(), 0.0, False, True, info
        self.seen, self.steps = seen, self.steps + 1
        # MineRL ends an episode itself when its time is up, so Gym's "TimeLimit.truncated" is never true.
        limit = self.game.spec.max_episode_steps
        cut = bool(done) and limit is not None and self.steps > limit - _LAST_SECOND
        return self._observe(), float(reward), bool(done) and not cut, cut, info

    def render(self) -> Any:
        return self.seen.get("pov")

    def close(self) -> None:
        self.game.close()


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return repeated(MineRL(env_id, size or (64, 64), **options), repeat or 1)
