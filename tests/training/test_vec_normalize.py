"""A normaliser meets data that it has not collected."""

import io

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer import Dreamer, make_env
from tests.support import Samples, stored, tiny


def far_from_zero(**options):
    return VecNormalize(make_env(lambda: Samples(spaces.Box(90, 110, (2,))), n_envs=1, seed=0), **options)


@pytest.mark.parametrize("source", ["episodes", "replay", "model"])
def test_a_fresh_one_gets_the_statistics_of_one_that_saw_the_data(source, tmp_path):
    seen, fresh, file = far_from_zero(), far_from_zero(), io.BytesIO()
    recorder = tiny(seen, train_ratio=0).learn(200)
    if source == "episodes":
        recorder.save_episodes(tmp_path)
        fresh.reset()
        model = tiny(fresh).learn_offline(1, tmp_path)
    elif source == "replay":
        recorder.save_replay_buffer(file)
        (model := tiny(fresh)).load_replay_buffer(file)
    else:
        recorder.save(file, include=["replay_buffer"])
        model = Dreamer.load(file, fresh)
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
