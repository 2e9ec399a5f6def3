"""Times and memory."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import psutil
import torch


def now() -> float:
    """Seconds, once a GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def median_ms(seconds: float, **functions: Callable[[], Any]) -> dict[str, float]:
    """The functions take turns, so that a busy moment hits them alike. Two rounds warm up, and three or more count."""
    rounds: list[list[float]] = []
    spent = 0.0
    while len(rounds) < 5 or spent < seconds:
        rounds.append([])
        for function in functions.values():
            start = now()
            function()
            rounds[-1].append(now() - start)
        spent += sum(rounds[-1]) if len(rounds) > 2 else 0
    return {name: 1000 * statistics.median(times) for name, *times in zip(functions, *rounds[2:], strict=True)}


def resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6
