"""Learns to swing up a pendulum at 20 actions a second, as a robot would have to: updates never hold up an action."""

import time

import gymnasium as gym
import numpy as np

from sb3_dreamer import Dreamer

HZ = 20


class Stopwatch(gym.Wrapper):
    """Notes when each action arrives."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.times: list[float] = []

    def step(self, action: np.ndarray) -> tuple:
        self.times.append(time.monotonic())
        return self.env.step(action)


def main(seconds: float = 300) -> None:
    env = Stopwatch(gym.make("Pendulum-v1"))
    model = Dreamer("MlpPolicy", env, schedule_kwargs={"real_time_hz": HZ}, seed=0)
    model.learn(round(seconds * HZ))
    on_time = np.mean(np.diff(env.times) < 1.5 / HZ)
    print(f"{len(env.times)} actions, {on_time:.1%} of them on time, beside {model._n_updates} updates.")
    print("Returns:", [round(episode["r"]) for episode in model.ep_info_buffer])


if __name__ == "__main__":
    main()
