"""Nested observations with text, and a Dict of actions, with no wrapper. Then saving, loading and acting."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer import Dreamer


class Courier(gym.Env):
    """Drive to the side that the order names, and ring there."""

    def __init__(self) -> None:
        van = spaces.Dict({"position": spaces.Box(-1, 1, (1,))})
        self.observation_space = spaces.Dict({"order": spaces.Text(4), "van": van})
        self.action_space = spaces.Dict({"speed": spaces.Box(-0.5, 0.5, (1,)), "ring": spaces.Discrete(2)})

    def observe(self) -> dict[str, Any]:
        return {"order": "east" if self.side > 0 else "west", "van": {"position": self.position}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.side, self.position, self.steps = self.np_random.choice([-1, 1]), np.zeros(1, np.float32), 0
        return self.observe(), {}

    def step(self, action: dict[str, Any]) -> tuple[dict, float, bool, bool, dict]:
        self.position, self.steps = np.clip(self.position + action["speed"], -1, 1), self.steps + 1
        rings = bool(action["ring"])
        return self.observe(), float(rings * self.side * self.position[0]), rings, self.steps == 8, {}


def main(steps: int = 3000) -> None:
    Dreamer("MultiInputPolicy", Courier(), seed=0, verbose=1).learn(steps, log_interval=200).save("runs/courier")

    model, env = Dreamer.load("runs/courier"), Courier()
    observation, _ = env.reset(seed=1)
    state, done = None, False
    while not done:
        action, state = model.predict(observation, state=state, deterministic=True)
        observation, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        print(observation, action, reward)


if __name__ == "__main__":
    main()
