"""How often the 90% intervals of `imagine` hold what happens, on new episodes of two tasks of chance."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from docs.studies.records import record
from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks.tasks import Step, Stock

STEPS, EPISODES, WATCHED, AHEAD, FUTURES = 5000, 200, 5, 10, 100


class Gusts(gym.Env):
    """Two rooms lose heat, and gusts change each one's temperature by a normal draw. Heating is the action."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.heat, self.t = self.np_random.normal(size=2), 0
        return np.float32(self.heat), {}

    def step(self, action: np.ndarray) -> Step:
        self.heat, self.t = 0.8 * self.heat + 0.5 * action + self.np_random.normal(0, 0.3, 2), self.t + 1
        return np.float32(self.heat), -float(np.square(self.heat - 1).sum()), False, self.t == 50, {}


TASKS = {"stock": Stock, "gusts": Gusts}


def play(model: Dreamer, env: gym.Env, seed: int, plan: list | None = None) -> tuple[list, list]:
    """The first observations and actions of an episode: the model's own actions, or those of the plan."""
    seen, actions, state = [env.reset(seed=seed)[0]], [], None
    for t in range(WATCHED + AHEAD - 1):
        action, state = model.predict(seen[-1], state, t == 0) if plan is None else (plan[t], None)
        seen.append(env.step(action)[0])
        actions.append(action)
    return seen, actions


def coverage(model: Dreamer, env: gym.Env) -> dict[str, float]:
    """On the policy's own episodes, and with the actions of another episode, which the policy would not have taken."""
    own = [play(model, env, 10_000 + number) for number in range(EPISODES)]
    borrowed = [play(model, env, 20_000 + number, plan) for number, (_, plan) in enumerate(own)]
    figures = {}
    for name, episodes in {"own": own, "borrowed": borrowed}.items():
        truth, taken = (np.swapaxes(part, 0, 1) for part in zip(*episodes, strict=True))
        futures = model.imagine(truth[:WATCHED], taken, samples=FUTURES).observation[:, -1]
        # Stock comes in whole units.
        low, high = np.quantile(futures.round() if isinstance(env, Stock) else futures, [0.05, 0.95], axis=0)
        figures[name] = round(float(np.mean((low <= truth[-1]) & (truth[-1] <= high))), 3)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        make = TASKS[arguments.task]
        model = Dreamer("MlpPolicy", make(), seed=seed, compile=False).learn(STEPS)
        record("coverage", f"{arguments.task} {seed}", coverage(model, make()))
