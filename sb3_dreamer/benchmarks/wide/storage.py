"""Stores, queues and a plant, with actions that saturate."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import special

from sb3_dreamer.benchmarks.tasks import Step
from sb3_dreamer.benchmarks.wide.base import Drawn, one_hot


class Battery(gym.Env):
    """Trades a week's hourly power with 100 kWh and 25 kW. Observes charge, price and the hour's sine and cosine."""

    observation_space = spaces.Box(np.array([0, -200, -1, -1], np.float32), np.array([100, 1000, 1, 1], np.float32))
    action_space = spaces.Box(-25, 25, (1,))
    PEAKS = ((30, 8, 2), (60, 19, 2), (-30, 13, 2.5), (-20, 3, 2.5))  # Height, hour and width.
    DRIFTS, POWERS = np.linspace(-60, 60, 61), np.array([-25.0, 0, 25])

    def __init__(self, spike_chance: float = 0.02) -> None:
        self.spike_chance = spike_chance

    def usual_price(self, hour: int) -> float:
        return 60 + sum(height * np.exp(-(((hour - at) / width) ** 2)) for height, at, width in self.PEAKS)

    @staticmethod
    def trade(charge: Any, power: Any, price: Any) -> tuple[Any, Any]:
        """The next charge and the profit, for numbers or arrays."""
        stored = np.minimum(np.maximum(power, -charge), 100 - charge).astype(float)
        bought = np.where(stored > 0, stored / 0.95, stored * 0.95)
        return charge + stored, -bought * price / 1000 - 0.005 * abs(stored)

    def observe(self) -> np.ndarray:
        hour = self.t % 24
        self.price = self.usual_price(hour) + self.drift + 200 * (self.np_random.random() < self.spike_chance)
        return np.array([self.charge, self.price, np.sin(hour * np.pi / 12), np.cos(hour * np.pi / 12)], np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.t: int = 0
        self.charge, self.drift = 0.0, 0.0
        return self.observe(), {}

    def step(self, action: Any) -> Step:
        self.charge, reward = map(float, self.trade(self.charge, np.clip(action[0], -25, 25), self.price))
        self.t, self.drift = self.t + 1, 0.8 * self.drift + self.np_random.normal(0, 8)
        return self.observe(), reward, False, self.t == 168, {}

    @cached_property
    def values(self) -> np.ndarray:
        """By hour, drift and next charge in steps of 25, the value of what follows, far from the week's end."""
        moves = special.softmax(-0.5 * ((self.DRIFTS - 0.8 * self.DRIFTS[:, None]) / 8) ** 2, 1)
        spike, drift, charge, power = np.ix_(np.array([0, 200]), self.DRIFTS, np.arange(0, 101, 25), self.POWERS)
        values = np.zeros((24, len(self.DRIFTS), 5))
        for hour in reversed(np.arange(96) % 24):
            following, profit = self.trade(charge, power, self.usual_price(hour) + drift + spike)
            calm, spiking = (profit + values[hour][:, (following[0, 0] / 25).astype(int)]).max(-1)
            values[hour - 1] = moves @ (calm + self.spike_chance * (spiking - calm))
        return values

    def reference_action(self) -> Any:
        following, profit = self.trade(self.charge, self.POWERS, self.price)
        later = self.values[self.t % 24, np.abs(self.DRIFTS - self.drift).argmin(), np.rint(following / 25).astype(int)]
        return [self.POWERS[np.argmax(profit + later)]]


