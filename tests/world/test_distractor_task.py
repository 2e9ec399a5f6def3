"""What each representation keeps of a picture in which a large distractor moves about a small agent."""

import os

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from tests.support import runtime

SEED = int(os.environ.get("LEARNING_SEED", 0))


class Stage(gym.Env):
    """Actions move a red square, and the reward tells where it is. Behind it, blue and green bars wander."""

    observation_space, action_space = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.places, self.t = self.np_random.uniform(0, 12, 4), 0
        return self.observe(), {}

    def observe(self):
        image, (y, x, row, column) = np.zeros((16, 16, 3), np.uint8), self.places.round().astype(int)
        image[row : row + 4, :, 1] = image[:, column : column + 4, 2] = 255
        image[y : y + 4, x : x + 4] = 255, 0, 0
        return image

    def step(self, action):
        self.t += 1
        self.places = np.clip(self.places + 2 * np.array([*action, *self.np_random.uniform(-1, 1, 2)]), 0, 12)
        return self.observe(), float(self.places[:2].sum() / 12 - 1), False, self.t == 20, {}


def trained(representation, updates):
    model = Dreamer(
        "CnnPolicy",
        Stage(),
        representation=representation,
        exploration="random",
        train_ratio=0,
        batch_size=16,
        policy_kwargs={"units": 64, "image_depth": 8},
        model_kwargs={"frozen": ["behavior"], "deter": 32, "hidden": 64, "variables": 8},
        compile=False,
        seed=SEED,
    )
    model.learn(3000).train(updates)
    return model


def explained(feature, target):
    """The share of the target's variance that a linear map explains, on rows that it was not fitted to."""
    x, y = feature.flatten(0, 1).double(), target.flatten(0, 1).double()
    x, y, half = (x - x.mean(0)) / (x.std(0) + 1e-6), y - y.mean(0), len(x) // 2
    weight = torch.linalg.solve(x[:half].T @ x[:half] + 5 * torch.eye(x.shape[1]), x[:half].T @ y[:half])
    return float(1 - (x[half:] @ weight - y[half:]).square().mean() / y.square().mean())


@torch.no_grad()
def measured(model):
    world, batch = model.policy.agent.world, model.learner.batch(model.replay_buffer.sample(300))
    observed, image = world.observe(batch, runtime()), batch.observation["observation"].float()
    agent, axis = image[..., 0] / 255, torch.arange(16.0)
    place = torch.stack([agent.sum(3) @ axis, agent.sum(2) @ axis], -1)
    bars = torch.stack([image[..., 1].amax(3) @ axis, image[..., 2].amax(2) @ axis], -1)
    reward = (place.sum(-1, keepdim=True))[2:]
    figures = {
        "reward from task": explained(observed.feature[2:], reward),
        "agent from task": explained(observed.feature[2:], place[2:]),
        "bars from task": explained(observed.feature[2:], bars[2:]),
    }
    if views := world.representation.views(observed):
        mask = views["observation"].masks[0] > 0.5
        figures["overlap"] = (mask * agent).sum() / (mask | (agent > 0)).sum()
        figures["reward from distractor"] = explained(world.representation.observe(observed, runtime())[0][2:], reward)
    return figures


@pytest.mark.slow
@pytest.mark.medium
def test_separation_masks_the_agent_and_keeps_the_reward_out_of_the_distractor_state():
    figures = measured(trained("separation", 800))
    # A mask over the whole picture would have 0.06.
    assert figures["overlap"] > 0.5, figures
    assert figures["reward from task"] > 0.8, figures
    assert figures["reward from distractor"] < 0.35, figures


@pytest.mark.slow
@pytest.mark.parametrize(("representation", "keeps_bars"), [("inverse", False), ("redundancy", True)])
@pytest.mark.medium
def test_inverse_keeps_what_actions_move_and_redundancy_all_that_is_seen(representation, keeps_bars):
    figures = measured(trained(representation, 500))
    # The reward alone explains half of the agent's place.
    assert figures["agent from task"] > 0.85, figures
    assert (figures["bars from task"] > 0.5) == keeps_bars, figures
