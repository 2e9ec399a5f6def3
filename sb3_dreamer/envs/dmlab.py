"""DeepMind Lab, by its documented Python interface. DMLab-30's ids are "DMLab/contributed/dmlab30/<name>"."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.config.validation import checked
from sb3_dreamer.envs.wrappers import Size
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.utils.extras import require

_IMAGE, _INSTRUCTION = "RGB_INTERLEAVED", "INSTR"
# Nearly every level offers an instruction, but only those with such names ever give one.
_SPEAKING = ("language_", "fast_mapping", "hrp_gallery", "set_instruction")
_TURN, _STRAFE, _MOVE = "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME", "STRAFE_LEFT_RIGHT", "MOVE_BACK_FORWARD"
# The nine actions of IMPALA (Espeholt et al. 2018).
ACTIONS: list[dict[str, int]] = [
    *({name: sign * amount} for name, amount in ((_MOVE, 1), (_STRAFE, 1), (_TURN, 20)) for sign in (1, -1)),
    *({_MOVE: 1, _TURN: turn} for turn in (20, -20)),
    {"FIRE": 1},
]


def _setting(value: Any) -> str:
    """The Lab takes strings, and reads as booleans only Lua's "true" and "false"."""
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


class DMLab(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        level: str,
        size: Size,
        repeat: int,
        render_mode: str | None = "rgb_array",
        instructions: bool | None = None,
        renderer: str = "software",
        level_cache: Any = None,
        **config: Any,
    ) -> None:
        package = require("deepmind_lab", advice="Build it from https://github.com/google-deepmind/lab.")
        if config.keys() & {"height", "width"}:
            raise ValueError("height and width would be ignored. Set image_size.")
        if checked(instructions, bool | None, "instructions") is None:
            instructions = any(name in level for name in _SPEAKING)
        self.words = Tokens() if instructions else None
        settings = {key: _setting(x) for key, x in (config | {"height": size[0], "width": size[1]}).items()}
        observed = [_IMAGE, _INSTRUCTION] if instructions else [_IMAGE]
        cache = {} if level_cache is None else {"level_cache": level_cache}
        self.lab = package.Lab(level, observed, config=settings, renderer=renderer, **cache)
        names = [control["name"] for control in self.lab.action_spec()]
        self.controls = np.array([[action.get(name, 0) for name in names] for action in ACTIONS], np.intc)
        frame = spaces.Box(0, 255, (*size, 3), np.uint8)
        self.observation_space = (
            frame if self.words is None else spaces.Dict({"pixels": frame, "instruction": self.words})
        )
        self.action_space, self.action_repeat, self.render_mode = spaces.Discrete(len(ACTIONS)), repeat, render_mode
        self.metadata = self.metadata | {"render_fps": float(config.get("fps", 60)) / repeat}
        self.seen: dict[str, Any] = {}

    def _observe(self) -> Any:
        # A level that has ended has no observation, so the last one is given again.
        if self.lab.is_running():
            self.seen = self.lab.observations()
        if self.words is None:
            return self.seen[_IMAGE]
        return {"pixels": self.seen[_IMAGE], "instruction": self.words.encode(self.seen[_INSTRUCTION])}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.lab.reset(seed=int(self.np_random.integers(2**31 - 1)))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.lab.step(self.controls[action], num_steps=self.action_repeat)
        # The Lab does not say why a level ends. In most it is the clock.
        return self._observe(), float(reward), False, not self.lab.is_running(), {}

    def render(self) -> Any:
        return self.seen.get(_IMAGE)

    def close(self) -> None:
        self.lab.close()


def make(env_id: str, size: Size | None, repeat: int | None, **options: Any) -> gym.Env:
    return DMLab(env_id.removeprefix("DMLab/"), size or (64, 64), repeat or 4, **options)
