"""An action that led nowhere new gives way to another, while the agent explores and never otherwise."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_dreamer import Dreamer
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


def test_a_saved_model_goes_on_with_its_counts():
    model = stubborn(Lock()).learn(9)
    model.save(file := io.BytesIO())
    assert Dreamer.load(file).trainer.repeats == model.trainer.repeats
    assert model.trainer.repeats.counts["0"]
