"""The five representations on a small image task, with a plain background and with a moving one."""

import argparse
import functools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy

from docs.studies.records import record
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks.clock import median_ms
from sb3_dreamer.envs.distractors import Blobs
from sb3_dreamer.world.model import REPRESENTATIONS

STEPS, EVERY, EPISODES, COPIES = 30_000, 10_000, 50, 20
# At the default of 64, as many updates would see so few backgrounds that the model could learn them by heart.
TRAIN_RATIO = 8
SIDE, SQUARE, LENGTH = 32, 6, 20
CENTRE = (SIDE - SQUARE) / 2


class Hover(gym.Env):
    """Keep a square at the centre of the picture, against gusts. It cannot be done without seeing the square."""

    observation_space, action_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), spaces.Box(-1, 1, (2,))

    def __init__(self, distracted: bool) -> None:
        self.background = Blobs((SIDE, SIDE)) if distracted else None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(0, SIDE - SQUARE, 2), 0
        if self.background:
            self.background.reset(self.np_random.spawn(1)[0])
        return self._image(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place = np.clip(self.place + 3 * action + self.np_random.normal(size=2), 0, SIDE - SQUARE)
        self.steps += 1
        reward = 1 - np.linalg.norm(self.place - CENTRE) / CENTRE
        return self._image(), float(reward), False, self.steps == LENGTH, {}

    def _image(self) -> np.ndarray:
        image = self.background.advance() if self.background else np.zeros((SIDE, SIDE, 3), np.uint8)
        y, x = self.place.round().astype(int)
        image[y : y + SQUARE, x : x + SQUARE] = 255
        return image


def _model(name: str, distracted: bool, seed: int) -> Dreamer:
    env = make_env(lambda: Hover(distracted), n_envs=COPIES)
    return Dreamer("CnnPolicy", env, representation=name, train_ratio=TRAIN_RATIO, compile=True, seed=seed)


def returns(name: str, distracted: bool, seed: int) -> dict:
    model, env, curve = _model(name, distracted, seed), make_env(lambda: Hover(distracted), n_envs=EPISODES), []
    while model.num_timesteps < STEPS:
        model.learn(EVERY, reset_num_timesteps=False)
        env.seed(10_000)
        curve.append(round(float(evaluate_policy(model, env, EPISODES, warn=False)[0]), 1))
    return {"final": curve[-1], "returns": curve}


def bounds() -> dict:
    """The mean returns of random actions, and of heading straight for the centre."""
    env, totals = Hover(False), {"random": 0.0, "straight": 0.0}
    env.action_space.seed(0)
    for name in totals:
        for episode in range(1000):
            env.reset(seed=episode)
            for _ in range(LENGTH):
                straight = np.clip((CENTRE - env.place) / 3, -1, 1)
                totals[name] += env.step(straight if name == "straight" else env.action_space.sample())[1]
    return {name: round(total / 1000, 1) for name, total in totals.items()}


def seconds() -> dict:
    """An update of each representation. They take turns."""
    models = {name: _model(name, True, 0) for name in REPRESENTATIONS}
    updates = {name: functools.partial(model.learn(400).train, 1) for name, model in models.items()}
    return {name: round(ms / 1000, 3) for name, ms in median_ms(30, **updates).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*REPRESENTATIONS, "bounds", "seconds"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case not in REPRESENTATIONS:
            record("distractors", case, bounds() if case == "bounds" else seconds())
            continue
        for seed in arguments.seeds:
            for background in ("plain", "moving"):
                record("distractors", f"{case} {background} {seed}", returns(case, background == "moving", seed))
