"""Noise among the observed numbers gives way to those that carry over."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.world.kl_budget import KLBudget
from sb3_dreamer.world.specs import ObservationSpec
from tests.support import Samples, runtime, tiny
from tests.test_learning import SEED

CORRELATIONS = torch.tensor([0.0, 0.6, -0.8, 1.0])


def observed(draws):
    """Autoregressive numbers with an offset, and one that is constant. A new episode starts halfway."""
    is_first = (torch.arange(8) % 4 == 0)[:, None].expand(8, 64)
    rows = []
    for first in is_first[:, 0]:
        news = draws.normal(64, 4)
        rows.append(news if first else CORRELATIONS * rows[-1] + (1 - CORRELATIONS**2).sqrt() * news)
    inputs = {"moving": 3 + torch.stack(rows), "still": torch.zeros(8, 64, 1)}
    return inputs, is_first


def adapted(*divergences):
    specs = {"moving": ObservationSpec("vector", (4,)), "still": ObservationSpec("vector", (1,))}
    budget, draws = KLBudget(specs, 10), runtime()
    for kl in divergences:
        budget.adapt(*observed(draws), torch.tensor(float(kl)))
    return budget


def test_over_the_budget_a_number_weighs_by_its_correlation_with_its_past():
    budget = adapted(*[11] * 300)
    torch.testing.assert_close(budget.persistence[:4], CORRELATIONS, atol=0.03, rtol=0)
    expected = torch.exp(-300 * 0.05 * 0.1 * (1 - CORRELATIONS**2))
    torch.testing.assert_close(budget.weights("moving"), expected, atol=0.03, rtol=0)
    assert budget.weights("still") == 1


@pytest.mark.parametrize("divergences", [[9] * 50, [50] * 20 + [0] * 21, [float("nan")] * 5])
def test_within_the_budget_all_numbers_count_in_full(divergences):
    assert (adapted(*divergences).weights("moving") == 1).all()


@pytest.mark.parametrize(("frozen", "presses"), [((), True), (("posterior",), False)])
def test_only_a_posterior_that_trains_is_pressed(frozen, presses):
    model = tiny(model_kwargs={"kl_budget": 1e-3, "frozen": frozen}).learn(24)
    assert (model.logger.name_to_value["train/noise_weight"] < 1) == presses


@pytest.mark.parametrize(
    ("observation", "nats"),
    [
        ({"a": spaces.Box(-1, 1, (32,)), "b": spaces.MultiDiscrete([3] * 40)}, 0),
        ({"a": spaces.Box(-1, 1, (32,)), "b": spaces.Box(-1, 1, (1,))}, 16),
        ({"a": spaces.Box(-1, 1, (33,)), "b": spaces.Box(0, 255, (16, 16, 3), np.uint8)}, 0),
    ],
)
def test_the_defaults_have_a_budget_for_many_numbers_and_no_image(observation, nats):
    model = Dreamer("MultiInputPolicy", Samples(spaces.Dict(observation), spaces.Discrete(2)))
    assert model.settings.model_kwargs.kl_budget == nats


class Hidden(gym.Env):
    """A point on a line, which is to be steered to 0, among 30 numbers of noise."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (31,)), spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def observe(self):
        return np.append(self.x, self.np_random.normal(size=30)).astype(np.float32)

    def step(self, action):
        self.x, self.t = np.clip(self.x + 0.3 * action[0], -1, 1), self.t + 1
        return self.observe(), -abs(self.x), False, self.t == 10, {}


@pytest.mark.slow
@pytest.mark.medium
@pytest.mark.parametrize(
    ("nats", "least", "most"), [(4, 0, 0.13), pytest.param(0, 0.15, np.inf, marks=pytest.mark.long)]
)
def test_a_small_state_keeps_the_one_number_that_is_not_noise(nats, least, most):
    options = {"variables": 8, "kl_budget": nats, "frozen": ("behavior",), "gradient_heads": ("decoder",)}
    model = Dreamer("MlpPolicy", Hidden(), seed=SEED, compile=False, model_kwargs=options).learn(1500)
    world = model.policy.agent.world
    with torch.no_grad():
        seen = world.observe(model.learner.batch(model.replay_buffer.sample(64)), runtime())
        ((key, truth),) = seen.batch.observation.items()
        error = (world.decode(seen.feature.flatten(0, 1))[key] - truth.flatten(0, 1))[:, 0].square().mean().sqrt()
    assert least < error < most
