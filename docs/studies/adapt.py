"""One walker model explores with no reward. Copies of it then learn to stand, walk and run, with no new steps."""

import argparse
import functools
import io

import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.evaluation import evaluate_policy

from docs.studies.records import record
from sb3_dreamer import Dreamer, Imagined, make_env

# For each number of explored steps, the numbers of updates that are tried.
UPDATES = {50_000: [2000], 100_000: [2000, 5000]}
EPISODES = 10
SPEEDS = {"stand": 0, "walk": 1, "run": 8}


def reward(speed: float, imagined: Imagined) -> torch.Tensor:
    """dm-control's reward, with the torso's speed in place of that of the centre of mass, which is not observed."""
    seen = imagined.observation
    tall = 0.1 ** ((1.2 - seen["height"].view_as(imagined.reward)).clamp(min=0) / 0.6).square()
    standing = (3 * tall + (1 + seen["orientations"][..., 0].clamp(-1, 1)) / 2) / 4
    return standing * (5 * (seen["velocity"][..., 1] / speed).clamp(0, 1) + 1) / 6 if speed else standing


def score(model: Dreamer, task: str) -> float:
    env = make_env(f"dm_control/walker-{task}-v0", n_envs=EPISODES)
    env.seed(10_000)
    return round(float(evaluate_policy(model, env, EPISODES, warn=False)[0]), 1)


def explored(seed: int) -> dict[int, io.BytesIO]:
    """One model, saved after each number of steps."""
    # The environment's reward would shape the model's state, so it is hidden.
    env = TransformReward(make_env("dm_control/walker-stand-v0"), lambda _: 0.0)
    model = Dreamer("MlpPolicy", env, exploration="disag", seed=seed)
    files = {steps: io.BytesIO() for steps in UPDATES}
    for steps, file in files.items():
        model.learn(steps - model.num_timesteps, reset_num_timesteps=False).save(file, include=["replay_buffer"])
    return files


def adapted_score(file: io.BytesIO, task: str, updates: int) -> float:
    model = Dreamer.load(file)
    model.adapt(functools.partial(reward, SPEEDS[task]), updates)
    return score(model, task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    for seed in parser.parse_args().seeds:
        for steps, file in explored(seed).items():
            for updates in UPDATES[steps]:
                returns = {task: adapted_score(file, task, updates) for task in SPEEDS}
                record("adapt", f"{steps} steps, {updates} updates, seed {seed}", returns)
