"""Saving samples a copy of the learning rate's schedule, and leaves the user's own as it is."""

import datetime
import functools
import io
import itertools

import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_dreamer import Dreamer
from tests.support import tiny

LOWEST = [1.0]


def step_down(lowest, remaining):
    """A tenth of the rate for good, once the run has passed its middle."""
    lowest[0] = min(lowest[0], remaining)
    return 1e-3 if lowest[0] > 0.5 else 1e-4


def with_a_global(remaining):
    return step_down(LOWEST, remaining)


def with_a_closure():
    lowest = [1.0]
    return lambda remaining: step_down(lowest, remaining)


class Owner(BaseCallback):
    """Through it, a schedule reaches the model and the local variables of `learn`."""

    def __init__(self):
        super().__init__()
        self.lowest = [1.0]

    def rate(self, remaining):
        return step_down(self.lowest, remaining)

    def _on_step(self):
        return False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["global", "closure", "partial", "method"])
def test_a_schedule_with_state_is_saved_and_not_advanced(kind, monkeypatch):
    monkeypatch.setattr("builtins.__internals_of_an_extension__", datetime.datetime_CAPI, raising=False)
    owner, partial = Owner(), functools.partial(step_down, [1.0])
    schedule = {"global": with_a_global, "closure": with_a_closure(), "partial": partial, "method": owner.rate}[kind]
    tiny(learning_rate=schedule).learn(100, owner).save(file := io.BytesIO())
    assert schedule(0.9) == 1e-3
    assert [Dreamer.load(file).lr_schedule(remaining) for remaining in (0.9, 0.6, 0.4, 0)] == [1e-3, 1e-3, 1e-4, 1e-4]


def test_a_schedule_that_cannot_be_copied_is_left_alone_and_costs_no_model():
    rates = (1e-3 / call for call in itertools.count(1))
    model = tiny(learning_rate=lambda _: next(rates))
    with pytest.warns(UserWarning, match="saved as the constant 0.001"):
        model.save(file := io.BytesIO())
    assert (next(rates), Dreamer.load(file).learning_rate) == (1e-3 / 2, 1e-3)
