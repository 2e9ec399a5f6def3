"""What keeps a long run's cost down, and the forecast of it."""

import io
import math

import pytest

from sb3_dreamer import Dreamer
from sb3_dreamer.training import forecast
from tests.support import TINY, Counter, changed, tiny, training_state


def counting(model):
    """The model, whose updates are only counted."""
    model.train = lambda updates: setattr(model, "_n_updates", model._n_updates + updates)
    return model


def test_the_ratio_halves_when_the_steps_double_and_stops_at_a_sixteenth():
    model = counting(tiny(Counter(), train_ratio=24, schedule_kwargs={"ratio_falls_after": 40}))
    planned = model.trainer.updates_for(1000)
    exact = 2 * (40 + 40 * math.log(16) + (1000 - 16 * 40) / 16)
    assert planned == pytest.approx(exact, rel=1e-3)
    assert model.learn(1000)._n_updates == pytest.approx(exact - 2 * TINY["learning_starts"], abs=3)


def test_the_ratio_falls_unless_that_is_turned_off():
    def late_ratio(model):
        return model.trainer.updates_per_step(200_000) * model.batch_size * model.batch_length

    model = tiny(train_ratio=None)
    model.save(file := io.BytesIO())
    assert late_ratio(model) == late_ratio(Dreamer.load(file)) == 16
    model.train_ratio = 128
    assert late_ratio(model) == late_ratio(tiny(train_ratio=128)) == 32
    assert late_ratio(Dreamer.load(file, schedule_kwargs={"ratio_falls_after": 0})) == 64


@pytest.mark.parametrize(("options", "trains"), [({}, [1, 0, 0, 1]), ({"shared_behavior": True}, [1, 1, 1, 1])])
def test_the_tasks_actor_sits_out_updates_only_while_another_collects(options, trains):
    model = tiny(exploration="disag", exploration_kwargs=options, train_ratio=0, explore_until=20).learn(12)

    def trained():
        before = training_state(model)
        model.train(1)
        return ("learner", "actor.steps") in changed(before, training_state(model))

    assert [trained() for _ in trains] == trains
    model.learn(12)
    assert trained()


def test_the_forecast_adds_up_steps_and_updates(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(forecast.time, "perf_counter", lambda: now[0])
    model = tiny(Counter(), train_ratio=12, learning_starts=10, verbose=1, compile=False)
    model.train = lambda _: now.__setitem__(0, now[0] + 0.5)
    model._on_step = lambda: now.__setitem__(0, now[0] + 0.25)
    model.learn(99, log_interval=None)
    sentences = [line for line in capsys.readouterr().out.splitlines() if "will take" in line]
    assert sentences == ["This run will take about 0:01:00 more: 80 steps of 250 ms, and 80 updates of 500 ms."]
