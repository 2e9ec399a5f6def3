"""Small stochastic tasks and memory tasks, whose best return is known. Importing this module registers them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Choice(gym.Env):
    """One choice: action 0 pays `sure`, and action 1 pays `rare` with probability `chance`, and `usual` otherwise."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, sure: float, usual: float, rare: float, chance: float = 0.1) -> None:
        self.sure, self.usual, self.rare, self.chance = sure, usual, rare, chance

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: int) -> Step:
        gamble = self.rare if self.np_random.random() < self.chance else self.usual
        return np.ones(1, np.float32), gamble if action else self.sure, True, False, {}


class Cue(gym.Env):
    """Shows one of two cues at the start, and pays 1 for giving it back `delay` steps later. Guessing earns 0.5."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def __init__(self, delay: int) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action: int) -> Step:
        asked, self.t = self.t == self.delay, self.t + 1
        return np.array([0, self.t == self.delay], np.float32), float(asked and action == self.cue), asked, False, {}


class Stock(gym.Env):
    """A shop sees its stock, orders up to 10 units, which arrive at once, and then meets a Poisson demand.

    A unit sells for 2, costs 1, and costs 0.1 for each night on the shelf. An order costs 2, whatever its size.
    """

    capacity, demand, days = 20, 4.0, 50
    observation_space, action_space = spaces.Box(0, capacity, (1,)), spaces.Discrete(11)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.stock = self.day = 0
        return np.zeros(1, np.float32), {}

    def outcome(self, stock: Any, order: Any, demand: Any) -> tuple[Any, Any]:
        """The next stock and the day's profit, for numbers or arrays."""
        shelf = np.minimum(stock + order, self.capacity)
        sold = np.minimum(shelf, demand)
        return shelf - sold, 2 * sold - order - 2 * (order > 0) - 0.1 * (shelf - sold)

    def step(self, action: int) -> Step:
        self.stock, profit = self.outcome(self.stock, action, self.np_random.poisson(self.demand))
        self.day += 1
        return np.array([self.stock], np.float32), float(profit), False, self.day == self.days, {}


gym.register("sb3_dreamer/Gamble-v0", f"{__name__}:Choice", kwargs={"sure": 1.0, "usual": 0.0, "rare": 30.0})
gym.register("sb3_dreamer/Ruin-v0", f"{__name__}:Choice", kwargs={"sure": 0.1, "usual": 1.0, "rare": -30.0})
gym.register("sb3_dreamer/Cue8-v0", f"{__name__}:Cue", kwargs={"delay": 8})
gym.register("sb3_dreamer/Cue30-v0", f"{__name__}:Cue", kwargs={"delay": 30})
gym.register("sb3_dreamer/Stock-v0", f"{__name__}:Stock")
