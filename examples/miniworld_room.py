"""Walks to the red box in a MiniWorld room, from first-person frames. It needs the extra `miniworld`, and OpenGL."""

import os

import pyglet
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env

# The module before the colon is imported first, which registers the id.
TASK = "miniworld:MiniWorld-OneRoomS6Fast-v0"


def main(steps: int = 20_000, episodes: int = 20) -> None:
    if "DISPLAY" not in os.environ and pyglet.compat_platform == "linux":
        pyglet.options["headless"] = True
    model = Dreamer("CnnPolicy", TASK, seed=0, verbose=1).learn(steps, log_interval=20)
    mean, _ = evaluate_policy(model, make_env(TASK, n_envs=1), episodes)
    print(f"Mean return: {mean:.2f}")


if __name__ == "__main__":
    main()
