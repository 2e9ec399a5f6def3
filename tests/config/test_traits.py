import io

import gymnasium as gym
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_dreamer import Dreamer, make_env
from tests.support import Samples, tiny

GRID = spaces.MultiBinary((4, 4, 2))


@pytest.mark.parametrize(
    ("seen", "arguments", "latent"),
    [
        (spaces.Box(0, 1, (3,)), {}, "normal"),
        (GRID, {}, "categorical"),
        (spaces.Discrete(5), {}, "observation"),
        (spaces.Discrete(5), {"exploration": "disag"}, "observation"),
        (spaces.Discrete(5), {"representation": "inverse"}, "normal"),
        (spaces.Discrete(5), {"policy_kwargs": {"features_extractor_class": FlattenExtractor}}, "normal"),
        (spaces.Discrete(5), {"preset": "v3", "model_kwargs": {"latent": "auto"}}, "observation"),
        (GRID, {"model_kwargs": {"latent": "auto"}}, "categorical"),
    ],
)
def test_with_discrete_actions_the_latent_follows_the_observations(seen, arguments, latent):
    assert tiny(Samples(seen), **arguments).settings.model_kwargs.latent == latent


@pytest.mark.parametrize(
    ("make", "gamma"),
    [
        (Samples, 0.99),
        (lambda: "CartPole-v1", 0.99),
        (lambda: "MountainCarContinuous-v0", 0.995),
        (lambda: TimeLimit(Samples(), 501), 0.995),
        (lambda: make_env("MountainCarContinuous-v0", time_limit=100), 0.99),
        (lambda: make_env(Samples, n_envs=2, time_limit=1000), 0.995),
        (lambda: gym.make_vec("MountainCarContinuous-v0", 2, "sync"), 0.995),
    ],
)
def test_the_discount_follows_the_time_limit(make, gamma):
    assert tiny(make()).gamma == gamma


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "gamma"), [(None, 0.99), (1000, 0.995)])
def test_workers_are_asked_for_their_time_limit_and_live_on(limit, gamma):
    env = make_env(Samples, n_envs=1, subprocess=True, time_limit=limit)
    assert tiny(env).learn(10).gamma == gamma
    env.close()


def test_a_given_a_saved_or_a_published_discount_stays():
    long = "MountainCarContinuous-v0"
    tiny(make_env(long, time_limit=100)).save(file := io.BytesIO())
    assert [model.gamma for model in (tiny(long, gamma=0.9), Dreamer.load(file, long))] == [0.9, 0.99]
    assert tiny(long, preset="v2").gamma == 0.99
