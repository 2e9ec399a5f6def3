"""DeepMind Lab, by its documented Python interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.envs.wrappers import Size
from sb3_dreamer.utils.extras import require

_IMAGE = "RGB_INTERLEAVED"
_TURN, _STRAFE, _MOVE = "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME", "STRAFE_LEFT_RIGHT", "MOVE_BACK_FORWARD"
# The nine actions of IMPALA (Espeholt et al. 2018).
ACTIONS: list[dict[str, int]] = [
    *({name: sign * amount} for name, amount in ((_MOVE, 1), (_STRAFE, 1), (_TURN, 20)) for sign in (1, -1)),
    *({_MOVE: 1, _TURN: turn} for turn in (20, -20)),
    {"FIRE": 1},
]


class DMLab(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, level: str, size: Size, repeat: int, render_mode: str | None = "rgb_array", **config: Any
    ) -> None:
        package = require("deepmind_lab", advice="Build it from https://github.com/google-deepmind/lab.")
        renderer, config = config.pop("renderer", "software"), config | {"height": size[0], "width": size[1]}
        self.lab = package.Lab(level, [_IMAGE], config={key: str(x) for key, x in config.items()}, renderer=renderer)
        names = [control["name"] for control in self.lab.action_spec()]
        self.controls = np.array([[action.get(name, 0) for name in names] for action in ACTIONS], np.intc)
        self.observation_space = spaces.Box(0, 255, (*size, 3), np.uint8)
        self.action_space, self.action_repeat, self.render_mode = spaces.Discrete(len(ACTIONS)), repeat, render_mode
        self.frame = np.zeros((*size, 3), np.uint8)

    def _observe(self) -> np.ndarray:
        # A level that has ended has no observation, so the last one is given again.
        if self.lab.is_running():
            self.frame = self.lab.observations()[_IMAGE]
        return self.frame

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.lab.reset(seed=int(self.np_random.integers(2**31 - 1)))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.lab.step(self.controls[action], num_steps=self.action_repeat)
        # The Lab does not say why a level ends. In most it is the clock.
        return self._observe(), float(reward), False, not self.lab.is_running(), {}

    def render(self) -> Any:
        return self.frame

    def close(self) -> None:
        self.lab.close()


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return DMLab(env_id.removeprefix("DMLab/"), size or (64, 64), repeat or 4, **options)
