"""HalfCheetah learns, and is then made 30% heavier. Its model learns on without the old replay, beside a fresh one."""

import argparse
from pathlib import Path

import gymnasium as gym
import mujoco
from stable_baselines3.common.callbacks import BaseCallback

from docs.studies.records import record
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks.evaluation import model_returns

STEPS, EVALUATE_EVERY = 10_000, 500
HEAVIER, EPISODES = 1.3, 3


def cheetah(scale: float) -> gym.Env:
    env = make_env("HalfCheetah-v5")
    body = env.unwrapped.model
    body.body_mass[:] *= scale
    body.body_inertia[:] *= scale
    mujoco.mj_setConst(body, env.unwrapped.data)
    return env


def score(model: Dreamer, scale: float) -> float:
    return round(float(model_returns(model, [cheetah(scale) for _ in range(EPISODES)]).mean()), 1)


class UntilReturn(BaseCallback):
    """Evaluates on the heavier body, and stops at the first return of `goal` or more."""

    def __init__(self, goal: float) -> None:
        super().__init__()
        self.goal, self.curve = goal, {"reached_at": None, "steps": [], "returns": []}

    def _on_step(self) -> bool:
        if self.num_timesteps % EVALUATE_EVERY == 0:
            self.curve["steps"].append(self.num_timesteps)
            self.curve["returns"].append(score(self.model, HEAVIER))
            if self.curve["returns"][-1] >= self.goal:
                self.curve["reached_at"] = self.num_timesteps
        return self.curve["reached_at"] is None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    for seed in parser.parse_args().seeds:
        if not (path := Path("runs", "fine_tune", f"seed-{seed}.zip")).exists():
            Dreamer("MlpPolicy", cheetah(1), seed=seed).learn(STEPS).save(path)
        goal = score(source := Dreamer.load(path), 1)
        record("fine_tune", f"old model, seed {seed}", {"old_body": goal, "heavier_body": score(source, HEAVIER)})
        Dreamer.load(path, cheetah(HEAVIER), new_run=True).learn(STEPS, tuned := UntilReturn(goal))
        record("fine_tune", f"fine-tuned, seed {seed}", tuned.curve)
        # Whether a fresh model needs three times the steps is known once it has had them.
        fresh_steps = 3 * tuned.num_timesteps
        Dreamer("MlpPolicy", cheetah(HEAVIER), seed=seed).learn(fresh_steps, fresh := UntilReturn(goal))
        record("fine_tune", f"fresh, seed {seed}", fresh.curve)
