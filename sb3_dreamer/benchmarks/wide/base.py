"""What the wide suite's own tasks share."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_dreamer.benchmarks.tasks import Step


class Drawn(gym.Env):
    """A family of tasks, of which `instance` draws one. An episode is truncated after `length` steps.

    No task lets the action change which random numbers it draws, so policies can be compared on the same episodes.
    """

    length: int
    expected_reward: float | None = None
    """Of the last step, where its noise would hide differences between policies. Evaluations sum this instead."""

    def __init__(self, instance: int = 0, **options: Any) -> None:
        self.draw(np.random.default_rng([instance, 1]), **options)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.t = 0
        self.begin(int(self.np_random.integers(2**31)) if seed is None else seed)
        return self.observe(), {}

    def step(self, action: Any) -> Step:
        if isinstance(self.action_space, gym.spaces.Box):
            action = np.clip(action, self.action_space.low, self.action_space.high).astype(float).squeeze()
        self.t += 1
        reward, terminated = self.advance(action)
        info = {} if self.expected_reward is None else {"expected_reward": self.expected_reward}
        return self.observe(), float(reward), bool(terminated), self.t == self.length, info

    def draw(self, rng: np.random.Generator) -> None:
        """Sets the instance's parameters."""
        raise NotImplementedError

    def begin(self, episode: int) -> None:
        """Sets the first state. A task with few picks it by `episode`, so that an evaluation meets each as often."""
        raise NotImplementedError

    def advance(self, action: Any) -> tuple[Any, Any]:
        """Takes the action, and returns the reward and whether the episode terminates."""
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def reference_action(self) -> Any:
        """What the reference policy does now. It reads the state only as far as the observations so far show it."""
        raise NotImplementedError


def one_hot(index: int, size: int) -> np.ndarray:
    return np.eye(size, dtype=np.float32)[index]
