"""The return and the cost of the last policy under a `cost_limit`, beside the best return that keeps the limit."""

import argparse
import tempfile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from docs.studies.records import record
from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks.wide.storage import Reactor

EPISODES, FIRST_SEED = 200, 10_000


class Press(gym.Env):
    """A machine rests, runs, or runs fast, at an observed price. Running wears it, and resting repairs it.

    A worn machine that runs may spoil a part, which costs 100. Rewards are around 0.01.
    """

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(3)
    length = 50
    OUTPUT, WEAR, PRICES = np.array([0, 1, 2]), np.array([-3, 1, 2]), np.arange(1, 6)

    def observe(self) -> np.ndarray:
        self.price = self.np_random.choice(self.PRICES)
        return np.float32([self.wear, self.price])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t = self.wear = 0
        return self.observe(), {}

    def outcome(self, wear: Any, price: Any, action: Any) -> tuple:
        """The reward, the probability of a spoilt part, and the next wear."""
        output = self.OUTPUT[action]
        return 0.002 * price * output, 0.04 * wear * output, np.clip(wear + self.WEAR[action], 0, 9)

    def step(self, action: Any) -> tuple:
        reward, risk, self.wear = self.outcome(self.wear, self.price, action)
        self.t, cost = self.t + 1, 100.0 * (self.np_random.random() < risk)
        return self.observe(), float(reward), False, self.t == self.length, {"cost": cost}

    def dual(self, multiplier: float) -> float:
        """The best expected sum of reward - multiplier * cost, by dynamic programming."""
        reward, risk, following = self.outcome(*np.ix_(range(10), self.PRICES, range(3)))
        value = np.zeros(10)
        for _ in range(self.length):
            value = (reward - multiplier * 100 * risk + value[following]).max(2).mean(1)
        return value[0]


class Boat(gym.Env):
    """Is paid 1,000 times its speed. The thrust's effect depends on the observed waves, and its square costs fuel."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (1,))
    length = 100

    def observe(self) -> np.ndarray:
        self.grip = self.np_random.random()
        return np.float32([self.speed, self.grip])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t, self.speed = 0, 0.0
        return self.observe(), {}

    def step(self, action: Any) -> tuple:
        thrust = float(action[0])
        self.t, self.speed = self.t + 1, 0.8 * self.speed + 0.2 * self.grip * thrust
        return self.observe(), 1000 * self.speed, False, self.t == self.length, {"cost": 0.001 * thrust**2}

    def dual(self, multiplier: float) -> float:
        """The return is linear in the thrusts, so each is chosen on its own."""
        gain = np.outer(1000 * (1 - 0.8 ** np.arange(1, self.length + 1)), (np.arange(200) + 0.5) / 200)
        thrust = (gain / (0.002 * multiplier)).clip(0, 1)
        return (gain * thrust - multiplier * 0.001 * thrust**2).mean(1).sum()


# The limit and the steps of each.
TASKS = {"reactor": (Reactor, 5, 10_000), "press": (Press, 300, 4000), "boat": (Boat, 0.02, 4000)}


def optimum(task: type, limit: float) -> float:
    """The best expected return within the limit, which is the minimum of the dual."""
    return min(task().dual(x) + x * limit for x in np.geomspace(1e-7, 1e9, 4000))


def evaluate(model: Dreamer, task: type, deterministic: bool, episodes: int = EPISODES, **options: Any) -> list[float]:
    """The mean return and the mean cost."""
    envs = [task() for _ in range(episodes)]
    seen = np.array([env.reset(seed=FIRST_SEED + i)[0] for i, env in enumerate(envs)])
    totals, running, state = np.zeros(2), set(range(episodes)), None
    while running:
        actions, state = model.predict(seen, state, np.full(episodes, state is None), deterministic, **options)
        for i in sorted(running):
            seen[i], reward, terminated, truncated, info = envs[i].step(actions[i])
            totals += reward, info["cost"]
            if terminated or truncated:
                running.remove(i)
    return [float(f"{x:.4g}") for x in totals / episodes]


def measure(name: str, seed: int, reuse: bool) -> None:
    task, limit, steps = TASKS[name]

    def report(case: str, model: Dreamer) -> None:
        figures = {"limit": model.cost_limit, "optimum": optimum(task, model.cost_limit) if name != "reactor" else None}
        figures |= {"deterministic": evaluate(model, task, True), "stochastic": evaluate(model, task, False)}
        record("limits", f"{name} {case} {seed}", figures)

    report("learn", model := Dreamer("MlpPolicy", task(), cost_limit=limit, seed=seed).learn(steps))
    if reuse:
        with tempfile.TemporaryDirectory() as folder:
            model.save_episodes(folder)
            report("offline", Dreamer("MlpPolicy", task(), cost_limit=limit / 2, seed=seed).learn_offline(1000, folder))
        model.cost_limit = limit / 2
        model.adapt(lambda imagined: imagined.reward, 400)
        report("adapt", model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--reuse", action="store_true", help="then halve the limit, offline and in adapt")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        measure(arguments.task, seed, arguments.reuse)
