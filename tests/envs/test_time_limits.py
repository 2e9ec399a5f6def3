"""The default discount follows the limit that ends the episodes, counted in the agent's steps."""

import gymnasium as gym
import pytest
from gymnasium.wrappers import MaxAndSkipObservation, TimeLimit
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from sb3_dreamer import make_env
from sb3_dreamer.envs.time_limits import has_long_episodes
from sb3_dreamer.training.env_setup import as_vec_env
from tests.support import Samples, tiny

CARTPOLE = "dm_control/cartpole-swingup-v0"


def endless(limit):
    return TimeLimit(Samples(length=None), limit)


def length(env):
    env.reset(seed=0)
    return next(t for t in range(1, 2000) if any(env.step(env.action_space.sample())[2:4]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_env("Pendulum-v1", time_limit=1000),
        lambda: make_env(endless(1000), time_limit=200),
        lambda: make_env(endless(700), time_limit=600),
        lambda: make_env(endless(1000), action_repeat=2),
        lambda: make_env(endless(1001), action_repeat=2),
        lambda: make_env(endless(1000), action_repeat=4, time_limit=600),
        lambda: make_env(Samples(length=None), action_repeat=4, time_limit=600),
        lambda: make_env(make_env(Samples(length=None), time_limit=600), action_repeat=2),
        lambda: MaxAndSkipEnv(endless(1000), 4),
        lambda: MaxAndSkipObservation(endless(1000), 2),
    ],
)
def test_episodes_count_as_long_if_they_are(make):
    expected = length(make()) > 500
    for env in (make(), gym.vector.SyncVectorEnv([make]), VecNormalize(DummyVecEnv([make]))):
        assert has_long_episodes(as_vec_env(env)) == expected


@pytest.mark.parametrize(
    ("env_id", "options"),
    [("Pendulum-v1", {}), (CARTPOLE, {}), (CARTPOLE, {"action_repeat": 1}), ("MiniGrid-DoorKey-8x8-v0", {})],
)
def test_a_limit_that_is_never_reached_leaves_the_discount(env_id, options):
    assert tiny(make_env(env_id, time_limit=1500, **options)).gamma == tiny(make_env(env_id, **options)).gamma


@pytest.mark.slow
def test_nested_limits_are_found_in_a_worker():
    env = SubprocVecEnv([lambda: TimeLimit(gym.make("Pendulum-v1"), 1000)])
    assert not has_long_episodes(env)
    env.close()


def test_a_failure_to_read_the_limit_is_reported():
    class Refusing(DummyVecEnv):
        def has_attr(self, attr_name):
            raise KeyError(attr_name)

    with pytest.warns(UserWarning, match="default gamma .* raised KeyError"):
        tiny(Refusing([Samples]))
