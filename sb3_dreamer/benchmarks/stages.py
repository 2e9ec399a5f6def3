"""Where an update's time goes, and how much arithmetic it needs."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

from sb3_dreamer.benchmarks.clock import median_ms, now
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import Batch

_STAGES = {"_batch_gradients": "gradients", "_imagination_gradients": "imagination"}


def stage_ms(model: Dreamer, seconds: float) -> dict[str, float]:
    """The passes of an update in one process. Unless it is pipelined, imagination is part of "gradients"."""
    run, rounds = model.learner.run, list[dict[str, float]]()

    def timed(function: Callable[..., Any], *args: Any) -> Any:
        start, result = now(), run(function, *args)
        rounds[-1][_STAGES.get(function.__name__, "optimiser")] += now() - start
        return result

    with mock.patch.object(model.learner, "run", timed):
        while len(rounds) < 4 or sum(sum(times.values()) for times in rounds) < seconds:
            rounds.append(defaultdict(float))
            model.train(1)
    return {name: 1000 * statistics.median(times[name] for times in rounds) for name in rounds[0]}


def update_gflop(learner: Learner, batch: Batch) -> float:
    """The arithmetic of one update's matrix products and convolutions, before a tape removes repeats."""
    agent = learner.agent
    with FlopCounterMode(display=False) as counter:
        outcome = agent.losses(batch, learner.update_spec(agent.exploration.explores), Runtime(learner.device))
        torch.stack(list(outcome.mean_losses.values())).sum().backward()
    return counter.get_total_flops() / 1e9


def matmul_gflops(device: torch.device, dtype: torch.dtype, seconds: float) -> float:
    """The rate of one large matrix product."""
    side = 1024 if device.type == "cpu" else 8192
    x = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / 1e6 / median_ms(seconds, product=lambda: x @ x)["product"]
