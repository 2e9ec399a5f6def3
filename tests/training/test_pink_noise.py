"""While collecting, the noise in sampled continuous actions is correlated in time."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.behavior.noise import pink_noise
from tests.support import runtime, stored, tiny


def correlation(x, lag):
    return np.corrcoef(x[lag:].ravel(), x[:-lag].ravel())[0, 1]


def test_it_is_a_unit_normal_from_the_first_step_with_the_correlation_of_its_processes():
    draws, processes, steps = runtime(), None, []
    for _ in range(12):
        noise, processes = pink_noise(draws.normal(20_000, 2), processes, draws)
        steps.append(noise)
    steps = torch.stack(steps).numpy()
    np.testing.assert_allclose(steps.std((1, 2)), 1, atol=0.02)
    for lag in (1, 10):
        assert correlation(steps, lag) == pytest.approx((0.7**lag + 0.95**lag) / 3, abs=0.02)
    assert np.corrcoef(steps[..., 0].ravel(), steps[..., 1].ravel())[0, 1] == pytest.approx(0, abs=0.02)


class Still(gym.Env):
    observation_space = action_space = spaces.Box(-1, 1, (4,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(4, np.float32), {}

    def step(self, action):
        return np.zeros(4, np.float32), 0.0, False, False, {"cost": 0.0}


@pytest.mark.parametrize(
    ("arguments", "pink"),
    [({}, True), ({"schedule_kwargs": {"pink_noise": False}}, False), ({"cost_limit": 1}, False)],
)
def test_collected_actions_have_it_unless_a_cost_is_limited(arguments, pink):
    model = tiny(Still(), train_ratio=0, **arguments).learn(300)
    assert correlation(stored(model, "action")[:300], 1) == pytest.approx(0.5 * pink, abs=0.15)


def test_the_samples_of_predict_are_independent():
    model = tiny(Still())
    actions = np.array([model.predict(np.zeros(4, np.float32), episode_start=True)[0] for _ in range(300)])
    assert correlation(actions, 1) == pytest.approx(0, abs=0.15)


def test_a_saved_model_goes_on_with_the_same_noise():
    model = tiny(Still(), train_ratio=0).learn(5)
    model.save(file := io.BytesIO())
    models = model, Dreamer.load(file, Still())
    np.testing.assert_array_equal(*(stored(each.learn(5), "action")[-6:] for each in models))
