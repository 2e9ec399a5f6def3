"""Rewards that are predicted given whether the episode ends."""

import numpy as np
import pytest
import torch

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.behavior.imagination import imagine
from tests.support import Samples, random_batch, runtime, tiny, tiny_agent

OPTIONS = {"conditional_reward": True, "reward_output": "normal", "learn_discount": False}


@torch.no_grad()
def pay_only_at_the_end(world):
    for layer, reward in ((world.reward_head.output, 0), (world.reward_head.terminal_output, 1)):
        layer.weight.zero_()
        layer.bias.fill_(reward)


@pytest.mark.parametrize("gamma", [0, 0.9])
def test_a_reward_that_only_comes_with_an_end_is_as_likely_as_the_end(gamma):
    world, states = tiny_agent(model_kwargs=OPTIONS, gamma=gamma).world, torch.randn(50, 28)
    pay_only_at_the_end(world)
    ends = torch.sigmoid(-world.continue_head(states)[:, 0])
    torch.testing.assert_close(world.predict(states), (ends, gamma * (1 - ends)))
    torch.testing.assert_close(world.terminal_probability(states), ends)


def test_no_rollout_collects_a_goals_reward_more_than_once():
    agent = tiny_agent(model_kwargs=OPTIONS, gamma=1.0, horizon=40)
    pay_only_at_the_end(agent.world)
    imagined = imagine(agent.world, agent.actor, torch.randn(50, 28), agent.settings, runtime())
    returns = (imagined.reward * imagined.survival).sum(0) / imagined.survival[0]
    torch.testing.assert_close(returns, torch.ones(50), atol=1e-3, rtol=0)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_each_kind_of_step_trains_its_own_output(is_terminal):
    agent = tiny_agent(model_kwargs=OPTIONS)
    batch, head = random_batch(agent), agent.world.reward_head
    errors = agent.losses(batch, UpdateSpec(), runtime()).losses["reward"]
    errors[batch.is_terminal == is_terminal].sum().backward()
    assert [bool(x.bias.grad.any()) for x in (head.output, head.terminal_output)] == [not is_terminal, is_terminal]


def test_a_dream_pays_a_terminal_reward_exactly_when_it_ends():
    model = tiny(Samples(), model_kwargs=OPTIONS).learn(40)
    pay_only_at_the_end(model.policy.agent.inference_networks.world)
    dream = model.dream_env(200)
    dream.reset()
    _, rewards, dones, _ = dream.step(np.zeros(200, int))
    assert 0 < dones.mean() < 1
    np.testing.assert_array_equal(rewards, dones)
