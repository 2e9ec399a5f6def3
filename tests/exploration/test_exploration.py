import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Explorer
from sb3_dreamer.agent import Lesson
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.exploration.disagreement import Disagreement
from sb3_dreamer.exploration.strategies import Standardizer
from sb3_dreamer.world.specs import Observed
from tests.support import Samples, changed, random_batch, runtime, tiny, tiny_agent, training_state


def steps(feature, action):
    blank = torch.zeros(action.shape[:2])
    return Imagined(feature, action, blank, blank, blank, blank, blank, blank[0], None, None)


def test_the_reward_is_the_deviation_of_the_members_for_the_action_taken():
    explorer, feature, action = Disagreement(tiny_agent().sizes), torch.randn(4, 5, 28), torch.rand(3, 5, 2)
    reward = explorer.reward(steps(feature, action), runtime())
    for t in range(3):
        torch.testing.assert_close(reward[t], explorer(feature[t], action[t]).std(0, correction=0).mean(-1))


def test_the_ensemble_learns_the_next_state_and_skips_resets():
    agent = tiny_agent()
    explorer, batch = Disagreement(agent.sizes), random_batch(agent)
    observed = agent.world.observe(batch, runtime()).detach()
    total = 0
    for t in range(5):
        for b in np.flatnonzero(~batch.is_first[t + 1]):
            prediction = explorer(observed.feature[t, b][None], batch.previous_action[t + 1, b][None])
            total += (prediction - agent.world.rssm.latent.mean(observed.posterior[t + 1, b])).square().sum(-1).mean()
    torch.testing.assert_close(explorer.losses(agent.world, observed, runtime())["ensemble"], total / 15)


def test_disagreement_is_high_where_there_is_no_data_and_falls_with_data():
    agent = tiny_agent(policy_kwargs={"units": 32})
    explorer = Disagreement(agent.sizes)
    optimizer, places = torch.optim.Adam(explorer.parameters(), 3e-3), torch.randn(8, 28)
    outcomes = torch.randn(8, agent.world.rssm.latent.width)
    batch = random_batch(agent, size=8)._replace(previous_action=torch.zeros(6, 8, 2))

    def spread_after_seeing(count):
        seen = (torch.arange(8) % count).expand(6, 8)
        for _ in range(300):
            optimizer.zero_grad()
            observed = Observed(batch, None, None, places[seen], outcomes[seen])
            explorer.losses(agent.world, observed, runtime())["ensemble"].backward()
            optimizer.step()
        return explorer.reward(steps(places.expand(2, 8, 28), torch.zeros(1, 8, 2)), runtime())[0]

    first, second = spread_after_seeing(4), spread_after_seeing(8)
    assert first[4:].min() > 10 * first[:4].max()
    assert first[4:].min() > 10 * second[4:].max()


class Affine(Explorer):
    def __init__(self, sizes, scale: float = 1.0, offset: float = 0.0):
        super().__init__(sizes)
        self.scale, self.offset = scale, offset

    def reward(self, imagined, runtime):
        return self.scale * imagined.action[..., 0] + self.offset


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e4, 0), (1, 50), (1, -50)])
@pytest.mark.parametrize("gradient", ["reinforce", "dynamics"])
def test_the_scale_and_offset_of_an_intrinsic_reward_do_not_matter(scale, offset, gradient):
    agent = tiny_agent(exploration=Affine, actor_critic_kwargs={"gradient": gradient})
    other, batch, gradients = copy.deepcopy(agent), random_batch(agent), []
    other.exploration.explorer.scale, other.exploration.explorer.offset = scale, offset
    for each in (agent, other):
        loss = each.losses(batch, Lesson(explore=True), runtime()).losses["explorer_actor"]
        gradients.append(torch.autograd.grad(loss, each.exploration.actor.online.continuous.mean.bias)[0])
    assert gradients[0][0] < -0.01
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("constant", [0.0, 0.1, -7e5])
def test_a_constant_reward_is_worth_nothing(constant):
    assert Standardizer()(torch.full((5, 7), constant), torch.rand(5, 7)).abs().max() < 0.01


def test_the_weights_mix_the_two_rewards():
    def gradient(**weights):
        torch.manual_seed(0)
        options = {"shared_behavior": True, **weights}
        agent = tiny_agent(exploration="disag", exploration_kwargs=options, actor_critic_kwargs={"entropy_scale": 0})
        loss = agent.losses(random_batch(agent), Lesson(explore=True), runtime()).losses["actor"]
        return torch.autograd.grad(loss, agent.actor.online.continuous.mean.weight)[0]

    intrinsic, task = gradient(intrinsic_weight=1, task_weight=0), gradient(intrinsic_weight=0, task_weight=1)
    assert not torch.allclose(intrinsic, task, atol=1e-3)
    torch.testing.assert_close(gradient(), 0.5 * intrinsic + 0.5 * task)
    torch.testing.assert_close(gradient(intrinsic_weight=3, task_weight=0.1), 3 * intrinsic + 0.1 * task)


@pytest.mark.parametrize("shared", [False, True])
def test_after_explore_until_the_explorer_rests_and_the_task_goes_on(shared):
    model = tiny(exploration="disag", exploration_kwargs={"shared_behavior": shared}, explore_until=30)
    start = training_state(model)
    middle = training_state(model.learn(30))
    assert {key for key in start if "explor" in key[1]} <= changed(start, middle)
    later = changed(middle, training_state(model.learn(30)))
    assert ("policy", "agent.actor.online.continuous.mean.weight") in later
    assert not [key for key in later if "explor" in key[1]]


def test_the_explorer_collects_and_the_task_actor_predicts():
    env = Samples(action_space=spaces.Discrete(3))
    model = tiny(env, exploration="disag", explore_until=10, train_ratio=0)
    agent = model.policy.agent
    agent.exploration.actor.online.logits[0].bias.data[1] = agent.actor.online.logits[0].bias.data[2] = 100
    model.learn(20)
    assert env.actions == [1] * 10 + [2] * 10
    assert model.predict(np.zeros(2), episode_start=True)[0] == 2
    assert model.predict(np.zeros(2), episode_start=True, explore=True)[0] == 1


def test_random_covers_the_actions_while_the_task_actor_trains():
    env = Samples(action_space=spaces.Box(10, 20, (1,)))
    model = tiny(env, exploration="random", train_ratio=0.1)
    model.policy.agent.actor.online.continuous.mean.bias.data[:] = 100
    before = training_state(model)
    model.learn(800)
    assert np.histogram(env.actions, 4, (10, 20))[0] == pytest.approx([200] * 4, abs=50)
    assert ("policy", "agent.actor.online.continuous.std.bias") in changed(before, training_state(model))


def test_the_log_says_who_collects(capsys):
    tiny(Samples(), exploration="disag", explore_until=12, verbose=1).learn(20, log_interval=1)
    output = capsys.readouterr().out
    assert "disag collects for 12 steps" in output
    collectors = [line.split("|")[2].strip() for line in output.splitlines() if " collector " in line]
    assert collectors == ["disag", "disag", "task", "task"]


def test_a_reward_of_the_wrong_shape_is_named():
    class Wrong(Explorer):
        def reward(self, imagined, runtime):
            return imagined.feature[..., 0]

    with pytest.raises(ValueError, match=r"Wrong.reward must return .* \(3, 6\), but returned shape \(4, 6\)"):
        tiny(exploration=Wrong).learn(20)
