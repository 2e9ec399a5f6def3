"""How the time to sample a batch grows with the replay."""

import functools
from collections.abc import Sequence

import numpy as np

from sb3_dreamer.benchmarks.clock import median_ms
from sb3_dreamer.benchmarks.workloads import VECTOR, Noise
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.replay import SequenceReplayBuffer, Steps

_ENVS = 16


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
