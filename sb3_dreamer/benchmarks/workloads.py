"""The speed of updating, acting and sampling, on environments that take no time."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from rich.table import Column, Table

from sb3_dreamer.benchmarks.clock import median_ms, now
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.exploration import EXPLORATIONS, Explorer
from sb3_dreamer.replay import SequenceReplayBuffer, Steps

VECTOR, IMAGE = spaces.Box(-1, 1, (24,)), spaces.Box(0, 255, (64, 64, 3), np.uint8)
WORKLOADS: dict[str, tuple[spaces.Box, dict[str, Any]]] = {
    "W1": (VECTOR, {"preset": "v3", "size": "1M"}),
    "W2": (IMAGE, {"preset": "v3", "size": "1M"}),
    "W3": (VECTOR, {"preset": "v3", "size": "12M"}),
    "fast": (VECTOR, {}),
    "fast-pixels": (IMAGE, {}),
}
EXPLORERS = [name for name, kind in EXPLORATIONS.items() if issubclass(kind, Explorer)]
_STEPS, _ENVS, _LONG_RUN = 500, 16, 10**6
_STAGES = {"_batch_gradients": "gradients_ms", "_imagination_gradients": "imagination_ms"}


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
    """Trains until updates run as they do in a long run, and returns how many that took."""
    model.trainer.plan(_LONG_RUN)
    model.train(updates := max(model.learner.warm_up_updates, 1))
    return updates


def measure(name: str, seconds: float, options: dict[str, Any]) -> dict[str, Any]:
    space, arguments = WORKLOADS[name]
    model = Dreamer("MlpPolicy", Noise(space), train_ratio=0, seed=0, **arguments, **options).learn(_STEPS)
    start = now()
    warm_up = _warm_up(model)
    first_updates = now() - start
    update = median_ms(seconds, update=lambda: model.train(1))["update"]
    state = model.predict(observation := space.sample())[1]
    return {
        "parameters": model.learner.optimizers.parameter_count,
        "precision": str(model.learner.precision.dtype).removeprefix("torch."),
        "compile_s": max(0.0, first_updates - warm_up * update / 1000),
        "update_ms": update,
        **stage_ms(model, seconds / 2),
        **median_ms(seconds / 5, predict_ms=lambda: model.predict(observation, state, deterministic=True)),
    }


def stage_ms(model: Dreamer, seconds: float) -> dict[str, float]:
    """The passes of an update in one process. Unless it is pipelined, imagination is part of the gradients."""
    run, rounds = model.learner.run, list[dict[str, float]]()

    def timed(function: Callable[..., Any], *args: Any) -> Any:
        start, result = now(), run(function, *args)
        rounds[-1][_STAGES.get(function.__name__, "optimiser_ms")] += now() - start
        return result

    with mock.patch.object(model.learner, "run", timed):
        while len(rounds) < 4 or sum(sum(times.values()) for times in rounds) < seconds:
            rounds.append(defaultdict(float))
            model.train(1)
    return {name: 1000 * statistics.median(times[name] for times in rounds) for name in rounds[0]}


def explorer_cost(name: str, seconds: float, options: dict[str, Any]) -> dict[str, float]:
    """An update of `fast` with this explorer, and how many greedy ones that is. The two take turns."""
    models = {}
    for kind in ("greedy", name):
        models[kind] = Dreamer("MlpPolicy", Noise(VECTOR), exploration=kind, train_ratio=0, seed=0, **options)
        _warm_up(models[kind].learn(_STEPS))
    # The task's actor trains once in this many updates.
    cycle = models[name].settings.schedule_kwargs.task_every
    times = median_ms(seconds, **{kind: functools.partial(model.train, cycle) for kind, model in models.items()})
    return {"update_ms": times[name] / cycle, "times_greedy": times[name] / times["greedy"]}


def sample_ms(sizes: Sequence[int], seconds: float) -> dict[str, float]:
    """For a full replay of each size, with the `fast` preset's batch and 24 numbers an observation."""
    samplers = {}
    for size in sizes:
        env = make_env(lambda: Noise(VECTOR), n_envs=_ENVS)
        model = Dreamer("MlpPolicy", env, buffer_size=size, schedule_kwargs={"newest_first": False}, device="cpu")
        _fill(model.replay_buffer)
        samplers[str(size)] = functools.partial(model.replay_buffer.sample, model.batch_size)
    return median_ms(seconds, **samplers)


def _fill(buffer: SequenceReplayBuffer) -> None:
    def ones(prefix: str) -> dict[str, np.ndarray]:
        columns = ((key.removeprefix(prefix), c) for key, c in buffer.columns.items() if key.startswith(prefix))
        return {key: np.ones((_ENVS, *column.shape), column.dtype) for key, column in columns}

    seen, no = ones("observation/"), np.zeros(_ENVS, bool)
    steps = Steps(seen, no, ones("state/"), ones("action")[""], seen, ones("reward")[""], no, no)
    while not buffer.full:
        buffer.add(steps)


def table(results: dict[str, dict[str, Any]]) -> Table:
    """A row for each workload or explorer, and a column for each figure that any of them has."""
    keys = list(dict.fromkeys(key for figures in results.values() for key in figures))
    shown = Table(*(Column(key.replace("_", " "), overflow="fold") for key in ("", *keys)))
    for name, figures in results.items():
        cells = (figures.get(key, "") for key in keys)
        shown.add_row(name, *(f"{x:.2f}" if isinstance(x, float) else str(x) for x in cells))
    return shown
