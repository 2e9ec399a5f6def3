"""Trains at the defaults, and prints evaluation returns against steps and training seconds, as CSV.

python examples/learning_curve.py Pendulum-v1 --steps 10000 --every 1000 --seed 1
"""

import argparse
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from sb3_dreamer import Dreamer, make_env


class Curve(BaseCallback):
    def __init__(self, env: VecEnv, every: int, label: str) -> None:
        super().__init__()
        self.env, self.every, self.label, self.start = env, every, label, time.monotonic()

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every == 0:
            seconds = time.monotonic() - self.start
            self.env.seed(10_000)
            score, _ = evaluate_policy(self.model, self.env, self.env.num_envs)
            print(f"{self.label},{self.num_timesteps},{seconds:.0f},{score:.3f}", flush=True)
            self.start = time.monotonic() - seconds
        return True


def main(task: str, steps: int, every: int, episodes: int, seed: int = 0, pixels: bool = False) -> None:
    model = Dreamer("CnnPolicy" if pixels else "MlpPolicy", task, seed=seed)
    print("task,seed,steps,seconds,return")
    model.learn(steps, Curve(make_env(task, pixels, episodes), every, f"{task},{seed}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--pixels", action="store_true")
    for name, default in {"steps": 10_000, "every": 1000, "episodes": 10, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
