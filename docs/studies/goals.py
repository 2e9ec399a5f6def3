"""HER under Dreamer and under SB3's DQN or SAC, all at their defaults. `maze` and `fetch` need gymnasium-robotics."""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.envs import BitFlippingEnv

from docs.studies.records import record
from sb3_dreamer import Dreamer

EPISODES = 30
# Each task's environment, steps, and steps between evaluations.
TASKS = {
    "bits": (partial(BitFlippingEnv, 10, max_steps=10), 5000, 1000),
    "maze": (partial(gym.make, "gymnasium_robotics:PointMaze_UMaze-v3"), 20_000, 5000),
    "fetch": (partial(gym.make, "gymnasium_robotics:FetchReach-v4"), 3000, 1000),
}


def success(model: BaseAlgorithm, env: gym.Env) -> tuple[float, float]:
    """The shares of episodes that reach their goal, and that end at it."""
    outcomes = []
    for number in range(EPISODES):
        observation, state, done, reached = env.reset(seed=10_000 + number)[0], None, False, []
        while not done:
            action, state = model.predict(observation, state, np.array([not reached]), deterministic=True)
            observation, _, terminated, truncated, info = env.step(action)
            reached.append(info.get("is_success", info.get("success")))
            done = terminated or truncated
        outcomes.append((any(reached), reached[-1]))
    return tuple(np.mean(outcomes, 0, np.float64).round(2).tolist())


def run(task: str, name: str, seed: int) -> dict:
    make, steps, every = TASKS[task]
    kind = {"sb3": DQN if task == "bits" else SAC}.get(name, partial(Dreamer, exploration=name, compile=False))
    model, points = kind("MultiInputPolicy", make(), replay_buffer_class=HerReplayBuffer, seed=seed), []
    for _ in range(steps // every):
        points.append(success(model.learn(every, reset_num_timesteps=False), make()))
        print(model.num_timesteps, points[-1], flush=True)
    return {"every": every, "reached": [point[0] for point in points], "ended": [point[1] for point in points]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("name", help="sb3, or Dreamer's exploration")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        record("goals", f"{arguments.task} {arguments.name} {seed}", run(arguments.task, arguments.name, seed))
