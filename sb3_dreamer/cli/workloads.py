"""What `sb3-dreamer bench` times."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces

from sb3_dreamer.dreamer import Dreamer

_VECTOR, _IMAGE = spaces.Box(-1, 1, (24,)), spaces.Box(0, 255, (64, 64, 3), np.uint8)
WORKLOADS: dict[str, tuple[spaces.Box, dict[str, Any]]] = {
    "W1": (_VECTOR, {"preset": "v3", "size": "1M"}),
    "W2": (_IMAGE, {"preset": "v3", "size": "1M"}),
    "W3": (_VECTOR, {"preset": "v3", "size": "12M"}),
    "fast": (_VECTOR, {}),
    "fast-pixels": (_IMAGE, {}),
}
_STEPS = 500


class _Noise(gym.Env):
    """Takes no time: it goes through observations that were drawn beforehand."""

    def __init__(self, space: spaces.Box) -> None:
        self.observation_space, self.action_space = space, spaces.Box(-1, 1, (6,))
        self.observations, self.steps = [space.sample() for _ in range(_STEPS + 1)], 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        self.steps = 0
        return self.observations[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        return self.observations[self.steps], float(action[0]), False, self.steps == _STEPS, {}


def _median_ms(function: Callable[[], Any], seconds: float) -> float:
    """After two calls of warm-up, and over at least three."""
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def measure(name: str, seconds: float, options: dict[str, Any]) -> dict[str, Any]:
    space, arguments = WORKLOADS[name]
    env = _Noise(space)
    model = Dreamer("MlpPolicy", env, train_ratio=0, seed=0, **arguments, **options)
    start = time.perf_counter()
    model.learn(_STEPS).train(1)
    first_update = time.perf_counter() - start
    observation = env.observations[0]
    state = model.predict(observation)[1]
    return {
        "parameters": model.learner.parameter_count,
        "precision": str(model.learner.dtype).removeprefix("torch."),
        "first_update_s": first_update,
        # `train` reads its metrics, so it waits for a GPU.
        "update_ms": _median_ms(lambda: model.train(1), seconds),
        "sample_ms": _median_ms(lambda: model.replay_buffer.sample(model.batch_size), seconds / 10),
        "collect_ms": _median_ms(lambda: model.learn(50, reset_num_timesteps=False), seconds / 10) / 50,
        "predict_ms": _median_ms(lambda: model.predict(observation, state, deterministic=True), seconds / 10),
        "memory_mb": psutil.Process().memory_info().rss / 1e6,
    }
