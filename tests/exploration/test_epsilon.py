"""Uniform actions among an explorer's own."""

import pytest
import torch
from gymnasium import spaces

from tests.support import Samples, tiny

GRID, STEPS = spaces.MultiBinary((4, 4, 2)), 600


class Counting(Samples):
    others = 0

    def step(self, action):
        self.others += action != 0
        return super().step(action)


@pytest.mark.parametrize(
    ("seen", "arguments", "share"),
    [
        (GRID, {}, 0.3),
        (GRID, {"exploration": "disag_info"}, 0.3),
        (GRID, {"schedule_kwargs": {"explorer_epsilon": 0.8}}, 0.6),
        (GRID, {"explore_until": 0}, 0),
        (GRID, {"exploration_kwargs": {"shared_behavior": True}}, 0),
        (GRID, {"schedule_kwargs": {"real_time_hz": 5000}}, 0),
        (GRID, {"exploration": "empow_step"}, 0),
        (spaces.Box(0, 1, (3,)), {}, 0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*missed its beat")
def test_actors_that_always_choose_one_of_four_actions_collect_the_others_this_often(seen, arguments, share):
    env = Counting(seen, spaces.Discrete(4))
    model = tiny(env, **{"exploration": "disag", "train_ratio": 0} | arguments)
    agent = model.policy.agent
    with torch.no_grad():
        for actor in (agent.actor, agent.exploration.actor or agent.actor):
            actor.online.logits[0].bias[0] = 100
    model.learn(STEPS)
    assert env.others / STEPS == pytest.approx(share, rel=0.25)
