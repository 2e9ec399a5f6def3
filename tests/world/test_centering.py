"""A constant that is added to every reward."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer.world.centering import Centering
from tests.support import Target, tiny


def fitted(rewards, terminals=0):
    """After one first row, whose reward means nothing."""
    centering, rows = Centering(), torch.arange(len(rewards) + 1)
    centering.note_terminations(rows == 0, rows > len(rewards) - terminals)
    centering.fit(torch.tensor([0.0, *rewards]), rows == 0)
    return centering


@pytest.mark.parametrize(
    ("rewards", "offset"),
    [
        *[([100, 101], 100), ([-101, -100], -100), ([-1e6, *[100, 101] * 20], 100), ([101, *[100] * 40], 100)],
        *[([-1, 2], 0), ([1, 2], 0), ([0, *[-1] * 40], 0)],
    ],
)
def test_the_offset_is_the_usual_reward_nearest_to_zero_if_that_is_large_for_their_range(rewards, offset):
    assert fitted(rewards).offset == offset


@pytest.mark.parametrize(("terminals", "offset"), [(0, 100), (1, 0), (4, 100)])
def test_there_is_none_where_only_some_steps_terminate(terminals, offset):
    assert fitted([100, 101, 100, 101], terminals).offset == offset


def test_it_is_fitted_once_to_the_first_rewards_that_vary():
    centering, is_first = Centering(), torch.tensor([True, False, False])
    assert not centering.is_due(torch.tensor([0.0, 5, 5]), is_first)
    assert centering.is_due(torch.tensor([0.0, 5, 6]), is_first)
    assert not fitted([5, 6]).is_due(torch.tensor([0.0, 5, 6]), is_first)


@pytest.mark.parametrize(("terminals", "worth"), [(0, 1000), (4, 100)])
def test_the_offset_is_worth_its_discounted_sum(terminals, worth):
    assert fitted([100, 101, 100, 101], terminals).discounted_offset(0.9) == pytest.approx(worth)


def test_without_terminations_the_size_of_the_offset_changes_the_answers_by_that_alone():
    def answers(offset):
        env = gym.wrappers.TransformReward(Target(), lambda reward: reward + offset)
        model = tiny(env, train_ratio=12, learning_starts=20, gamma=0.9, learning_rate=0).learn(30)
        model.train(20)
        state = model.predict(0, episode_start=True, deterministic=True)[1]
        return model.imagine([0], [1]).reward - offset, model.value(state) - offset / (1 - 0.9)

    for shifted, plain in zip(answers(1000), answers(10), strict=True):
        np.testing.assert_allclose(shifted, plain, atol=0.05)


class Toll(gym.Env):
    """Pays about the same for each step, and from step 30 on, action 1 ends the episode."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, reward):
        self.reward, self.steps = reward, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return (
            np.zeros(1, np.float32),
            self.reward + self.np_random.random(),
            bool(action) and self.steps > 30,
            False,
            {},
        )


@pytest.mark.medium
@pytest.mark.parametrize(("reward", "best"), [(100, 0), (-100, 1)])
def test_once_episodes_terminate_the_offset_still_decides(reward, best):
    model = tiny(Toll(reward), batch_size=16, train_ratio=64).learn(30)
    assert model.policy.agent.world.centering.offset == pytest.approx(reward, abs=1)
    model.learn(300, reset_num_timesteps=False)
    assert model.predict(np.zeros(1, np.float32), episode_start=True, deterministic=True)[0] == best
