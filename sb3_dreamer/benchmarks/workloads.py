"""The speed of updating, collecting and acting, on environments that take no time."""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import SAC

from sb3_dreamer.arguments import resolve
from sb3_dreamer.benchmarks.clock import median_ms, now, peak_mb
from sb3_dreamer.benchmarks.stages import matmul_gflops, stage_ms, update_gflop
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.exploration import EXPLORATIONS, Explorer

VECTOR, IMAGE = spaces.Box(-1, 1, (24,)), spaces.Box(0, 255, (64, 64, 3), np.uint8)
WORKLOADS: dict[str, tuple[spaces.Box, dict[str, Any]]] = {
    "W1": (VECTOR, {"preset": "v3", "size": "1M"}),
    "W2": (IMAGE, {"preset": "v3", "size": "1M"}),
    "W3": (VECTOR, {"preset": "v3", "size": "12M"}),
    "fast": (VECTOR, {}),
    "fast-pixels": (IMAGE, {}),
}
EXPLORERS = [name for name, kind in EXPLORATIONS.items() if issubclass(kind, Explorer)]
_STEPS, _COLLECTED = 500, 50


class Noise(gym.Env):
    """Goes through observations that were drawn beforehand."""

    def __init__(self, space: spaces.Box) -> None:
        self.observation_space, self.action_space = space, spaces.Box(-1, 1, (6,))
        self.observations, self.steps = [space.sample() for _ in range(_STEPS + 1)], 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        self.steps = 0
        return self.observations[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        return self.observations[self.steps], float(action[0]), False, self.steps == _STEPS, {}


def _warm_up(model: Dreamer) -> int:
    return max(model.learner.warm_up_updates, 4)  # A GPU captures its graph in the fourth.


def measure(name: str, seconds: float, options: dict[str, Any]) -> dict[str, Any]:
    space, arguments = WORKLOADS[name]
    env = Noise(space)
    settings = resolve(arguments, {"continuous"})
    updates_per_step = settings.train_ratio / (settings.batch_size * settings.batch_length)
    model = Dreamer("MlpPolicy", env, train_ratio=0, seed=0, **arguments, **options)
    learner, buffer = model.learner, model.replay_buffer
    start = now()
    model.learn(_STEPS).train(warm_up := _warm_up(model))
    first_updates = now() - start

    update = median_ms(seconds, update=lambda: model.train(1))["update"]
    memory = {"peak_mb": peak_mb()}
    if model.device.type == "cuda":
        memory["peak_gpu_mb"] = torch.cuda.max_memory_allocated(model.device) / 1e6
    windows = buffer.sample(model.batch_size)
    batch = learner.batch(windows)
    states = learner.apply(learner.gradients(batch, learner.update_spec(False)))[1] or {}

    def replay() -> None:
        learner.batch(buffer.sample(model.batch_size))
        buffer.refresh(windows.rows, states)

    times = median_ms(
        seconds / 5,
        replay=replay,
        collect=lambda: model.learn(_COLLECTED, reset_num_timesteps=False),
    )
    collect = times["collect"] / _COLLECTED
    gflop, rate = update_gflop(learner, batch), matmul_gflops(model.device, learner.precision.dtype, seconds / 10)
    return {
        "parameters": learner.optimizers.parameter_count,
        "precision": str(learner.precision.dtype).removeprefix("torch."),
        "compile_s": max(0, first_updates - (warm_up * update + _STEPS * collect) / 1000),
        "update_ms": update,
        "stage_ms": {"replay": times["replay"], **stage_ms(model, seconds / 2)},
        "update_gflop": gflop,
        "matmul_gflops": rate,
        "matmul_share": 1000 * gflop / update / rate,
        "collect_ms": collect,
        "overhead_share": (collect + updates_per_step * times["replay"]) / (collect + updates_per_step * update),
        **_predict_ms(model, env, seconds / 5),
        **memory,
    }


def explorer_cost(name: str, seconds: float, options: dict[str, Any]) -> dict[str, float]:
    """An update of `fast` with this explorer, and how many greedy ones that is. The two take turns."""
    models = {}
    for kind in ("greedy", name):
        models[kind] = Dreamer("MlpPolicy", Noise(VECTOR), exploration=kind, train_ratio=0, seed=0, **options)
        models[kind].learn(_STEPS).train(_warm_up(models[kind]))
    # The task's actor trains once in this many updates.
    cycle = models[name].settings.schedule_kwargs.task_every
    times = median_ms(seconds, **{kind: functools.partial(model.train, cycle) for kind, model in models.items()})
    return {"update_ms": times[name] / cycle, "times_greedy": times[name] / times["greedy"]}


def _predict_ms(model: Dreamer, env: Noise, seconds: float) -> dict[str, float]:
    observation = env.observations[0]
    state = model.predict(observation)[1]
    sac = SAC("MlpPolicy" if observation.ndim == 1 else "CnnPolicy", env, buffer_size=1, device=model.device)
    # Runs of ten, so that each is timed with its weights in the cache.
    times = median_ms(
        seconds,
        predict_ms=lambda: [model.predict(observation, state, deterministic=True) for _ in range(10)],
        sac_predict_ms=lambda: [sac.predict(observation, deterministic=True) for _ in range(10)],
    )
    return {key: x / 10 for key, x in times.items()}
