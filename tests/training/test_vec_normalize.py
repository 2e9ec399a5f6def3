"""A normaliser meets data that it has not collected, and is saved with its model."""

import copy
import io

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common import evaluation
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer import Dreamer, evaluate_policy, make_env
from tests.support import Samples, changed, stored, tiny, training_state


def far_from_zero(**options):
    return VecNormalize(make_env(lambda: Samples(spaces.Box(90, 110, (2,))), n_envs=1, seed=0), **options)


@pytest.mark.parametrize("source", ["episodes", "replay"])
def test_a_fresh_one_gets_the_statistics_of_one_that_saw_the_data(source, tmp_path):
    seen, fresh, file = far_from_zero(), far_from_zero(), io.BytesIO()
    recorder = tiny(seen, train_ratio=0).learn(200)
    if source == "episodes":
        recorder.save_episodes(tmp_path)
        fresh.reset()
        model = tiny(fresh).learn_offline(1, tmp_path)
    else:
        recorder.save_replay_buffer(file)
        (model := tiny(fresh)).load_replay_buffer(file)
    model.train(2)
    observations = stored(recorder, "observation/observation")
    np.testing.assert_allclose(fresh.obs_rms.mean, observations.mean(0), rtol=1e-3)
    np.testing.assert_allclose(fresh.obs_rms.var, observations.var(0), rtol=0.02)
    assert (fresh.ret_rms.var, fresh.ret_rms.count) == pytest.approx((seen.ret_rms.var, seen.ret_rms.count))


def test_one_that_may_not_learn_is_refused_if_it_would_clip_the_data_flat(tmp_path):
    tiny(far_from_zero(), train_ratio=0).learn(20).save_episodes(tmp_path)
    with pytest.raises(ValueError, match="VecNormalize has training=False"):
        tiny(far_from_zero(training=False)).learn_offline(1, tmp_path)
    tiny(wide := far_from_zero(training=False, clip_obs=200)).learn_offline(1, tmp_path)
    assert not wide.obs_rms.mean.any()


def pendulum():
    return make_env("Pendulum-v1", n_envs=1, seed=0, time_limit=6)


@pytest.mark.parametrize("make", [lambda: None, pendulum, lambda: VecNormalize(pendulum(), clip_obs=2, clip_reward=1)])
def test_a_saved_model_brings_its_statistics(make):
    model = tiny(env := VecNormalize(pendulum(), clip_obs=2, clip_reward=1)).learn(30)
    model.save(file := io.BytesIO(), include=["start_states"])
    loaded, values = Dreamer.load(file, make()), np.linspace(-9, 9, 60).reshape(20, 3)
    for each in (loaded, copy.deepcopy(loaded)):
        np.testing.assert_equal(each.get_vec_normalize_env().normalize_obs(values), env.normalize_obs(values))
        np.testing.assert_equal(each.get_vec_normalize_env().normalize_reward(values), env.normalize_reward(values))
    assert loaded.env is None or loaded.env is loaded.get_vec_normalize_env()
    for each in (model, loaded):
        each.adapt(lambda imagined: imagined.reward, 2)
    assert not changed(training_state(model), training_state(loaded))
    loaded.dream_env().reset()
    frozen = VecNormalize(pendulum(), training=False, clip_obs=2)
    frozen.obs_rms, frozen.ret_rms = env.obs_rms, env.ret_rms
    assert evaluate_policy(loaded, pendulum(), 2) == evaluate_policy(model, frozen, 2)


def test_a_normaliser_with_statistics_of_its_own_keeps_them():
    tiny(far_from_zero()).learn(20).save(file := io.BytesIO())
    tiny(own := far_from_zero()).learn(3)
    mean = own.obs_rms.mean.copy()
    assert (Dreamer.load(file, own).get_vec_normalize_env().obs_rms.mean == mean).all()


def test_a_normalised_image_loads_into_its_plain_environment():
    def make():
        return make_env(lambda: Samples(spaces.Dict(image=spaces.Box(0, 255, (16, 16, 3), np.uint8))), n_envs=1)

    tiny(env := VecNormalize(make())).learn(6).save(file := io.BytesIO())
    assert Dreamer.load(file, make()).learn(2).env.obs_rms["image"].count > env.obs_rms["image"].count


def test_a_models_dream_is_not_normalised_again():
    model = tiny(far_from_zero()).learn(20)

    def seen_by(evaluate):
        (dream := model.dream_env(length=5)).seed(0)
        seen = []
        evaluate(model, dream, 2, callback=lambda names, _: seen.append(names["observations"]))
        return seen

    np.testing.assert_equal(seen_by(evaluate_policy), seen_by(evaluation.evaluate_policy))
