"""MinAtar's Breakout after 100,000 steps, for two presets and for random actions."""

import argparse

import numpy as np

from docs.studies.records import record
from docs.studies.runs import random_return
from sb3_dreamer import make_env
from sb3_dreamer.benchmarks.learning import curve

TASK, STEPS, EVERY, EPISODES = "MinAtar/Breakout-v1", 100_000, 10_000, 50
RANDOM_EPISODES = 10_000
AGENTS: dict[str, dict] = {
    "fast": {},
    "minatar": {"preset": "minatar"},
    # The published networks, rates and number of updates, on a batch that one core can afford.
    "minatar_small_batch": {
        "preset": "minatar",
        "batch_size": 10,
        "batch_length": 16,
        "train_ratio": 16,
        "actor_critic_kwargs": {"start_stride": 2},
    },
}


def trained(name: str, seed: int) -> dict:
    points = curve(AGENTS[name], "Dreamer", TASK, seed, STEPS, EVERY, EPISODES, pixels=False)
    steps, returns = [point["steps"] for point in points], [round(point["return"], 2) for point in points]
    return {"final": returns[-1], "steps": steps, "returns": returns}


def random(seed: int) -> dict:
    env = make_env(TASK)
    returns = [random_return(env, seed * RANDOM_EPISODES + episode) for episode in range(RANDOM_EPISODES)]
    return {"final": round(float(np.mean(returns)), 2), "episodes": RANDOM_EPISODES}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+", choices=[*AGENTS, "random"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.agents:
            record("breakout", f"{name} {seed}", random(seed) if name == "random" else trained(name, seed))
