"""An explorer looks one step ahead."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.training.lookahead import Lookahead, Visits
from tests.exploration import grids
from tests.support import tiny

STAY, DOWN, RIGHT, UP, LEFT = range(5)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_outcome_near_a_visited_point_is_a_revisit_in_any_units(unit):
    visits = Visits()
    visits.add(0, np.float32([[-1], [0]]) * unit, is_first=True)
    visits.add(1, np.float32([[1]]) * unit, is_first=True)
    outcomes = np.float32([[-0.9], [0.1], [1]]) * unit
    assert visits.includes(0, outcomes).tolist() == [True, True, False]
    assert visits.includes(1, outcomes).tolist() == [False, False, True]


def test_a_new_episode_forgets_the_visits_and_a_long_one_its_oldest():
    visits, outcomes = Visits(), np.float32([[0], [1]])
    visits.add(0, outcomes[:1], is_first=True)
    visits.add(0, outcomes[1:], is_first=True)
    assert visits.includes(0, outcomes).tolist() == [False, True]
    visits.add(0, np.zeros((10_000, 1), np.float32), is_first=False)
    assert visits.includes(0, outcomes).tolist() == [True, False]


@pytest.mark.medium
def test_in_a_known_corridor_only_the_way_on_is_new():
    env = grids.Grid(["S...."], 50)
    model = Dreamer("MlpPolicy", env, exploration="random", seed=0).learn(1500)
    lookahead, visits, actions = Lookahead(model.policy), Visits(), np.eye(5, dtype=np.float32)
    candidates = actions[None, [STAY, LEFT, UP, DOWN, RIGHT]]
    observation, state, chosen = env.reset(seed=0)[0], None, []
    for step in range(4):
        feature = model.predict(observation, state, step == 0)[1][0]
        chosen.append(lookahead.ranked(candidates, feature, np.array([step == 0]), visits)[0, 0].argmax())
        observation, state = env.step(RIGHT)[0], (feature, actions[None, RIGHT])
    assert chosen == [RIGHT] * 4


class Clock(gym.Env):
    observation_space, action_space, time = spaces.Box(0, np.inf, (1,)), spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.time]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 0.0, False, False, {}


def test_a_saved_model_goes_on_with_its_visits():
    model = tiny(Clock(), exploration="disag").learn(9)
    model.save(file := io.BytesIO())
    assert len(model.trainer.visits.points["0"]) == 2 * 9
    np.testing.assert_equal(Dreamer.load(file).trainer.visits.points, model.trainer.visits.points)
