"""Counts overrule an action that leads nowhere new, while the agent explores and never otherwise."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks.evaluation import make_task
from sb3_dreamer.training import counts
from tests.exploration import grids
from tests.support import stored, tiny

LENGTH = 24


class Lock(gym.Env):
    """In each of its states, one action of four leads on, and the others do nothing. It is never action 0."""

    observation_space, action_space = spaces.Box(0, LENGTH, (1,)), spaces.Discrete(4)

    def __init__(self, pays=False):
        self.pays, self.reached = pays, []

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + (action == 1 + self.place % 2), self.steps + 1
        if self.steps == LENGTH:
            self.reached.append(self.place)
        return np.float32([self.place]), float(self.pays and self.steps % 2), False, self.steps == LENGTH, {}


class MaskedLock(Lock):
    def action_masks(self):
        return np.array([True, True, True, False])


def stubborn(env, **arguments):
    """A model whose actors always choose action 0, or a number beyond the upper bound."""
    model = tiny(env, **{"exploration": "disag", "train_ratio": 0} | arguments)
    for name, parameter in model.policy.agent.named_parameters():
        if name.endswith(("logits.0.bias", "continuous.mean.bias")):
            parameter.data[0] = 100
    return model


@pytest.mark.parametrize(
    ("arguments", "avoids"),
    [
        ({}, True),
        ({"exploration": "disag_info"}, True),
        ({"schedule_kwargs": {"search_after": 0}}, False),
        ({"explore_until": 0}, False),
        ({"exploration_kwargs": {"shared_behavior": True}}, False),
        ({"schedule_kwargs": {"real_time_hz": 5000}}, False),
        ({"exploration": "empow_step"}, False),
        ({"preset": "v3"}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*missed its beat")
def test_an_explorer_of_novelty_needs_at_most_one_try_of_each_action(arguments, avoids):
    stubborn(env := Lock(), **arguments).learn(3 * LENGTH)
    assert min(env.reached) >= LENGTH // 4 if avoids else env.reached == [0] * 3


@pytest.mark.parametrize("pays", [False, True])
def test_the_task_actor_is_overruled_only_after_a_turn_without_a_reward(pays):
    model = stubborn(env := Lock(pays), exploration="greedy", schedule_kwargs={"search_after": LENGTH})
    model.trainer.turns.finds_left = 10  # Its biases would pass for those of a trained actor.
    model.learn(3 * LENGTH)
    assert env.reached[0] == 0
    assert env.reached[1:] == [0, 0] if pays else min(env.reached[1:]) >= LENGTH // 4


def test_an_action_beyond_the_bound_counts_as_the_bound():
    lock, box = Lock(), spaces.Box(-1, 1, (1,))
    env = gym.wrappers.TransformAction(lock, lambda action: 1 + lock.place % 2 if action[0] < 1 else 0, box)
    stubborn(env, representation="none").learn(3 * LENGTH)  # Without a decoder, only the counts overrule the actor.
    assert lock.reached == [LENGTH // 2] * 3


def test_each_environment_has_its_own_counts_and_masks_whatever_normalises_it():
    envs = [MaskedLock(), MaskedLock()]
    model = stubborn(VecNormalize(DummyVecEnv([lambda env=env: env for env in envs]))).learn(4 * LENGTH)
    assert min(envs[0].reached + envs[1].reached) >= LENGTH // 3
    assert not stored(model, "action")[:, 3].any()


def values_of(steps):
    """From (observation, edge, outcome, reward) rows."""
    *digests, rewards = np.transpose(steps)
    return counts.plan(*digests, rewards.astype(np.float32))


def test_an_edge_is_worth_the_discounted_rarity_of_the_best_observation_beyond_it():
    values = values_of([(0, 10, 1, 0)] * 8 + [(1, 11, 2, 0)] * 2 + [(1, 12, 0, 0)] * 4 + [(0, 13, 3, 0)] * 4)
    assert values == pytest.approx({11: 0.98 / 2, 10: 0.98**2 / 2, 12: 0.98**3 / 2, 13: 0.98 / 4})


def test_an_outcome_counts_by_its_chance_of_coming_again():
    noise, slippery = [(0, 10, 100 + i, 0) for i in range(5)], [(0, 11, 1, 0)] * 3 + [(0, 11, 2, 0)] * 2
    assert values_of(noise + slippery) == pytest.approx({10: 0, 11: 0.98 * (2 / 4 / 3 + 1 / 4 / 2)})


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1000, 0), (1, -100)])
def test_a_rare_reward_draws_more_visits_and_a_rare_penalty_does_not(scale, offset):
    steps = [(0, 10, 1, 0)] * 50 + [(0, 11, 2, 1), (0, 12, 3, -1), (0, 13, 4, 0)]
    values = values_of([(*step, scale * reward + offset) for *step, reward in steps])
    assert values == pytest.approx({10: 0.98 / 50, 11: 30, 12: 0.98, 13: 0.98})


@pytest.mark.parametrize("instance", range(3))
def test_the_counts_alone_reach_the_end_of_deep_sea(instance):
    """Random actions need 4,096 episodes on average."""
    model = stubborn(make_task("sb3_dreamer/DeepSea-v0", instance), buffer_size=1000).learn(50 * 12)
    assert stored(model, "reward").max() > 0.9


@pytest.mark.parametrize("task_weight", [0, "auto"])
def test_a_found_reward_is_repeated_unless_the_explorer_ignores_rewards(task_weight):
    env = make_task("sb3_dreamer/DeepSea-v0", 0)
    model = stubborn(env, exploration_kwargs={"task_weight": task_weight}, buffer_size=1000)
    model.trainer.turns.finds_left = 10  # Its biases would pass for those of a trained actor.
    model.trainer.turns.record = lambda *_: None  # The explorer keeps its turn.
    finds = np.count_nonzero(stored(model.learn(50 * 12), "reward") > 0.9)
    assert finds >= 15 if task_weight else 0 < finds < 5


def test_the_counts_pass_a_noisy_tv():
    stubborn(env := grids.Grid(grids.MAZE, 100), representation="none").learn(1000)
    assert sum(map(bool, env.visits.values())) >= 60
    assert env.visits[env.of_kind("n")[0]] < 0.15 * 1000


def test_old_steps_are_forgotten(monkeypatch):
    monkeypatch.setattr(counts, "_MOST_STEPS", 64)
    model = stubborn(env := Lock()).learn(10 * LENGTH)
    assert 32 <= len(model.trainer.counts.rewards) == model.trainer.counts.steps.shape[1] <= 65
    assert min(env.reached) >= LENGTH // 4


def test_a_saved_model_goes_on_with_its_counts():
    model = stubborn(Lock()).learn(2 * LENGTH)
    model.save(file := io.BytesIO())
    loaded = Dreamer.load(file, Lock())
    assert model.trainer.counts.steps.shape[1] == 2 * (LENGTH + 1)
    for each in (model, loaded):
        each.learn(LENGTH)
    np.testing.assert_equal(loaded.trainer.counts.steps, model.trainer.counts.steps)
