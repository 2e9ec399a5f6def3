"""Learning-rate schedules as data."""

import builtins
import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_dreamer.utils.user_warnings import warn

Schedule = Callable[[float], float]

_POINTS = 10_001
# A schedule may reach these, as that of a callback reaches the model. Its copy shares them, and this package's objects.
_SHARED = type, types.ModuleType, BaseAlgorithm, VecEnv, gym.Env, nn.Module, Logger


class TabulatedSchedule:
    """A schedule that was saved as its values at evenly spaced points of progress, with straight lines between them."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._progress = values, np.linspace(0, 1, len(values))

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(progress_remaining, self._progress, self.values))


def schedule_to_data(schedule: Schedule, first_rate: float) -> float | np.ndarray:
    """Samples a copy, since a schedule may have state. One that cannot be sampled is saved as `first_rate`."""
    try:
        values = _sample(_copy(getattr(schedule, "value_schedule", schedule)))  # Without SB3's wrapper.
    except Exception as error:  # It is the user's code, and the weights must be saved whatever it does.
        warn(
            f"The learning rate is saved as the constant {first_rate:g}, because no copy of its schedule can be "
            f"sampled: {error!r}. Pass the schedule to Dreamer.load as learning_rate."
        )
        return first_rate
    return float(values[0]) if (values == values[0]).all() else values


def schedule_from_data(data: float | np.ndarray | Schedule) -> float | Schedule:
    return TabulatedSchedule(data) if isinstance(data, np.ndarray) else data


def _sample(schedule: Schedule) -> np.ndarray:
    """By rising remaining progress. The calls come in the order of a run."""
    rates = [float(schedule(progress)) for progress in np.linspace(0, 1, _POINTS)[:0:-1].tolist()]
    try:
        rates.append(float(schedule(0.0)))
    except (ArithmeticError, ValueError):  # It divides by the progress, or takes its logarithm.
        rates.append(rates[-1])
    return np.array(rates[::-1])


def _copy(schedule: Schedule) -> Schedule:
    """Unlike `copy.deepcopy`, this also copies what a function keeps in its closure and in global variables."""
    shared: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            # A callback's `globals` hold the builtins, where C extensions keep objects that cannot be pickled.
            is_shared = isinstance(value, _SHARED) or value is vars(builtins)
            if not is_shared and not type(value).__module__.startswith("sb3_dreamer."):
                return None
            shared.append(value)
            return len(shared) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared[index]

    # cloudpickle only refers to a function that it can import, so it gets a twin that has no such name.
    if isinstance(function := schedule, types.FunctionType):
        schedule = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        schedule.__kwdefaults__ = function.__kwdefaults__
    Pickler(stream := io.BytesIO()).dump(schedule)
    return Unpickler(io.BytesIO(stream.getvalue())).load()
