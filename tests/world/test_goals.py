"""Under HER the goal rides in the state, and the dynamics do not depend on it."""

import numpy as np
import pytest
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.world.dreaming import dream
from tests.support import runtime, tiny
from tests.test_learning import SEED


@pytest.mark.parametrize("kind", [{}, {"continuous": True}, {"discrete_obs_space": True}])
def test_another_goal_changes_the_goal_in_the_state_and_nothing_else(kind):
    model = tiny(BitFlippingEnv(4, **kind), replay_buffer_class=HerReplayBuffer).learn(20)
    world, batch = model.policy.agent.world, model.learner.batch(model.replay_buffer.sample(8))
    other = batch._replace(observation=batch.observation | {"desired_goal": batch.observation["achieved_goal"]})
    states = [dream(world, each, batch.previous_action, runtime()) for each in (batch, other)]
    width = world.rssm.goal
    assert torch.equal(states[0][..., world.rssm.front :], states[1][..., world.rssm.front :])
    for each, feature in zip((batch, other), states, strict=True):
        last = world.inputs({key: x[-1] for key, x in each.observation.items()})["desired_goal"]
        assert (feature[len(batch.reward) - 1 :, :, :width] == last).all()
    losses = [world.losses(world.observe(each, runtime()), runtime())[0] for each in (batch, other)]
    assert torch.equal(losses[0]["prior"], losses[1]["prior"])
    assert not torch.equal(losses[0]["reward"], losses[1]["reward"])


def test_a_model_that_was_built_without_hindsight_can_take_it_up(tmp_path):
    tiny(BitFlippingEnv(3)).save(tmp_path / "model")
    model = Dreamer.load(tmp_path / "model", BitFlippingEnv(3), replay_buffer_class=HerReplayBuffer).learn(20)
    windows = model.replay_buffer.sample(100)
    relabelled = windows.rows[0] < 0
    assert relabelled.mean() > 0.5
    assert np.all(windows.is_first[0, relabelled])


@pytest.mark.slow
@pytest.mark.long
def test_hindsight_solves_ten_bits():
    def make():
        return BitFlippingEnv(10, max_steps=10)

    model = Dreamer("MultiInputPolicy", make(), replay_buffer_class=HerReplayBuffer, seed=SEED).learn(5000)
    # Random flips score about -10, and the best ones about -4.
    assert evaluate_policy(model, make_env(make, n_envs=20, seed=1000), 100)[0] > -5.5
