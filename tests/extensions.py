"""A user's own classes and a masked environment, as the saved files under tests/data hold them."""

import sys

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

from sb3_dreamer import (
    Dreamer,
    DreamerPolicy,
    Explorer,
    Imagined,
    Observed,
    Representation,
    Runtime,
    SequenceReplayBuffer,
    Sizes,
)
from sb3_dreamer.nn.layers import frozen


class CountingPolicy(DreamerPolicy):
    calls = 0

    def predict(self, *args, **kwargs):
        self.calls += 1
        return super().predict(*args, **kwargs)


class CountingBuffer(SequenceReplayBuffer):
    added = sampled = 0

    def add(self, steps):
        self.added += 1
        super().add(steps)

    def sample(self, batch_size):
        self.sampled += 1
        return super().sample(batch_size)


class Surprise(Explorer):
    def __init__(self, sizes: Sizes, scale: float = 1.0):
        super().__init__(sizes)
        self.guess, self.scale = nn.Linear(sizes.feature, 1), scale

    def losses(self, world, actor, observed: Observed, runtime: Runtime):
        return {"guess": (self.guess(observed.feature)[..., 0] - observed.batch.reward).square().mean()}

    def reward(self, imagined: Imagined, runtime: Runtime):
        with frozen(self):
            return self.scale * self.guess(imagined.feature[1:])[..., 0].abs()


class Embedding(Representation):
    def __init__(self, sizes: Sizes, settings):
        super().__init__(sizes, settings)
        self.head = nn.Linear(sizes.feature, sizes.embed)

    def losses(self, observed: Observed, runtime: Runtime):
        return {"embedding": (self.head(observed.feature) - observed.embed.detach()).square().mean()}


CLASSES = {
    "policy_class": CountingPolicy,
    "replay_buffer_class": CountingBuffer,
    "exploration": Surprise,
    "representation": Embedding,
}


class Ring(gym.Env):
    """Walks round four cells for six steps. It may not choose the cell that it is in."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.cell = self.t = 0
        return np.float32([self.cell]), {}

    def action_masks(self):
        return np.arange(4) != self.cell

    def step(self, action):
        self.cell, self.t = int(action), self.t + 1
        return np.float32([self.cell]), float(action), False, self.t == 6, {}


def responses(model):
    """Actions, values and states along a fixed walk."""
    state, figures = None, []
    for cell in (0, 2, 1, 3):
        action, state = model.predict(np.float32([cell]), state, deterministic=True)
        figures += [action, *model.value(state), *state[0][0]]
    return np.array(figures, float)


def write_fixtures(folder):
    """The classes are pickled by value, as those of a script are, so the file names the modules of their bases."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    tiny = {"batch_size": 3, "batch_length": 4, "horizon": 3, "learning_starts": 8, "train_ratio": 3, "seed": 0}
    tiny |= {"precision": "float32", "model_kwargs": {"deter": 8, "hidden": 4, "variables": 2, "bins": 5}}
    policy = {"units": 4, "optimizer_kwargs": {"precondition_every": 0}}
    own = {key: cls for key, cls in CLASSES.items() if key != "policy_class"}
    models = {
        "own": Dreamer(CountingPolicy, Ring(), policy_kwargs=policy | {"action_masks": False}, **own, **tiny),
        "masked": Dreamer("MlpPolicy", Ring(), policy_kwargs=policy, **tiny),
    }
    for name, model in models.items():
        model.learn(40).save(folder / f"{name}.zip")
        model.save_replay_buffer(folder / f"{name}_replay.pkl")
        np.save(folder / f"{name}.npy", responses(model))
