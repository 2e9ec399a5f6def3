"""`learn_offline` on three kinds of scripted data, beside behaviour cloning. The lander needs `gymnasium[box2d]`."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic
from torch import nn

from docs.studies.records import record
from sb3_dreamer import Dreamer

STEPS, CLONING_UPDATES, EPISODES = 50_000, 2000, 20
Policy = Callable[[np.ndarray, Any], tuple[np.ndarray, Any]]


def swing_up(env: gym.Env, observation: np.ndarray) -> np.ndarray:
    cos, sin, speed = observation
    if cos > 0.85:
        return np.array([-10 * np.arctan2(sin, cos) - 2 * speed])
    return np.array([np.copysign(1, speed) * (15 * (1 - cos) - speed**2 / 2)])


TASKS = {"pendulum": ("Pendulum-v1", swing_up), "lander": ("LunarLanderContinuous-v3", heuristic)}


def scripted(task: str, quality: str, env: gym.Env) -> Policy:
    """The medium policy is the expert at a part of its strength, with noise."""
    generator, limit = np.random.default_rng(0), env.action_space.high

    def act(observation: np.ndarray, state: None) -> tuple[np.ndarray, None]:
        expert = np.clip(TASKS[task][1](env, observation) / limit, -1, 1)
        medium = generator.normal(0.4 * expert, 0.3)
        action = {"random": generator.uniform(-1, 1, limit.shape), "medium": medium, "expert": expert}[quality]
        return (limit * action.clip(-1, 1)).astype(np.float32), None

    return act


def play(env: gym.Env, policy: Policy, seed: int) -> dict[str, list]:
    observation, state, done = env.reset(seed=seed)[0], None, False
    episode: dict[str, list] = {"observations": [observation], "actions": [], "rewards": [], "terminations": []}
    while not done:
        action, state = policy(observation, state)
        observation, reward, terminated, truncated, _ = env.step(action)
        for values, value in zip(episode.values(), (observation, action, reward, terminated), strict=True):
            values.append(value)
        done = terminated or truncated
    return episode


def score(env: gym.Env, policy: Policy) -> float:
    return round(float(np.mean([sum(play(env, policy, 10_000 + i)["rewards"]) for i in range(EPISODES)])), 1)


def cloned(episodes: list[dict[str, list]], env: gym.Env, seed: int) -> Policy:
    seen = torch.from_numpy(np.concatenate([episode["observations"][:-1] for episode in episodes]))
    chosen = torch.from_numpy(np.concatenate([episode["actions"] for episode in episodes]))
    torch.manual_seed(seed)
    mean, std, space = seen.mean(0), seen.std(0), env.action_space
    network = nn.Sequential(nn.Linear(len(mean), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
    optimizer = torch.optim.Adam(network.append(nn.Linear(128, chosen.shape[1])).parameters())
    for rows in torch.randint(len(seen), (CLONING_UPDATES, 256)):
        optimizer.zero_grad()
        nn.functional.mse_loss(network((seen[rows] - mean) / std), chosen[rows]).backward()
        optimizer.step()
    network.requires_grad_(False)
    return lambda x, _: (network((torch.from_numpy(x) - mean) / std).numpy().clip(space.low, space.high), None)


def recorded(task: str, quality: str, env: gym.Env, folder: str) -> list[dict[str, list]]:
    episodes, policy = [], scripted(task, quality, env)
    while sum(len(episode["rewards"]) for episode in episodes) < STEPS:
        episodes.append(play(env, policy, len(episodes)))
        np.savez(Path(folder, f"{len(episodes):04d}.npz"), **episodes[-1])
    return episodes


def learned(model: Dreamer) -> Policy:
    return lambda observation, state: model.predict(observation, state, state is None, deterministic=True)


def run(task: str, quality: str, updates: int, seed: int) -> dict:
    env = gym.make(TASKS[task][0])
    with tempfile.TemporaryDirectory() as folder:
        episodes = recorded(task, quality, env, folder)
        model = Dreamer("MlpPolicy", TASKS[task][0], seed=seed, compile=False).learn_offline(updates, folder)
    policies = {"data": scripted(task, quality, env), "cloning": cloned(episodes, env, seed), "dreamer": learned(model)}
    return {name: score(env, policy) for name, policy in policies.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("qualities", nargs="+", choices=["random", "medium", "expert"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--updates", type=int, default=2000)
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for quality in arguments.qualities:
            case = arguments.task, quality, arguments.updates, seed
            record("offline", " ".join(map(str, case)), run(*case))