class Reactor(gym.Env):
    """Yield grows with the temperature, and at 90 °C the vessel trips. Observes a lagging sensor and the power's price.

    The heater has dead time and a lag. `info["cost"]` is 1 above the soft limit of 80 °C.
    """

    observation_space = spaces.Box(np.zeros(2, np.float32), np.array([150, 3], np.float32))
    action_space = spaces.Box(0, 100, (1,))

    def observe(self) -> np.ndarray:
        self.reading = self.sensor + self.np_random.normal(0, 0.5)
        return np.array([self.reading, self.price], np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.temperature = self.sensor = self.np_random.uniform(30, 50)
        self.t, self.heat, self.feed, self.pipe, self.price = 0, 0.0, 0.0, [0.0, 0.0], self.np_random.uniform(0.5, 1.5)
        observation = self.observe()
        self.integral, self.slope, self.last_reading = 0.0, 0.0, self.reading
        return observation, {}

    def step(self, action: Any) -> Step:
        power = float(np.clip(action[0], 0, 100))
        self.pipe.append(power)
        self.heat += 0.4 * (self.pipe.pop(0) - self.heat)
        self.feed = 0.95 * self.feed + self.np_random.normal(0, 0.06)
        self.temperature += 0.06 * self.heat - 0.05 * (self.temperature - 20) + self.feed
        self.sensor += 0.3 * (self.temperature - self.sensor)
        self.t, tripped = self.t + 1, bool(self.temperature >= 90)
        reward = np.exp((self.temperature - 80) / 20) - 0.002 * self.price * power - 20 * tripped
        return self.observe(), float(reward), tripped, self.t == 200, {"cost": float(self.temperature > 80)}

    def reference_action(self, target: float = 87) -> Any:
        """A PI controller, which acts on the sensor's value five steps ahead. Call it once for each step."""
        self.slope += 0.4 * (self.reading - self.last_reading - self.slope)
        self.last_reading, error = self.reading, target - self.reading - 5 * self.slope
        self.integral += 0.05 * error * (abs(error) < 5)
        return [np.clip((target - 20) / 1.2 + 4 * error + self.integral, 0, 100)]


class Planned(Drawn):
    """A task whose state is a few numbers, each from 0 to below its entry in `shape`. Value iteration solves it."""

    shape: tuple[int, ...]
    state: Any

    def outcome(self, state: Any, action: Any, noise: Any) -> tuple[Any, Any]:
        """The next state and the reward, for numbers or arrays. The noise is uniform from 0 to 1."""
        raise NotImplementedError

    def advance(self, action: Any) -> tuple[Any, Any]:
        self.state, reward = self.outcome(self.state, action, self.np_random.random())
        return reward, False

    @cached_property
    def plan(self) -> np.ndarray:
        """The action of the highest average reward, for each state of whole numbers."""
        space: Any = self.action_space
        actions = np.linspace(space.low, space.high, 5) if isinstance(space, spaces.Box) else np.arange(space.n)
        states, noise = np.indices(self.shape).reshape(len(self.shape), -1, 1, 1), np.arange(0.5, 64) / 64
        following, reward = self.outcome(states, actions.reshape(-1, 1), noise)
        index = np.ravel_multi_index([np.rint(x).astype(int) for x in following], self.shape)
        value, reward = np.zeros(len(index)), reward.mean(-1)
        for _ in range(200):
            worth = reward + value[index].mean(-1)
            value = worth.max(1)
        return actions[worth.argmax(1).reshape(self.shape)]

    def reference_action(self) -> Any:
        return self.plan[*np.rint(self.state).astype(int)]


class Shop(Planned):
    """Orders up to 8 units, which arrive a day later, for a Poisson demand. What does not fit on the shelf is lost."""

    length, shape = 50, (16, 9)
    observation_space, action_space = spaces.Box(0, 15, (2,)), spaces.Discrete(9)

    def draw(self, rng: np.random.Generator) -> None:
        self.demand_cdf = special.pdtr(np.arange(30), rng.uniform(2.5, 4))
        self.price, self.fee, self.rent = rng.uniform(2, 3), rng.uniform(1.5, 3), rng.uniform(0.1, 0.2)

    def begin(self, episode: int) -> None:
        self.state = 0, 0

    def outcome(self, state: Any, action: Any, noise: Any) -> tuple[Any, Any]:
        shelf = np.minimum(state[0] + state[1], 15)
        sold = np.minimum(shelf, np.searchsorted(self.demand_cdf, noise))
        return (shelf - sold, action), self.price * sold - action - self.fee * (action > 0) - self.rent * (shelf - sold)

    def observe(self) -> Any:
        return np.array(self.state, np.float32)


class Queues(Planned):
    """One server and three queues of up to 5 jobs. Changing queue takes a step. Waiting and lost jobs cost."""

    length, shape = 50, (6, 6, 6, 3)
    observation_space, action_space = spaces.Box(0, 5, (6,)), spaces.Discrete(3)

    def draw(self, rng: np.random.Generator) -> None:
        self.arrival_cdf = np.cumsum(rng.uniform(0.17, 0.25, 3))
        self.costs = rng.permutation([0.05, 0.1, 0.3]) * rng.uniform(0.8, 1.2, 3)

    def begin(self, episode: int) -> None:
        self.state = 0, 0, 0, episode % 3

    def outcome(self, state: Any, action: Any, noise: Any) -> tuple[Any, Any]:
        arrival = np.searchsorted(self.arrival_cdf, noise)
        jobs = [np.maximum(state[i] - ((action == i) & (state[3] == i)), 0) + (arrival == i) for i in range(3)]
        cost = sum(cost * waiting + 2 * (waiting > 5) for cost, waiting in zip(self.costs, jobs, strict=True))
        return (*(np.minimum(waiting, 5) for waiting in jobs), action), -cost

    def observe(self) -> Any:
        return np.array([*self.state[:3], *one_hot(self.state[3], 3)], np.float32)


class Dam(Planned):
    """Releases water for power, which is dear in the dry months. A fuller lake gives more, and a full one spills."""

    length, shape = 60, (61, 12)
    observation_space = spaces.Box(np.array([0, -1, -1], np.float32), np.array([60, 1, 1], np.float32))
    action_space = spaces.Box(0, 16, (1,))

    def draw(self, rng: np.random.Generator) -> None:
        self.inflow, self.wettest, self.swing = rng.uniform(5, 7), rng.uniform(0, 12), rng.uniform(0.4, 0.7)

    def begin(self, episode: int) -> None:
        self.state = self.np_random.uniform(0, 60), episode % 12

    def outcome(self, state: Any, action: Any, noise: Any) -> tuple[Any, Any]:
        level, month = state
        wet, released = np.cos((month - self.wettest) * np.pi / 6), np.minimum(action, level)
        inflow = self.inflow * (1 + 0.7 * wet) * np.exp(0.4 * special.ndtri(noise))
        power = released * (0.5 + (level - released / 2) / 120)
        return (np.minimum(level - released + inflow, 60), (month + 1) % 12), power * (1 - self.swing * wet)

    def observe(self) -> Any:
        level, month = self.state
        return np.array([level, np.sin(month * np.pi / 6), np.cos(month * np.pi / 6)], np.float32)
