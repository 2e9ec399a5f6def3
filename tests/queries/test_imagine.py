"""Imagined futures keep to the rules of the environment: its ends and its space."""

import copy
from operator import itemgetter

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch.utils._pytree import tree_map

from sb3_dreamer.queries.ends import stop_at_ends
from tests.support import Samples, runtime, tiny


class Countdown(gym.Env):
    """Ends on its third step, which alone pays."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.left = 3
        return np.float32([3]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), 4.0 * (self.left == 0), self.left == 0, False, {}


def test_a_future_stays_at_its_end_and_pays_nothing_more():
    model = tiny(Countdown(), batch_size=8, train_ratio=0, policy_kwargs={"units": 16}).learn(60)
    model.train(300)
    first, actions = [np.float32([3])], [0, 1] * 6
    for future in (model.imagine(first, actions), model.imagine(first, actions, samples=50)):
        assert future.reward.sum(-1).mean() == pytest.approx(4, abs=0.8)
        assert np.mean(future.terminated[..., 3:] == 1) > 0.9
    future = model.imagine(first, actions)
    assert (future.observation[3:] == future.observation[2]).all()


def test_sampled_ends_have_the_predicted_probability():
    class Mortal:
        def terminal_probability(self, feature):
            return torch.full((len(feature),), 0.25)

    steps = torch.arange(4.0)[:, None, None].expand(-1, 20_000, 1)
    feature, after_end = stop_at_ends(Mortal(), steps, runtime())
    assert (~after_end).float().mean(1).tolist() == pytest.approx(0.75 ** np.arange(4), abs=0.015)
    assert torch.equal(feature[..., 0] < steps[..., 0], after_end)
    assert not stop_at_ends(Mortal(), steps, None)[1].any()


NARROW = spaces.Dict(
    level=spaces.Box(np.float64([0.1, -7]), np.float64([0.3, -6]), dtype=np.float64),
    gear=spaces.MultiDiscrete([2, 9], start=[4, -3]),
)


def test_imagine_and_adapt_see_members_of_the_space_and_the_reward_keeps_its_gradient():
    model, seen = tiny(Samples(NARROW, spaces.Box(-1, 1, (1,)))).learn(12), []
    with torch.no_grad():
        for name, parameter in model.policy.named_parameters():
            if "representation" in name:
                parameter += torch.randn_like(parameter)
    future = model.imagine([NARROW.sample()], np.zeros((5, 1), np.float32), samples=20).observation
    assert all(NARROW.contains({key: x[i] for key, x in future.items()}) for i in np.ndindex(20, 5))

    def reward(imagined):
        observation = imagined.observation
        seen.append({key: x.detach().numpy() for key, x in observation.items()})
        on_bound = torch.isin(observation["level"][..., 1], torch.tensor([-7.0, -6]))
        slope = torch.autograd.grad(observation["level"][..., 1].sum(), imagined.feature, retain_graph=True)[0]
        assert on_bound.any()
        assert slope[1:][on_bound].any(-1).all()
        return observation["level"][..., 1]

    model.adapt(reward, 1)
    for key, low, high in (("level", [0.1, -7], [0.3, -6]), ("gear", [4, -3], [5, 5])):
        assert ((np.float32(low) <= seen[0][key]) & (seen[0][key] <= np.float32(high))).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_normalised_predictions_are_not_clipped_to_the_original_space(dtype):
    space = spaces.Box(100, 900, (2,), dtype)
    model = tiny(VecNormalize(DummyVecEnv([lambda: Samples(space)]))).learn(20)
    assert np.abs(model.imagine([np.float32([0, 0])], [0]).observation).max() < 10


MIXED = spaces.Dict(push=spaces.Box(-3, 5, (2,)), gear=spaces.Discrete(3, start=1))
PICTURE = spaces.Dict(picture=spaces.Box(0, 255, (16, 16, 3), np.uint8), level=spaces.Box(-9, 9, (2,)))
PAIRS = [
    (spaces.Box(-9, 9, (2,)), spaces.Box(-3, 5, (1,))),
    (spaces.Box(-9, 9, (2,)), spaces.MultiDiscrete([2, 3])),
    (spaces.Discrete(4), spaces.Discrete(3)),
    (PICTURE, MIXED),
]


class Costly(gym.Wrapper):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"cost": 1}


def shaken(seen=PAIRS[0][0], acts=PAIRS[0][1], **changes):
    """A model whose every answer depends on its inputs, and whose episodes never end."""
    model = tiny(Costly(Samples(seen, acts, length=99)), cost_limit=1, **changes).learn(12)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def live_state(model, observations, actions):
    state = model.predict(observations[0], deterministic=True)[1]
    for observation, action in zip(observations[1:], actions, strict=False):
        state = model.predict(observation, model.with_action(state, action), deterministic=True)[1]
    return state


def assert_same(found, expected):
    tree_map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4, strict=True), found, expected)


@pytest.mark.parametrize(("seen", "acts"), PAIRS)
def test_the_live_state_predicts_as_the_whole_history_does(seen, acts):
    model = shaken(seen, acts)
    observations, actions = [seen.sample() for _ in range(3)], [acts.sample() for _ in range(6)]
    state = live_state(model, observations, actions)
    before = copy.deepcopy(state)
    assert_same(model.imagine(state=state, actions=actions[2:]), model.imagine(observations, actions))
    assert_same(model.imagine(state=state, steps=4), model.imagine(observations, actions[:2], steps=4))
    assert_same(state, before)


@pytest.mark.parametrize(("seen", "acts"), PAIRS)
def test_a_batch_of_plans_is_each_plan_alone(seen, acts, monkeypatch):
    model, observations = shaken(seen, acts), [seen.sample(), seen.sample()]
    monkeypatch.setattr("sb3_dreamer.queries.imagine._DECODED_AT_ONCE", 10)
    monkeypatch.setattr("sb3_dreamer.queries.imagine._ROWS_AT_ONCE", 7)
    state, batch = live_state(model, observations[:1], []), batch_space(acts, 3)
    plans = [batch.sample() for _ in range(4)]
    for start in ({"state": state}, {"observations": observations[:1]}, {"observations": observations}):
        found = model.imagine(actions=plans, steps=6, **start)
        assert found.reward.shape == (6, 3)
        for i in range(3):
            alone = model.imagine(actions=tree_map(itemgetter(i), plans), steps=6, **start)
            assert_same(tree_map(itemgetter((slice(None), i)), found), alone)
    assert model.imagine(state=state, actions=plans, samples=2).reward.shape == (2, 4, 3)


def test_the_policys_rollout_takes_the_actors_action_in_each_state_of_each_environment():
    model, tasks = shaken(policy_kwargs={"task_size": 1}), np.float32([[-3], [4]])
    first, state = model.predict(np.float32([[1, 2], [-4, 0]]), deterministic=True, task=tasks)
    found = model.imagine(state=state, steps=4, task=tasks)
    networks, (carry, action), expected = model.policy.agent.inference_networks, map(torch.from_numpy, state), [first]
    with torch.no_grad():
        for _ in range(3):
            carry = networks.world.rssm.imagine(carry, action, None)
            action = networks.actor.act(torch.cat([carry, torch.from_numpy(tasks)], 1), None)
            expected.append(model.policy.action_codec.decode(action.numpy()))
    assert_same(found.action, np.stack(expected))
    assert_same(model.imagine(state=state, actions=found.action), found)
    assert_same(
        model.imagine(state=state, steps=4, task=tasks, decode=False)._replace(observation=found.observation), found
    )


def test_sampled_futures_keep_the_actors_mode_unless_it_is_to_sample_too():
    model = shaken(*PAIRS[2])
    modes, drawn = (model.imagine([1], None, mode, steps=1, samples=50).action for mode in (True, False))
    assert (modes == model.predict(1, deterministic=True)[0]).all()
    assert len(np.unique(drawn)) > 1


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m, s: m.imagine(steps=3), "either `observations` or the `state`"),
        (lambda m, s: m.imagine([[0, 0]], state=s, steps=3), "either `observations` or the `state`"),
        (lambda m, s: m.imagine(state=s), "needs `actions`"),
        (lambda m, s: m.imagine(state=s[0], steps=3), "what predict"),
        (lambda m, s: m.imagine(state=s, steps=0), "steps"),
        (lambda m, s: m.imagine(state=s, actions=np.zeros((4, 2, 1)), steps=3), "less than the 4 actions"),
        (lambda m, s: m.imagine(state=s, actions=np.zeros((4, 3, 1))), "have 2 and 3"),
        (lambda m, s: m.imagine(state=s, actions=np.zeros((4, 0, 1))), "empty batch"),
        (lambda m, s: m.imagine(state=s, steps=1, task=[1]), "task_size"),
        (lambda m, s: m.imagine(np.zeros((3, 2)), steps=1), "between each two"),
        (lambda m, s: m.with_action(s, [0.5]), "an action for each"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(ask, message):
    model = tiny(Samples(*PAIRS[0]))
    with pytest.raises(ValueError, match=message):
        ask(model, model.predict(np.zeros((2, 2)))[1])
