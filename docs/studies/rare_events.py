"""The probabilities that `imagine` gives to a reactor's trip and to a spike in the price of power, beside the truth."""

import argparse
import copy
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from docs.studies.records import record
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks.wide.storage import Battery, Reactor

STEPS, EPISODES, AHEAD, FUTURES = 8000, 10, 25, 100
POWERS = (50, 55, 60, 65, 70, 100)


def live_states(model: Dreamer, env: gym.Env) -> Iterator[Any]:
    """The policy's state at steps 60, 100 and 140 of new episodes, while the environment stands there."""
    for seed in range(10_000, 10_000 + EPISODES):
        observation, state = env.reset(seed=seed)[0], None
        for t in range(141):
            action, state = model.predict(observation, state, t == 0, deterministic=True)
            if t in (60, 100, 140):
                yield state
            observation, _, terminated, _, _ = env.step(action)
            if terminated:
                break


def trips(model: Dreamer) -> dict[str, Any]:
    """For each power that is held, the true and the imagined probability of a trip, as means over the starts."""
    env, rng, true, imagined, heat = Reactor(), np.random.default_rng(0), [], [], []

    def really_trips(power: float) -> bool:
        twin = copy.copy(env)
        twin.pipe, twin.np_random = list(env.pipe), rng
        return any(twin.step([power])[2] for _ in range(AHEAD))

    for state in live_states(model, env):
        plans = np.broadcast_to(np.float32(POWERS)[:, None], (AHEAD, len(POWERS), 1))
        imagined.append(model.imagine(state=state, actions=plans, samples=FUTURES).terminated[:, -1].mean(0))
        true.append([np.mean([really_trips(power) for _ in range(FUTURES)]) for power in POWERS])
        heat.append(env.temperature)
    figures = {"true": np.mean(true, 0), "imagined": np.mean(imagined, 0, float)}
    by_power = {name: dict(zip(POWERS, x.round(3).tolist(), strict=True)) for name, x in figures.items()}
    return by_power | {"starts": len(heat), "temperature": round(float(np.mean(heat)), 1)}


def spikes(model: Dreamer) -> dict[str, Any]:
    """A spike adds 200 to the hour's usual price in 2% of steps. Anything over 100 counts as one."""
    env, excess = Battery(), []
    for state in live_states(model, env):
        prices = model.imagine(state=state, steps=AHEAD, samples=FUTURES).observation[..., 1]
        excess.append(prices - [env.usual_price((env.t + ahead) % 24) for ahead in range(1, AHEAD + 1)])
    found = np.extract(np.greater(excess, 100), excess)
    sizes = {"median": round(np.median(found)), "largest": round(found.max())} if len(found) else {}
    return {"share": round(len(found) / np.size(excess), 4)} | sizes


TASKS = {"reactor": (Reactor, 1, trips), "battery": (Battery, 8, spikes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    make, n_envs, measure = TASKS[arguments.task]
    for seed in arguments.seeds:
        model = Dreamer("MlpPolicy", make_env(make, n_envs=n_envs), seed=seed).learn(STEPS)
        record("rare_events", f"{arguments.task} {seed}", measure(model))
