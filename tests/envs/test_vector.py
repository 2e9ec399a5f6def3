import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_dreamer import make_env
from tests.behavior.test_masks import Rules
from tests.support import Counter, Samples, tiny

MAKERS = [functools.partial(Counter, length, name) for name, length in enumerate([1, 3, 4])]


def first_episodes(model):
    """By environment and episode: all that the replay holds of it."""
    found = {tuple(x.observation["observation"][0, :2]): x for x in model.replay_buffer.episodes()}
    return {key: x for key, x in found.items() if key[1] < 4}


@pytest.mark.parametrize(
    ("kind", "mode"), [*((SyncVectorEnv, mode) for mode in AutoresetMode), (AsyncVectorEnv, AutoresetMode.NEXT_STEP)]
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_vector_env_fills_the_replay_as_a_vec_env_does(kind, mode):
    env = kind(MAKERS, autoreset_mode=mode)
    model, expected = tiny(env).learn(75), first_episodes(tiny(DummyVecEnv(MAKERS)).learn(75))
    found = first_episodes(model)
    assert found.keys() == expected.keys()
    assert len(found) == 12
    for key, episode in found.items():
        np.testing.assert_equal(episode._replace(action=None), expected[key]._replace(action=None))
    # A step that only resets is no transition. The lengths 1, 3 and 4 make 12, 6 and 5 of them in 25 steps.
    assert model.replay_buffer.size() == 75 - 23 * (mode is AutoresetMode.NEXT_STEP)
    assert {(info["l"], info["r"]) for info in model.ep_info_buffer} == {(1, 1), (3, 6), (4, 10)}
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_nested_spaces_and_masks_pass_through(mode):
    seen = spaces.Dict({"arm": spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]), "say": spaces.Text(4)})
    acted = spaces.Dict({"grip": spaces.Discrete(2), "move": spaces.Box(2, 3, (2,))})
    for make in (lambda: Samples(seen, acted), lambda: Rules(spaces.Discrete(4))):
        model = tiny(SyncVectorEnv([make] * 2, autoreset_mode=mode)).learn(40)
        assert model._n_updates >= 6
    assert model.settings.policy_kwargs.action_masks


def test_a_vector_env_that_holds_no_single_ones():
    model = tiny(gym.make_vec("CartPole-v1", 3, "vector_entry_point")).learn(150)
    finished = [len(x.reward) for x in model.replay_buffer.episodes() if x.terminated]
    assert sorted(finished) == sorted(info["l"] for info in model.ep_info_buffer)
    assert len(finished) >= 3


def test_subprocesses_and_a_time_limit():
    env = make_env("Pendulum-v1", n_envs=2, subprocess=True, time_limit=3)
    model = tiny(env).learn(12)
    env.close()
    assert isinstance(env, SubprocVecEnv)
    assert [(len(x.reward), x.terminated) for x in model.replay_buffer.episodes()] == [(3, False)] * 4
