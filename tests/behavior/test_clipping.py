import pytest
import torch

from sb3_dreamer.behavior.imagination import imagine
from sb3_dreamer.nn.clipping import clip_row_gradients
from sb3_dreamer.world.specs import ActionSpec
from tests.support import runtime, tiny_agent


def clipped(gradient, limit):
    x = torch.randn_like(gradient).requires_grad_()
    y = clip_row_gradients(x, limit)
    assert torch.equal(x, y)
    return torch.autograd.grad(y, x, gradient)[0]


def test_a_row_that_explodes_is_shortened_and_the_others_stay():
    gradient = torch.tensor([[0.6, 0.8]]).repeat(100, 1)
    gradient[0] *= -10_000
    result = clipped(gradient, 5)
    assert torch.equal(result[1:], gradient[1:])
    torch.testing.assert_close(result[0], -5 * 1.99**2 * gradient[1])


@pytest.mark.parametrize(("gradient", "limit"), [(torch.zeros(4, 2), 5), (torch.tensor([[1e9], [1.0]]), 0)])
def test_zeros_and_a_limit_of_zero_change_nothing(gradient, limit):
    assert torch.equal(clipped(gradient, limit), gradient)


@pytest.mark.parametrize(("state", "is_clipped"), [(1, False), (2, True)])
def test_a_rare_large_loss_reaches_the_action_before_it_in_full(state, is_clipped):
    def gradient(limit):
        torch.manual_seed(0)
        options = {"gradient": "dynamics", "rollout_gradient_clip": limit}
        agent = tiny_agent(ActionSpec(1, ()), actor_critic_kwargs=options, horizon=2)
        imagined = imagine(agent.world, agent.actor, torch.randn(50, agent.sizes.feature), agent.settings, runtime())
        imagined.feature[state, 0].sum().backward()
        return torch.cat([p.grad.flatten() for p in agent.actor.parameters() if p.grad is not None])

    assert torch.equal(gradient(5), gradient(0)) != is_clipped
