import pytest
import torch

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.behavior.imagination import imagine
from sb3_dreamer.world.specs import ActionSpec
from tests.support import random_batch, runtime, tiny_agent

MIXED = ActionSpec(2, ((2, 3), (5, 1)))


def test_the_actor_gives_the_density_and_entropy_of_its_own_samples():
    actor = tiny_agent(MIXED).actor
    feature = torch.randn(1, 28).expand(40_000, -1)
    action = actor.act(feature, action_noise(MIXED, runtime(), 40_000))
    own_log_prob, entropy = actor.score(actor(feature), action)
    continuous, binary, five = action.detach().split(MIXED.widths, -1)
    log_prob = torch.distributions.Normal(continuous.mean(0), continuous.std(0)).log_prob(continuous).sum(-1)
    log_prob += (binary * binary.mean(0).log()).sum(-1) + (five * five.mean(0).log()).sum(-1)
    assert (own_log_prob - log_prob).abs().mean() < 0.03
    assert entropy[0].sum().item() == pytest.approx(-log_prob.mean().item(), abs=0.03)
    assert actor.score(actor(feature[:1]), actor.act(feature[:1], None))[0] >= own_log_prob.max()


def test_uniform_actions_are_uniform():
    continuous, binary, five = uniform_action(MIXED, action_noise(MIXED, runtime(), 40_000)).split(MIXED.widths, -1)
    torch.testing.assert_close(continuous.histc(4, -1, 1) / 80_000, torch.full((4,), 0.25), atol=0.01, rtol=0)
    torch.testing.assert_close(binary.mean(0), torch.full((6,), 0.5), atol=0.01, rtol=0)
    torch.testing.assert_close(five.mean(0), torch.full((5,), 0.2), atol=0.01, rtol=0)


def test_imagined_rows_line_up():
    agent, start = tiny_agent(), torch.randn(5, 28)
    imagined = imagine(agent.world, agent.actor, start, agent.settings, runtime())
    reward, discount = agent.world.predict(imagined.feature)
    assert torch.equal(imagined.feature[0], start)
    for t in range(3):
        deter = agent.world.rssm.imagine(imagined.feature[t], imagined.action[t], None)[:, :16]
        torch.testing.assert_close(imagined.feature[t + 1, :, :16], deter)
        torch.testing.assert_close(imagined.reward[t], reward[t + 1])
        torch.testing.assert_close(imagined.discount[t], discount[t + 1])
        torch.testing.assert_close(imagined.survival[t], discount[: t + 1].prod(0))


def test_the_dynamics_gradient_is_the_slope_of_the_return():
    # With a uniform prior the drawn states do not depend on the actions, so finite differences are exact.
    options = {"gradient": "dynamics", "entropy_scale": 0}
    narrow = {"min_std": 0.01, "max_std": 0.01}
    agent = tiny_agent(horizon=1, model_kwargs={"unimix": 1}, actor_critic_kwargs=options, policy_kwargs=narrow)
    batch = random_batch(agent)

    def loss():
        return agent.losses(batch, UpdateSpec(), runtime()).losses["actor"]

    (gradient,) = torch.autograd.grad(loss(), agent.actor.online.continuous.mean.bias)
    with torch.no_grad():
        agent.actor.online.continuous.mean.bias[0] += 0.02
        above = loss()
        agent.actor.online.continuous.mean.bias[0] -= 0.04
        assert float(gradient[0]) == pytest.approx(float(above - loss()) / 0.04, rel=0.03)
    assert gradient[0].abs() > 1e-4


@pytest.mark.parametrize(("rate", "every", "moves"), [(0.02, 1, [1, 2, 3, 4]), (1, 3, [1, 4])])
def test_the_slow_critic_moves_by_its_rate_and_on_its_schedule(rate, every, moves):
    critic = tiny_agent(actor_critic_kwargs={"slow_rate": rate, "slow_every": every}).critic
    slow, online = critic.slow.network.output.weight, critic.online.output.weight.data
    for steps in range(1, 5):
        online += 1
        expected = slow + (steps in moves) * rate * (online - slow)
        critic.slow.follow(critic.online, torch.tensor(steps))
        torch.testing.assert_close(slow, expected)
