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
    assert actor.barrier([logits]).tolist() == pytest.approx([0, math.log(5) / 4])


def test_the_gradient_survives_a_saturated_softmax(actor):
    logits = torch.tensor([[50.0, 50, 50, -50]], requires_grad=True)
    actor.barrier([logits]).backward()
    assert logits.grad[0, 3].item() == pytest.approx(-0.25)


def test_illegal_actions_do_not_count(actor):
    legal = torch.tensor([[True, False, False, False]])
    assert actor.barrier(actor(torch.randn(1, 28), legal)).item() == 0


@pytest.mark.parametrize(("scale", "pull"), [(0, 0), (0.2, -0.05)])
def test_the_actors_loss_pulls_up_an_action_that_is_never_sampled(scale, pull):
    agent = tiny_agent(ActionSpec(0, ((4, 1),)), actor_critic_kwargs={"barrier_scale": scale}, horizon=1)
    bias = agent.actor.online.logits[0].bias
    bias.data[3] = -50
    agent.world.continue_head.output.bias.data.fill_(50)
    agent.losses(random_batch(agent), UpdateSpec(), runtime()).mean_losses["actor"].backward()
    assert bias.grad[3].item() == pytest.approx(pull, abs=1e-3)
