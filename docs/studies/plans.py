"""The time of `imagine` for 1,000 plans of 25 steps, over that of the bare rollout of the same plans."""

import time

import gymnasium as gym
import numpy as np
import torch

from docs.studies.records import record
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.world.dreaming import roll_forward
from sb3_dreamer.world.rollout import open_loop

# Ant's episodes terminate, so its model also predicts that.
TASKS, STEPS, ROUNDS = ("Pendulum-v1", "HalfCheetah-v5", "Ant-v5"), 400, 31


def measure(env: gym.Env) -> dict[str, float]:
    """Medians of CPU time. The calls take turns, so that each ratio is of calls under the same load."""
    model, space = Dreamer("MlpPolicy", env, seed=0, compile=False).learn(STEPS), env.action_space
    state = model.predict(env.reset(seed=0)[0], deterministic=True)[1]
    plans = np.random.default_rng(0).uniform(space.low, space.high, (25, 1000, *space.shape))
    world, start = model.policy.agent.inference_networks.world, torch.from_numpy(state[0]).expand(1000, -1)
    driver = open_loop(torch.from_numpy(plans / space.high).float())
    calls = [
        lambda: roll_forward(world, start, driver, 25, None),
        lambda: model.imagine(state=state, actions=plans),
        lambda: model.imagine(state=state, actions=plans, decode=False),
    ]
    seconds = np.zeros((ROUNDS, len(calls)))
    for row, column in np.ndindex(seconds.shape):
        before = time.process_time()
        calls[column]()
        seconds[row, column] = time.process_time() - before
    _, ratio, undecoded = np.median(seconds / seconds[:, :1], 0).round(2).tolist()
    figures = {"observed": env.observation_space.shape[0], "rollout_ms": round(1000 * np.median(seconds[:, 0]))}
    return figures | {"ratio": ratio, "ratio_without_decoding": undecoded}


if __name__ == "__main__":
    for task in TASKS:
        record("plans", task, measure(make_env(task)))
