"""The episodes on which every policy of a benchmark is judged."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.type_aliases import PolicyPredictor

from sb3_dreamer.benchmarks import exploration, tasks, wide  # noqa: F401  (registers them)
from sb3_dreamer.envs import make_env
from sb3_dreamer.envs.wrappers import evaluation_limit

# Every evaluation meets the same episodes, which no training seed below this one does.
_FIRST_SEED = 10_000


def make_task(task: str, seed: int, pixels: bool = False) -> gym.Env:
    """The environment, and of one that draws its parameters, the instance that belongs to this seed."""
    drawn = task in gym.registry and "instance" in gym.spec(task).kwargs
    options: dict[str, Any] = {"instance": seed} if drawn else {}
    return make_env(task, pixels, **options)


def model_returns(model: PolicyPredictor, envs: Sequence[gym.Env]) -> np.ndarray:
    """One deterministic episode in each environment, with one `predict` for all of them at each step."""
    seen = [env.reset(seed=_FIRST_SEED + i)[0] for i, env in enumerate(envs)]
    returns, running, state = np.zeros(len(envs)), np.ones(len(envs), bool), None
    space, limit, t = envs[0].observation_space, evaluation_limit(envs[0]), 0
    while running.any() and t != limit:
        empty: Any = create_empty_array(space, len(envs))
        batch: Any = concatenate(space, seen, empty)
        actions, state = model.predict(batch, state, np.full(len(envs), t == 0), deterministic=True)
        for i in np.flatnonzero(running).tolist():
            seen[i], reward, running[i] = _step(envs[i], actions[i])
            returns[i] += reward
        t += 1
    return returns


def rule_returns(rule: Callable[[Any], Any], env: gym.Env, episodes: int) -> np.ndarray:
    """The same episodes, one after another, for a function from the unwrapped environment to an action."""
    returns = np.zeros(episodes)
    for i in range(episodes):
        env.reset(seed=_FIRST_SEED + i)
        env.unwrapped.action_space.seed(i)
        running = True
        while running:
            _, reward, running = _step(env, rule(env.unwrapped))
            returns[i] += reward
    return returns


def _step(env: gym.Env, action: Any) -> tuple[Any, float, bool]:
    observation, reward, terminated, truncated, info = env.step(action)
    return observation, float(info.get("expected_reward", reward)), not (terminated or truncated)
