import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from sb3_dreamer import make_env
from tests.support import Counter


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry_point", "source"),
    [(lambda name: Counter(name=name), "Late-v0"), ("tests.support:Counter", lambda: gym.make("Late-v0"))],
    ids=["id", "function"],
)
def test_workers_know_an_id_that_was_registered_at_run_time(monkeypatch, capfd, entry_point, source):
    spec = EnvSpec("Late-v0", entry_point, max_episode_steps=1, kwargs={"name": 7})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    env = make_env(source, n_envs=1, subprocess=True)
    assert env.reset()[0, 0] == 7
    assert env.step(np.zeros((1, 1), np.float32))[2].all()
    env.close()
    assert "Overriding" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("missing", "env_id", "advice"),
    [
        ("dm_control", "dm_control/walker-walk-v0", "pip install --no-deps dm-control"),
        ("labmaze", "dm_control/RodentRunGaps-v0", "Python 3.12 or earlier"),
    ],
)
def test_a_suite_that_cannot_come_with_the_install_says_how_to_get_it(monkeypatch, missing, env_id, advice):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ModuleNotFoundError, match=advice):
        make_env(env_id)
