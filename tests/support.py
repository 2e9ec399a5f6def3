"""Small models, batches and environments that many tests share."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.arguments import resolve
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec

CPU = torch.device("cpu")
TINY = {
    "batch_size": 3,
    "batch_length": 4,
    "horizon": 3,
    "learning_starts": 8,
    "train_ratio": 3,
    "precision": "float32",
    "policy_kwargs": {"units": 8},
    "model_kwargs": {"deter": 16, "hidden": 8, "variables": 3},
    "schedule_kwargs": {"long_length": 6},
}

# An explorer, beside which the task's actor trains in every update too.
DISAG_IN_STEP = {"exploration": "disag", "schedule_kwargs": {"task_every": 1}}


def tiny_arguments(**changes):
    return TINY | {key: TINY[key] | x if isinstance(TINY.get(key), dict) else x for key, x in changes.items()}


def tiny(env="Pendulum-v1", policy="MlpPolicy", **changes):
    """The default agent, only smaller. It updates in milliseconds, once every four steps."""
    return Dreamer(policy, env, **tiny_arguments(**{"seed": 0, "device": "cpu"} | changes))


def tiny_agent(action=None, **changes):
    """An agent for three numbers, with 28 features and no layer left at zero. It is `v3` without the warm-up."""
    model = {"blocks": 2, "classes": 4, "bins": 63, "bin_limit": 15} | changes.get("model_kwargs", {})
    policy = {"optimizer_kwargs": {"warmup": 0}} | changes.get("policy_kwargs", {})
    changes = {"preset": "v3", "gamma": 0.99} | changes | {"model_kwargs": model, "policy_kwargs": policy}
    agent = Agent({"x": ObservationSpec("vector", (3,))}, action or ActionSpec(2), resolve(tiny_arguments(**changes)))
    with torch.no_grad():
        for name, parameter in agent.named_parameters():
            parameter += 0.1 * torch.randn_like(parameter)
            if name.endswith("output.bias") and len(parameter) == agent.settings.model_kwargs.bins:
                parameter -= torch.linspace(-30, 30, len(parameter)).abs()
    return agent


def random_batch(agent, length=6, size=3):
    is_last = torch.zeros(length, size, dtype=torch.bool)
    is_last[1, 0] = is_last[3, 1] = True
    is_terminal = is_last.clone()
    is_terminal[3, 1] = False
    action, start = torch.randn(length, size, agent.sizes.action.size), torch.randn(size, agent.sizes.feature)
    observation = {"x": torch.randn(length, size, 3)}
    return Batch(observation, action, torch.randn(length, size), is_last.roll(1, 0), is_last, is_terminal, start)


def runtime(seed=0):
    seeded = Runtime(CPU)
    seeded.generator.manual_seed(seed)
    return seeded


def update(learner, batch, explore):
    return learner.apply(learner.gradients(batch, UpdateSpec(explore)))


def with_statistics(function, *arguments):
    """Calls a function whose last argument is a runtime, and then moves the running statistics that it has deferred."""
    with (draws := runtime()).deferring() as deferred:
        result = function(*arguments, draws)
    with torch.no_grad():
        for move, args in deferred:
            move(*args)
    return result


def training_state(model):
    """Copies of all weights, running averages and optimiser moments."""
    return {(part, key): x.clone() for part, state in model.get_parameters().items() for key, x in state.items()}


def changed(before, after):
    """The keys whose values differ, or that only one of the two has."""
    both = before.keys() & after.keys()
    return {key for key in both if not torch.equal(before[key], after[key])} | (before.keys() ^ after.keys())


def stored(model, column):
    buffer = model.replay_buffer
    return buffer.read(column, np.array(buffer.rows, int))


class Samples(gym.Env):
    """Observes random members of a space, and fails on an action outside its own."""

    def __init__(self, observation_space=None, action_space=None, length=5):
        self.observation_space = spaces.Box(-1, 1, (2,)) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.actions = length, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t == self.length, False, {}


class Counter(gym.Env):
    """Observes (name, episode, step), and pays the step's number. Even episodes terminate and odd ones time out."""

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, name=0):
        self.length, self.name, self.episode, self.actions = length, name, -1, []

    def observe(self):
        return np.array([self.name, self.episode, self.t], np.float32)

    def reset(self, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.actions.append(action)
        done = self.t == self.length
        return self.observe(), float(self.t), done and self.episode % 2 == 0, done and self.episode % 2 == 1, {}


class Target(gym.Env):
    """Pays 1 for naming the symbol that it shows, for five steps. Random actions score 5/3."""

    observation_space = action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.shown = 0, self.np_random.integers(3)
        return self.shown, {}

    def step(self, action):
        reward, self.t, self.shown = float(action == self.shown), self.t + 1, self.np_random.integers(3)
        return self.shown, reward, False, self.t == 5, {}


gym.register("Target-v0", Target)
