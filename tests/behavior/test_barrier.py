import math

import pytest
import torch

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.world.specs import ActionSpec
from tests.support import random_batch, runtime, tiny_agent


@pytest.fixture
def actor():
    return tiny_agent(ActionSpec(0, ((4, 1),))).actor


def test_only_an_action_under_a_tenth_of_its_uniform_probability_counts(actor):
    logits = torch.tensor([[0.9, 0.04, 0.03, 0.03], [0.9, 0.05, 0.045, 0.005]]).log()
    assert actor.barrier([logits], torch.zeros(len(logits), 2)).tolist() == pytest.approx([0, math.log(5) / 4])


def test_the_gradient_survives_a_saturated_softmax(actor):
    logits = torch.tensor([[50.0, 50, 50, -50]], requires_grad=True)
    actor.barrier([logits], torch.zeros(len(logits), 2)).backward()
    assert logits.grad[0, 3].item() == pytest.approx(-0.25)


def test_illegal_actions_do_not_count(actor):
    legal = torch.tensor([[True, False, False, False]])
    assert actor.barrier(actor(torch.randn(1, 28), legal), torch.zeros(1, 2)).item() == 0


@pytest.mark.parametrize(("scale", "pull"), [(0, 0), (0.2, -0.05)])
def test_the_actors_loss_pulls_up_an_action_that_is_never_sampled(scale, pull):
    agent = tiny_agent(ActionSpec(0, ((4, 1),)), actor_critic_kwargs={"barrier_scale": scale}, horizon=1)
    bias = agent.actor.online.logits[0].bias
    bias.data[3] = -50
    agent.world.continue_head.output.bias.data.fill_(50)
    agent.losses(random_batch(agent), UpdateSpec(), runtime()).mean_losses["actor"].backward()
    assert bias.grad[3].item() == pytest.approx(pull, abs=1e-3)


def test_each_state_whose_continuous_entropy_is_too_low_counts_on_its_own():
    entropy = torch.tensor([[1.0, 0], [-2, 0], [-2.5, 0]])
    assert tiny_agent(ActionSpec(2)).actor.barrier([], entropy).tolist() == [0, 0, 6 * 0.5]


@pytest.mark.parametrize(("scale", "pull"), [(0, 0), (0.05, 0.05 * 6 * 2)])
def test_the_actors_loss_pulls_a_saturated_mean_back(scale, pull):
    """Far out, the entropy falls by 2 nats for each unit of the mean."""
    options = {"barrier_scale": scale, "target_entropy": None, "entropy_scale": 0, "relative_entropy_scale": 0}
    agent = tiny_agent(ActionSpec(1), preset="fast", actor_critic_kwargs=options, horizon=1)
    bias = agent.actor.online.continuous.mean.bias
    bias.data.fill_(20)
    agent.world.continue_head.output.bias.data.fill_(50)
    agent.losses(random_batch(agent), UpdateSpec(), runtime()).mean_losses["actor"].backward()
    assert bias.grad.item() == pytest.approx(pull, abs=0.02)
