"""What a program does with SAC, it can do with Dreamer, to the same effect."""

import copy
import functools
import io

import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_dreamer import Dreamer
from tests.support import Counter, changed, stored, tiny, training_state


def sac(env, seed=0):
    return SAC("MlpPolicy", env, buffer_size=99, policy_kwargs={"net_arch": [1]}, seed=seed, device="cpu")


def dreamer(env, seed=0):
    return tiny(env, train_ratio=0, seed=seed)


def counters(*lengths, kind=Counter):
    return VecMonitor(DummyVecEnv([functools.partial(kind, length) for length in lengths]))


@pytest.mark.parametrize("interval", [1, 2])
def test_a_logger_gets_a_row_for_each_episode_even_if_they_end_together(interval):
    class Rows(KVWriter, list):
        def write(self, values, excluded, step=0):
            self.append((step, values["time/episodes"], values["rollout/ep_rew_mean"], values["rollout/ep_len_mean"]))

    found, expected = Rows(), Rows()
    for build, rows in ((dreamer, found), (sac, expected)):
        model = build(counters(2, 2, 2, 3))
        model.set_logger(Logger(None, [rows]))
        model.learn(24, log_interval=interval)
    assert found[: len(expected)] == expected
    # Unlike in SB3, the episodes after the last whole interval are logged too.
    assert [row[1] for row in found] == sorted({*range(interval, 12, interval), 11})


def test_a_callback_finds_sacs_locals():
    found, expected = {}, {}
    for build, seen in ((dreamer, found), (sac, expected)):
        build(counters(3)).learn(1, lambda local, _, seen=seen: seen.update(local) or True)
    assert expected.keys() - found.keys() <= {"continue_training", "__class__"}


def test_a_callback_that_changes_the_rewards_in_place_shapes_what_is_stored():
    def shape(local, _):
        local["rewards"] += 10
        return True

    expected, model = (build(counters(2, 3)).learn(8, shape) for build in (sac, dreamer))
    assert (
        stored(model, "reward")[~stored(model, "is_first")].tolist()
        == expected.replay_buffer.rewards[:4].ravel().tolist()
    )


@pytest.mark.parametrize("seed", [None, 3])
def test_seeds_and_options_reach_the_first_reset_and_only_that(seed):
    class Asked(Counter):
        def reset(self, seed=None, options=None):
            calls[-1].append((seed, options))
            return super().reset()

    calls = []
    for build in (sac, dreamer):
        calls.append([])
        env = counters(2, 2, kind=Asked)
        env.seed(40)
        model = build(env, seed)
        env.set_options([{"level": 1}, {"level": 2}])
        model.learn(6)
    assert calls[0] == calls[1]
    assert calls[1][1] == (41 if seed is None else 4, {"level": 2})


@pytest.fixture(scope="module")
def trained():
    return tiny(Counter(), exploration="disag", exploration_kwargs={"members": 2}).learn(12)


@pytest.mark.parametrize(
    "change",
    [
        {"gamma": 0.5},
        {"batch_size": 2},
        {"learning_starts": 17},
        {"train_ratio": 6},
        {"train_freq": 5},
        {"horizon": 2},
        {"explore_until": 14},
        {"learning_rate": 0.1},
    ],
    ids=str,
)
def test_setting_an_attribute_has_the_effect_of_loading_with_it(trained, change):
    model, plain = copy.deepcopy(trained), copy.deepcopy(trained)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file, copy.deepcopy(model.env), force_reset=False, **change)
    setattr(model, *next(iter(change.items())))
    for each in (model, loaded, plain):
        each.learn(7, reset_num_timesteps=False)
    assert not changed(training_state(model), training_state(loaded))
    assert changed(training_state(model), training_state(plain))


def test_a_callback_can_change_the_replay_ratio():
    def speed_up(*_):
        model.train_ratio = 12 if model.num_timesteps >= 10 else 0
        return True

    model = dreamer(Counter())
    assert model.learn(13, speed_up)._n_updates == 3


def test_an_attribute_that_cannot_take_effect_says_so(trained):
    model = copy.deepcopy(trained)
    with pytest.raises(ValueError, match="gamma must be"):
        model.gamma = np.float32(2)
    with pytest.raises(AttributeError, match=r"Dreamer.load\(path, env, buffer_size=50\)"):
        model.buffer_size = 50
    with pytest.warns(UserWarning, match=r"gradient_steps has no effect.*train_ratio"):
        model.gradient_steps = 4
    assert model.settings == trained.settings


def test_the_episode_at_which_a_callback_stops_is_logged_and_the_losses_stay_readable():
    class Episodes(KVWriter, list):
        def write(self, values, excluded, step=0):
            self.append(values["time/episodes"])

    model, logged = tiny(Counter(5)), Episodes()
    model.set_logger(Logger(None, [logged]))
    model.learn(99, StopTrainingOnMaxEpisodes(4), log_interval=2)
    model.learn(3, reset_num_timesteps=False)
    assert logged == [2, 4]
    assert model.learn(2, reset_num_timesteps=False).logger.name_to_value["train/loss"] != 0
    assert logged == [2, 4, 5]


def test_a_tracker_finds_the_present_settings_in_vars():
    model = tiny(gamma=0.9, learning_rate=0.01)
    model.horizon = 7
    model.save(file := io.BytesIO())
    given = {"gamma": 0.9, "learning_rate": 0.01, "horizon": 7, "batch_length": 4}
    assert given.items() <= vars(model).items()
    assert (given | {"learning_rate": 0.5}).items() <= vars(Dreamer.load(file, learning_rate=0.5)).items()
