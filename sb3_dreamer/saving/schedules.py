"""Learning-rate schedules as data."""

from collections.abc import Callable

import numpy as np

_POINTS = 10_001


class TabulatedSchedule:
    """A schedule that was saved as its values at evenly spaced points of progress, with straight lines between them."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._progress = values, np.linspace(0, 1, len(values))

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, self._progress, self.values))


def schedule_to_data(schedule: Callable[[float], float]) -> float | np.ndarray:
    rates = [float(schedule(progress)) for progress in np.linspace(0, 1, _POINTS)[1:].tolist()]
    try:
        values = np.array([float(schedule(0.0)), *rates])
    except (ArithmeticError, ValueError):  # It divides by the progress, or takes its logarithm.
        values = np.array([rates[0], *rates])
    return float(values[0]) if (values == values[0]).all() else values


def schedule_from_data(data: float | np.ndarray | Callable[[float], float]) -> float | Callable[[float], float]:
    return TabulatedSchedule(data) if isinstance(data, np.ndarray) else data
