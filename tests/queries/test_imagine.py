"""Imagined futures keep to the rules of the environment: its ends and its space."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_dreamer.queries.ends import stop_at_ends
from tests.support import Samples, runtime, tiny


class Countdown(gym.Env):
    """Ends on its third step, which alone pays."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.left = 3
        return np.float32([3]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), 4.0 * (self.left == 0), self.left == 0, False, {}


def test_a_future_stays_at_its_end_and_pays_nothing_more():
    model = tiny(Countdown(), batch_size=8, train_ratio=0, policy_kwargs={"units": 16}).learn(60)
    model.train(300)
    first, actions = [np.float32([3])], [0, 1] * 6
    for future in (model.imagine(first, actions), model.imagine(first, actions, samples=50)):
        assert future.reward.sum(-1).mean() == pytest.approx(4, abs=0.8)
        assert np.mean(future.terminated[..., 3:] == 1) > 0.9
    future = model.imagine(first, actions)
    assert (future.observation[3:] == future.observation[2]).all()


def test_sampled_ends_have_the_predicted_probability():
    class Mortal:
        def terminal_chance(self, feature):
            return torch.full((len(feature),), 0.25)

    steps = torch.arange(4.0)[:, None, None].expand(-1, 20_000, 1)
    feature, after_end = stop_at_ends(Mortal(), steps, runtime())
    assert (~after_end).float().mean(1).tolist() == pytest.approx(0.75 ** np.arange(4), abs=0.015)
    assert torch.equal(feature[..., 0] < steps[..., 0], after_end)
    assert not stop_at_ends(Mortal(), steps, None)[1].any()


NARROW = spaces.Dict(
    level=spaces.Box(np.float64([0.1, -7]), np.float64([0.3, -6]), dtype=np.float64),
    gear=spaces.MultiDiscrete([2, 9], start=[4, -3]),
)


def test_imagine_and_adapt_see_members_of_the_space_and_the_reward_keeps_its_gradient():
    model, seen = tiny(Samples(NARROW, spaces.Box(-1, 1, (1,)))).learn(12), []
    with torch.no_grad():
        for name, parameter in model.policy.named_parameters():
            if "representation" in name:
                parameter += torch.randn_like(parameter)
    future = model.imagine([NARROW.sample()], np.zeros((5, 1), np.float32), samples=20).observation
    assert all(NARROW.contains({key: x[i] for key, x in future.items()}) for i in np.ndindex(20, 5))

    def reward(imagined):
        observation = imagined.observation
        seen.append({key: x.detach().numpy() for key, x in observation.items()})
        on_bound = torch.isin(observation["level"][..., 1], torch.tensor([-7.0, -6]))
        slope = torch.autograd.grad(observation["level"][..., 1].sum(), imagined.feature, retain_graph=True)[0]
        assert on_bound.any()
        assert slope[1:][on_bound].any(-1).all()
        return observation["level"][..., 1]

    model.adapt(reward, 1)
    for key, low, high in (("level", [0.1, -7], [0.3, -6]), ("gear", [4, -3], [5, 5])):
        assert ((np.float32(low) <= seen[0][key]) & (seen[0][key] <= np.float32(high))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_normalised_predictions_are_not_clipped_to_the_original_space(dtype):
    space = spaces.Box(100, 900, (2,), dtype)
    model = tiny(VecNormalize(DummyVecEnv([lambda: Samples(space)]))).learn(20)
    assert np.abs(model.imagine([np.float32([0, 0])], [0]).observation).max() < 10
