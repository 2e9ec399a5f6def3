import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor

from tests.support import Samples, changed, tiny, training_state


def opinionated(action_space, **changes):
    """A model whose actor is far from uniform, and differs from its EMA."""
    model = tiny(Samples(action_space=action_space), **changes).learn(12)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    model.policy.agent.average.checksum.copy_(model.policy.agent.average._checksum())
    return model


def observations(count):
    return np.random.default_rng(0).uniform(-1, 1, (count, 2)).astype(np.float32)


@pytest.mark.parametrize("masks", [None, [1, 0, 1, 1, 1, 0, 1, 1]])
def test_the_probabilities_are_those_with_which_predict_chooses(masks):
    model = opinionated(spaces.MultiDiscrete([3, 2, 3], start=[1, 0, -1]))
    actions, state = model.predict(observations(20_000), action_masks=masks)
    found, chosen = model.policy.action_probabilities(state, action_masks=masks), actions + np.array([-1, 3, 6])
    np.testing.assert_allclose(found.mean(0), np.bincount(chosen.ravel(), minlength=8) / len(actions), atol=0.012)
    assert np.ptp(found.mean(0)[:3]) > 0.1
    product = np.take_along_axis(found, chosen, 1).prod(1)
    np.testing.assert_allclose(np.exp(model.policy.log_prob(state, actions, action_masks=masks)), product, rtol=1e-4)


def test_a_deterministic_action_is_the_most_probable():
    model = opinionated(spaces.Discrete(9), policy_kwargs={"task_size": 1})
    task = np.linspace(-9, 9, 200)[:, None]
    actions, state = model.predict(observations(200), deterministic=True, task=task)
    assert len(set(actions)) > 1
    assert (model.policy.action_probabilities(state, True, task=task).argmax(1) == actions).all()


def test_a_density_is_in_the_environments_units():
    model = opinionated(spaces.Box(10, 30, (1,)))
    actions, state = model.predict(observations(4000))
    edges, inside = np.linspace(10, 30, 2001), actions[(actions > 10) & (actions < 30)]
    middles = (edges[1:, None] + edges[:-1, None]) / 2
    rows = ((state[0][[i]], state[1][[i]]) for i in range(0, 4000, 10))
    mass = np.mean([np.exp(model.policy.log_prob(row, middles)) for row in rows], 0) * 0.01
    np.testing.assert_allclose(mass.reshape(5, -1).sum(1), np.histogram(inside, edges[::400])[0] / 4000, atol=0.02)
    with pytest.raises(ValueError, match="no discrete choices"):
        model.policy.action_probabilities(state)
    with pytest.raises(ValueError, match="There are 2000 actions"):
        model.policy.log_prob(state, middles)


def test_freezing_the_features_extractor_keeps_exactly_its_weights():
    model = tiny().learn(40)
    extractor, before = model.policy.features_extractor.requires_grad_(False), training_state(model)
    model.train(3)
    moved = {key for _, key in changed(before, training_state(model))}
    frozen = {name for name, x in model.policy.named_parameters() if any(x is y for y in extractor.parameters())}
    assert frozen
    assert not frozen & moved
    assert any("world.rssm" in key for key in moved)
    assert model.policy.extract_features(np.zeros((2, 3))).shape == (2, model.sizes.embed)
    with pytest.raises(AttributeError, match="cannot be replaced"):
        model.policy.features_extractor = torch.nn.Identity()


def test_ones_own_extractor_is_the_one_on_show():
    policy = tiny(Samples(), policy_kwargs={"features_extractor_class": FlattenExtractor}).policy
    assert isinstance(policy.features_extractor, FlattenExtractor)
    np.testing.assert_equal(policy.extract_features(observations(3)).numpy(), observations(3))


def test_action_noise_moves_an_action_that_lies_on_a_bound():
    noise = {"kind": "normal", "evaluation": 0.05}
    model = tiny(Samples(action_space=spaces.Box(-1, 1, (1,))), action_noise=noise)
    with torch.no_grad():
        model.policy.agent.actor.online.continuous.mean.bias.fill_(9)
    actions = model.predict(observations(2000))[0]
    assert (actions < 1).mean() == pytest.approx(0.5, abs=0.05)
