"""Rare losses, heavy tails, an outlier and an offset. Each task is a contextual bandit, with a closed-form mean."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy.special import ndtr

from sb3_dreamer.benchmarks.wide.base import Drawn, one_hot


class Bandit(Drawn):
    """Shows one of a few contexts at each step, whatever the action was."""

    length, contexts = 25, 2
    observation_space = spaces.Box(0, 1, (2,))

    def mean(self, context: int, action: Any) -> Any:
        raise NotImplementedError

    def sample(self, context: int, action: Any) -> Any:
        raise NotImplementedError

    def begin(self, episode: int) -> None:
        self.context = episode % self.contexts

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.expected_reward, reward = float(self.mean(self.context, action)), self.sample(self.context, action)
        self.context = int(self.np_random.integers(self.contexts))
        return reward, False

    def observe(self) -> Any:
        return one_hot(self.context, self.contexts)

    @cached_property
    def best(self) -> list[Any]:
        space: Any = self.action_space
        actions = np.linspace(space.low, space.high, 1001) if isinstance(space, spaces.Box) else np.arange(space.n)
        return [actions[np.argmax(self.mean(context, actions))] for context in range(self.contexts)]

    def reference_action(self) -> Any:
        return self.best[self.context]


class Insurance(Bandit):
    """One context of two risks a rare, large loss. Action 1 buys cover, for half of what that loss costs on average."""

    action_space = spaces.Discrete(2)

    def draw(self, rng: np.random.Generator) -> None:
        self.risk, self.loss = rng.permutation([0, rng.uniform(0.04, 0.08)]), rng.uniform(20, 50)
        self.premium = self.risk.max() * self.loss / 2

    def mean(self, context: int, action: Any) -> Any:
        return -np.where(action, self.premium, self.loss * self.risk[context])

    def sample(self, context: int, action: Any) -> Any:
        return -np.where(action, self.premium, self.loss * (self.np_random.random() < self.risk[context]))


class Speeding(Bandit):
    """Pays the speed. The probability of a crash grows with its square, and faster on one road of two."""

    action_space = spaces.Box(0, 1, (1,))

    def draw(self, rng: np.random.Generator) -> None:
        self.loss = rng.uniform(12, 20)
        self.risk = rng.permutation([rng.uniform(0.1, 0.3), rng.uniform(1.5, 2.5)]) / self.loss

    def mean(self, context: int, action: Any) -> Any:
        return action - self.loss * self.risk[context] * action**2

    def sample(self, context: int, action: Any) -> Any:
        return action - self.loss * (self.np_random.random() < self.risk[context] * action**2)


class Lottery(Bandit):
    """Action 1 buys a ticket in one context, and sells one in the other. Rewards are about a thousandth.

    The prize is log-normal, and the price lies between its median and its mean. So the best action usually loses.
    """

    action_space = spaces.Discrete(2)

    def draw(self, rng: np.random.Generator) -> None:
        self.side, self.spread, self.price = (
            rng.permutation([-1e-3, 1e-3]),
            rng.uniform(1.3, 1.5),
            rng.uniform(0.5, 0.6),
        )

    def mean(self, context: int, action: Any) -> Any:
        return action * self.side[context] * (1 - self.price)

    def sample(self, context: int, action: Any) -> Any:
        prize = self.np_random.lognormal(-(self.spread**2) / 2, self.spread)
        return action * self.side[context] * (prize - self.price)


class Newsvendor(Bandit):
    """Orders for a log-normal demand. A unit too many costs 100, and a unit too few costs more."""

    action_space = spaces.Box(0, 20, (1,))

    def draw(self, rng: np.random.Generator) -> None:
        self.median, self.shortage = rng.permutation([rng.uniform(1, 2), rng.uniform(5, 7)]), rng.uniform(250, 400)

    def mean(self, context: int, action: Any) -> Any:
        demand, z = self.median[context] * np.exp(0.5), np.log(self.median[context] / np.maximum(action, 1e-9))
        short = demand * ndtr(z + 1) - action * ndtr(z)
        return -self.shortage * short - 100 * (action - demand + short)

    def sample(self, context: int, action: Any) -> Any:
        short = self.median[context] * self.np_random.lognormal() - action
        return -max(self.shortage * short, -100 * short)


class Offset(Bandit):
    """Pays about 100, less the action's distance from the context's target."""

    contexts = 4
    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Box(-1, 1, (1,))

    def draw(self, rng: np.random.Generator) -> None:
        self.target = rng.permutation(np.linspace(-0.75, 0.75, 4)) + rng.uniform(-0.1, 0.1, 4)
        self.offset = rng.uniform(80, 120)

    def mean(self, context: int, action: Any) -> Any:
        return self.offset - abs(action - self.target[context])

    sample = mean


class Outlier(Bandit):
    """Pays 1 for the context's own action. Once in the environment's life, any action pays -1e6, and a flag shows it.

    That step changes no policy's rank, so the expected reward leaves it out.
    """

    contexts = 4
    observation_space, action_space = spaces.Box(0, 1, (5,)), spaces.Discrete(4)

    def draw(self, rng: np.random.Generator) -> None:
        self.target, self.countdown = rng.permutation(4), rng.integers(150, 250)

    def mean(self, context: int, action: Any) -> Any:
        return action == self.target[context]

    def sample(self, context: int, action: Any) -> Any:
        self.countdown -= 1
        return self.mean(context, action) if self.countdown else -1e6

    def observe(self) -> Any:
        return np.append(super().observe(), np.float32(self.t > 0 and self.countdown == 0))
