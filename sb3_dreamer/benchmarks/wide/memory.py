"""Hidden state, delay and memory."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_dreamer.benchmarks.wide.base import Drawn, one_hot


class Recall(Drawn):
    """Shows one of four cues, and asks for it `delay` steps later. A continuous answer is a quarter of the range."""

    observation_space = spaces.Box(0, 1, (5,))

    def draw(self, rng: np.random.Generator, delay: int = 50, continuous: bool = False) -> None:
        self.delay, self.continuous, self.length, self.answers = delay, continuous, delay + 1, rng.permutation(4)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(4)

    def begin(self, episode: int) -> None:
        self.cue = episode % 4

    def advance(self, action: Any) -> tuple[Any, Any]:
        answer = np.digitize(action, [-0.5, 0, 0.5]) if self.continuous else action
        return self.t > self.delay and answer == self.answers[self.cue], self.t > self.delay

    def observe(self) -> Any:
        return one_hot(self.cue, 5) if self.t == 0 else one_hot(4, 5) * (self.t == self.delay)

    def reference_action(self) -> Any:
        return [self.answers[self.cue] / 2 - 0.75] if self.continuous else self.answers[self.cue]


class Regime(Drawn):
    """Pays 1 for naming one of three lasting regimes from noisy readings. The reference is the Bayes filter."""

    length = 50
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(3)

    def draw(self, rng: np.random.Generator) -> None:
        self.change, self.noise, self.signs = rng.uniform(0.03, 0.06), rng.uniform(0.9, 1.2), rng.permutation(np.eye(3))

    def begin(self, episode: int) -> None:
        self.regime = episode % 3
        self._read(np.full(3, 1 / 3))

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.expected_reward, reward = float(self.belief[action]), action == self.regime
        if self.np_random.random() < self.change:
            self.regime = int(self.np_random.integers(3))
        self._read((1 - self.change) * self.belief + self.change / 3)
        return reward, False

    def _read(self, prior: np.ndarray) -> None:
        self.reading = self.np_random.normal(self.signs[self.regime], self.noise)
        joint = prior * np.exp(self.signs @ self.reading / self.noise**2)
        self.belief = joint / joint.sum()

    def observe(self) -> Any:
        return self.reading.astype(np.float32)

    def reference_action(self) -> Any:
        return self.belief.argmax()


class DeadTime(Drawn):
    """Follows a target that jumps, with moves that act a few steps late. The reference counts those on their way."""

    length = 50
    observation_space, action_space = spaces.Box(-1.5, 1.5, (2,)), spaces.Box(-1, 1, (1,))

    def draw(self, rng: np.random.Generator) -> None:
        self.delay, self.gain = int(rng.integers(3, 6)), rng.choice([-1, 1]) * rng.uniform(0.3, 0.5)

    def begin(self, episode: int) -> None:
        (self.position, self.target), self.pending = self.np_random.uniform(-1, 1, 2), [0.0] * self.delay

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.pending.append(self.gain * action)
        self.position = np.clip(self.position + self.pending.pop(0) + self.np_random.normal(0, 0.01), -1.5, 1.5)
        reward = np.exp(-(((self.position - self.target) / 0.2) ** 2))
        if self.np_random.random() < 0.06:
            self.target = self.np_random.uniform(-1, 1)
        return reward, False

    def observe(self) -> Any:
        return np.array([self.position, self.target], np.float32)

    def reference_action(self) -> Any:
        return [np.clip((self.target - self.position - sum(self.pending)) / self.gain, -1, 1)]


def cartpole_positions() -> gym.Env:
    """Gymnasium's CartPole without its two velocities."""
    env = gym.make("CartPole-v1").unwrapped
    return gym.wrappers.TransformObservation(env, lambda seen: seen[::2], spaces.Box(-4.8, 4.8, (2,)))
