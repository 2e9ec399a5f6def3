"""The models of tests/data/defaults_1: each variant of the default agent in format 1, with small networks.

The last release of that format wrote them, by `write_fixtures`, which also compresses them. They are never rewritten.
Their pickles name this module, so it cannot move.
"""

import json
import shutil
import zipfile

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_dreamer import Dreamer, cli

STEPS = 240
BOX, CHOICE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


class Walk(gym.Env):
    """Moves round five cells for 20 steps, and pays for the last cell. It shows the cell in the given space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def observe(self):
        space = self.observation_space
        if isinstance(space, spaces.Discrete):
            return self.cell
        wave = np.sin(np.arange(np.prod(space.shape)) + self.cell).reshape(space.shape)
        return (127 * (wave + 1) if space.dtype == np.uint8 else 3 * wave + self.t / 7).astype(space.dtype)

    def reset(self, seed=None, options=None):
        self.cell = self.t = 0
        return self.observe(), {}

    def step(self, action):
        move = int(action) - 1 if isinstance(self.action_space, spaces.Discrete) else round(1.4 * float(action[0]))
        self.cell, self.t = (self.cell + move) % 5, self.t + 1
        return self.observe(), float(self.cell == 4), False, self.t == 20, {}


class Normed(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 6)
        self.layers = nn.Sequential(nn.Linear(observation_space.shape[0], 6), nn.BatchNorm1d(6), nn.Tanh())

    def forward(self, observations):
        return self.layers(observations)


def vector(size):
    return spaces.Box(-np.inf, np.inf, (size,))


ENVS = {
    "continuous": lambda: Walk(vector(2), BOX),
    "discrete": lambda: Walk(vector(2), CHOICE),
    "categorical": lambda: Walk(spaces.Box(0, 255, (16, 16, 1), np.uint8), CHOICE),
    "symbol": lambda: Walk(spaces.Discrete(5), CHOICE),
    "kl_budget": lambda: Walk(vector(33), BOX),
    "her": lambda: BitFlippingEnv(3, max_steps=8),
    "extractor": lambda: Walk(vector(2), BOX),
    "auto": lambda: Walk(vector(2), CHOICE),
}
_SMALL = {
    "learning_starts": 64,
    "precision": "float32",
    "compile": False,
    "policy_kwargs": {"units": 4},
    "model_kwargs": {"deter": 4, "hidden": 4, "variables": 2, "bins": 15},
}
_ARGUMENTS = {
    "categorical": {"policy_kwargs": {"units": 4, "image_depth": 1}},
    "symbol": {"model_kwargs": {"deter": 4, "hidden": 4, "bins": 15}},
    "her": {"replay_buffer_class": HerReplayBuffer},
    "extractor": {"policy_kwargs": {"units": 4, "features_extractor_class": Normed}},
    "auto": {"exploration": "disag", "exploration_kwargs": {"task_weight": "auto", "members": 2}},
}


def answers(model, observations, actions):
    """What the model makes of an episode's start. Nothing in it is drawn at random."""
    state, found = None, {"action": [], "value": []}
    for observation in observations:
        action, state = model.predict(observation, state, state is None, deterministic=True)
        found["action"].append(action)
        found["value"].append(model.value(state))
    future = model.imagine(observations[:3], actions)
    seen = future.observation if isinstance(future.observation, dict) else {"observation": future.observation}
    found |= {f"imagined_{key}": x for key, x in seen.items()}
    found |= {"reward": future.reward[0], "terminated": future.terminated[0]}
    if model.settings.exploration != "greedy":
        found["explorer"] = [model.predict(x, None, True, deterministic=True, explore=True)[0] for x in observations]
    return {key: np.array(x, float) for key, x in found.items()}


def episode_start(name):
    """Six observations, and the five actions between them."""
    if name == "her":
        bits = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1]], np.int8)
        goal = np.ones(3, np.int8)
        return [{"observation": x, "achieved_goal": x, "desired_goal": goal} for x in bits], [0, 1, 0, 2, 1]
    env, moves = ENVS[name](), [1, 1, -1, 0, 1]
    actions = [move + 1 if env.action_space == CHOICE else np.float32([move]) for move in moves]
    return [env.reset()[0], *(env.step(action)[0] for action in actions)], actions


def train(folder, steps, *changes):
    settings = [f"{key}={json.dumps(value)}" for key, value in _SMALL.items()]
    where = ["--env=Pendulum-v1", f"--run-dir={folder}", f"--steps={steps}", "--device=cpu"]
    output = ["--eval-episodes=1", "--videos=none", "--quiet"]
    cli.main(["train", *where, *output, "--set", *settings, "env_kwargs.time_limit=20", *changes])


def write_fixtures(folder):
    for name, make in ENVS.items():
        policy = "MultiInputPolicy" if name == "her" else "MlpPolicy"
        model = Dreamer(policy, make(), seed=0, device="cpu", **_SMALL | _ARGUMENTS.get(name, {})).learn(STEPS)
        model.save(folder / f"{name}.zip")
        model.save_replay_buffer(folder / f"{name}.pkl")
        np.savez(folder / f"{name}.npz", **answers(model, *episode_start(name)))
    train(folder / "run", STEPS)
    shutil.rmtree(folder / "run" / "tensorboard")
    for path in [*folder.rglob("*.zip"), *folder.glob("*.pkl")]:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
