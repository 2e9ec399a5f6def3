"""Acting beside learning. Events and a made-up clock order these tests, not the time that anything takes."""

import contextlib
import io
import threading

import pytest

from sb3_dreamer import Dreamer
from sb3_dreamer.algorithm import real_time
from tests.algorithm.test_collector import Recording, replayed
from tests.support import Counter, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*missed its beat")
FAST = {"real_time_hz": 1e4}


def acting_threads():
    return [thread for thread in threading.enumerate() if thread.name == "Dreamer acting"]


def test_acting_goes_on_during_an_update_and_every_step_is_stored_and_seen():
    updating, acted, seen = threading.Event(), threading.Event(), []

    class Gated(Recording):
        def step(self, action):
            if len(self.actions) == 12:
                assert updating.wait(60)
            if len(self.actions) == 20:
                acted.set()
            return super().step(action)

    def slow_train(count):
        updating.set()
        assert acted.wait(60)
        Dreamer.train(model, count)

    model = tiny(env := Gated(5, 0), schedule_kwargs=FAST)
    model.train = slow_train
    model.learn(24, lambda local, _: seen.append(local["rewards"][0]) or True)
    assert seen == ([1, 2, 3, 4, 5] * 5)[:24]
    assert replayed(model) == env.log
    assert model._n_updates >= 1
    assert model._n_updates + model.trainer.updates_due == 4
    assert not acting_threads()


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def test_actions_keep_their_beat_and_a_missed_one_is_told_but_not_a_slow_reset(monkeypatch):
    class Slow(Counter):
        def reset(self, seed=None, options=None):
            clock.sleep(30)
            return super().reset()

        def step(self, action):
            times.append(clock.now)
            clock.sleep({2: 1.25, 3: 3}.get(len(times), 0.25))
            return super().step(action)

    times = []
    monkeypatch.setattr(real_time, "time", clock := Clock())
    model = tiny(Slow(5), train_ratio=0, schedule_kwargs={"real_time_hz": 1})
    with pytest.warns(UserWarning, match="missed its beat of 1 Hz"):
        model.learn(7, log_interval=None)
    assert times == [30, 31, 32.25, 35.25, 36.25, 66.5, 67.5]
    assert model.logger.name_to_value["time/missed_beats"] == 1


@pytest.mark.parametrize("ending", ["callback", "ctrl_c", "error"])
def test_however_learn_ends_acting_has_stopped_and_the_model_resumes(ending):
    class Fragile(Counter):
        def step(self, action):
            if ending == "error" and len(self.actions) == 4:
                raise OSError("The cable is out.")
            return super().step(action)

    def stop(*_):
        if model.num_timesteps == 4 and ending == "ctrl_c":
            raise KeyboardInterrupt
        return model.num_timesteps < 4 or ending != "callback"

    model, expected = tiny(Fragile(9), schedule_kwargs=FAST), {"ctrl_c": KeyboardInterrupt, "error": OSError}
    with pytest.raises(expected[ending]) if ending in expected else contextlib.nullcontext():
        model.learn(1e9, stop)
    assert not acting_threads()
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file, Counter(9, name=1), force_reset=False).learn(3, reset_num_timesteps=False)
    assert replayed(loaded) == {(0, 0): (4, False), (1, 0): (3, False)}
    assert loaded.settings.schedule_kwargs.real_time_hz == 1e4


@pytest.mark.parametrize("arguments", [{"compile": True}, {"train_freq": 2}])
def test_what_would_hold_up_acting_or_do_nothing_is_refused(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}.*real_time_hz"):
        tiny(schedule_kwargs=FAST, **arguments)
