"""Settings of learning in imagination, each against what it promises."""

import math

import pytest
import torch

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.behavior.imagination import imagine
from sb3_dreamer.behavior.returns import RewardScale
from sb3_dreamer.behavior.temperature import Temperature
from sb3_dreamer.config import ActorCriticSettings
from sb3_dreamer.world.specs import ActionSpec
from tests.support import random_batch, runtime, tiny_agent


def built(action=None, **options):
    torch.manual_seed(0)
    return tiny_agent(action, actor_critic_kwargs=options)


def actor_gradient(**options):
    agent = built(**options)
    agent.critic.return_scale.percentiles[1] = 500
    loss = agent.losses(random_batch(agent), UpdateSpec(), runtime()).losses["actor"]
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, [*agent.actor.online.parameters()])])


def test_a_mix_is_the_weighted_sum_of_both_gradients():
    # An open loop, or the dynamics would also carry REINFORCE's gradient back from later states.
    dynamics, reinforce = (actor_gradient(gradient=kind, closed_loop=False) for kind in ("dynamics", "reinforce"))
    mix = actor_gradient(gradient="mix", dynamics_share=0.3, closed_loop=False)
    torch.testing.assert_close(mix, 0.3 * dynamics + 0.7 * reinforce, atol=1e-4 * mix.abs().max(), rtol=0)


def test_scaling_divides_the_gradient_by_the_range_of_the_returns():
    scaled, plain = (actor_gradient(scale_returns=scale, entropy_scale=0).norm() for scale in (True, False))
    assert plain / scaled == pytest.approx(0.99 * 500, rel=0.01)


def rollout(agent):
    return imagine(agent.world, agent.actor, torch.randn(500, 28), agent.settings, runtime())


def test_mean_actions_are_the_actors_modes():
    agent = built(gradient="dynamics", mean_actions=True)
    imagined = rollout(agent)
    torch.testing.assert_close(imagined.action[1], agent.actor.act(imagined.feature[1], None))


def test_a_slow_actor_chooses_and_the_online_one_learns():
    agent = built(gradient="dynamics", mean_actions=True, slow_actor=True)
    imagined = rollout(agent)
    torch.testing.assert_close(imagined.action[1], agent.actor.slow(imagined.feature[1])[0])
    assert torch.autograd.grad(imagined.action.sum(), agent.actor.online.continuous.mean.bias)[0].all()


def test_dropout_hides_that_share_of_the_imagined_states_and_keeps_their_mean():
    plain, thinned = (rollout(built(imagination_dropout=rate)).feature[0] for rate in (0, 0.25))
    assert (thinned == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    torch.testing.assert_close(thinned[thinned != 0], plain[thinned != 0] / 0.75)


def test_rewards_are_divided_by_their_running_size():
    scale, reward = RewardScale(0.9), torch.tensor([-30.0, 10.0])
    torch.testing.assert_close(scale(reward, runtime()), reward / (0.9 + 0.1 * 20))


@pytest.mark.parametrize(("choice_entropy", "choice_weight"), [(0.4, 1.0), (0.6, 1e-3)])
def test_each_entropy_weight_moves_against_its_own_shortfall(choice_entropy, choice_weight):
    settings = ActorCriticSettings(entropy_scale=1e-3, target_entropy=-1, target_choice_entropy=0.5)
    temperature = Temperature(ActionSpec(3, ((4, 2),)), settings)
    entropy = torch.tensor([[[3 * -0.5, choice_entropy * 2 * math.log(4)], [-99, 99]]])
    for _ in range(4000):
        temperature.track(entropy, torch.tensor([[1.0, 0.0]]))
    assert temperature(entropy)[0, 0].item() == pytest.approx(
        float(1e-3 * entropy[0, 0, 0] + choice_weight * entropy[0, 0, 1]), rel=1e-4
    )


def test_the_continuous_entropy_target_is_annealed():
    temperature = Temperature(ActionSpec(1), ActorCriticSettings(target_entropy=-0.5))

    def weight_rises_at_zero_entropy():
        before = temperature(torch.tensor([1.0, 0]))
        temperature.track(torch.zeros(1, 1, 2), torch.ones(1, 1))
        return temperature(torch.tensor([1.0, 0])) > before

    assert weight_rises_at_zero_entropy()
    for _ in range(1000):
        temperature.track(torch.zeros(1, 1, 2), torch.ones(1, 1))
    assert not weight_rises_at_zero_entropy()


def test_the_relative_bonus_of_discrete_actions_is_annealed_to_its_setting_without_any_target():
    temperature = Temperature(ActionSpec(1, ((4, 1),)), ActorCriticSettings())
    assert temperature.relative_bonus(torch.eye(2), torch.tensor(0.2)).tolist() == pytest.approx([0.2, 1.1])
    for _ in range(15_000):
        temperature.track(torch.zeros(1, 1, 2), torch.ones(1, 1))
    assert temperature.relative_bonus(torch.eye(2), torch.tensor(0.2)).tolist() == pytest.approx([0.2, 0.2], rel=1e-3)
