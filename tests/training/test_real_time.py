"""Acting beside learning. Events and a made-up clock order these tests, not the time that anything takes."""

import contextlib
import io
import threading
import time

import pytest
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_dreamer import Dreamer
from sb3_dreamer.training import real_time
from tests.support import Counter, tiny
from tests.training.test_collector import Recording, replayed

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

    def perf_counter(self):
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
    class Fragile(Recording):
        def step(self, action):
            if ending == "error" and len(self.actions) == 4:
                raise OSError("The cable is out.")
            return super().step(action)

    def stop(*_):
        if model.num_timesteps == 4 and ending == "ctrl_c":
            raise KeyboardInterrupt
        return model.num_timesteps < 4 or ending != "callback"

    model, expected = tiny(env := Fragile(9, 0), schedule_kwargs=FAST), {"ctrl_c": KeyboardInterrupt, "error": OSError}
    with pytest.raises(expected[ending]) if ending in expected else contextlib.nullcontext():
        model.learn(1e9, stop)
    assert not acting_threads()
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file, Counter(9, name=1), force_reset=False).learn(3, reset_num_timesteps=False)
    assert model.num_timesteps == len(env.actions) >= 4
    assert replayed(loaded) == env.log | {(1, 0): (3, False)}
    assert loaded.settings.schedule_kwargs.real_time_hz == 1e4


@pytest.mark.parametrize("arguments", [{"compile": True}, {"train_freq": 2}])
def test_what_would_hold_up_acting_or_do_nothing_is_refused(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}.*real_time_hz"):
        tiny(schedule_kwargs=FAST, **arguments)


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, OSError])
def test_steps_that_were_taken_while_a_callback_was_busy_are_stored(ending):
    ahead, seen = threading.Event(), []

    class Eager(Recording):
        def step(self, action):
            if len(self.actions) == 12:
                ahead.set()
            return super().step(action)

    def stop(local, _):
        seen.append(local["rewards"][0])
        assert ahead.wait(60)
        if ending:
            raise ending
        return False

    model = tiny(env := Eager(5, 0), schedule_kwargs=FAST)
    with pytest.raises(ending) if ending else contextlib.nullcontext():
        model.learn(1e9, stop)
    assert replayed(model) == env.log
    assert model.num_timesteps == len(env.actions) > 12
    assert len(model.ep_info_buffer) == min(len(env.actions) // 5, 100)
    assert len(seen) == (1 if ending else len(env.actions))


def test_goals_are_not_judged_while_the_environment_steps():
    stepping, overlaps = threading.Event(), []

    class Busy(BitFlippingEnv):
        def step(self, action):
            stepping.set()
            time.sleep(0.02)  # Leaves the other thread room to come in.
            stepping.clear()
            return super().step(action)

        def compute_reward(self, achieved, desired, info):
            if not threading.current_thread().daemon:
                overlaps.append(stepping.is_set())
            return super().compute_reward(achieved, desired, info)

    def slow_train(count):
        stepping.wait(1)
        Dreamer.train(model, count)

    model = tiny(Busy(3), replay_buffer_class=HerReplayBuffer, schedule_kwargs=FAST)
    model.train = slow_train
    model.learn(1e9, lambda *_: len(overlaps) < 6)
    assert not any(overlaps)
