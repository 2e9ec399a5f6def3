"""Learning curves of Dreamer and of SB3's own algorithms, each at its defaults."""

import statistics
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, TransformObservation
from rich.table import Table
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.preprocessing import is_image_space

from sb3_dreamer.benchmarks.clock import now
from sb3_dreamer.benchmarks.evaluation import make_task, model_returns
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env


def baseline_for(task: str) -> str:
    env = make_env(task)
    env.close()
    return "SAC" if isinstance(env.action_space, spaces.Box) else "PPO"


def curve(
    options: dict[str, Any], algorithm: str, task: str, seed: int, steps: int, every: int, episodes: int, pixels: bool
) -> list[dict[str, float]]:
    """Evaluations at every `every` steps. Seconds count from the model's construction, and leave out evaluating."""

    def make() -> gym.Env:
        env = make_task(task, seed, pixels)
        return env if algorithm == "Dreamer" or pixels else _as_vector(env)

    env = make()
    evaluations = _Evaluations([make() for _ in range(episodes)], every, steps)
    evaluations.start = now()
    model: BaseAlgorithm
    if algorithm == "Dreamer":
        model = Dreamer("MlpPolicy", env, seed=seed, **options)
    else:
        policy = "CnnPolicy" if pixels else "MlpPolicy"
        kind: Callable[..., BaseAlgorithm] = {"SAC": SAC, "DQN": DQN, "PPO": PPO}[algorithm]
        # A replay larger than the run changes nothing, and of frames it might not fit.
        sized = {} if algorithm == "PPO" else {"buffer_size": steps}
        model = kind(policy, env, seed=seed, device=options.get("device", "auto"), **sized)
    model.learn(steps, evaluations)
    return evaluations.points


def table(task: str, names: list[str], runs: list[dict[str, Any]]) -> Table:
    shown = Table("steps", *(x for name in names for x in (name, "seconds")), title=task, caption="medians of seeds")
    by_name = [[run["points"] for run in runs if (run["task"], run["algorithm"]) == (task, name)] for name in names]
    for i, point in enumerate(by_name[0][0]):
        cells = (statistics.median(c[i][key] for c in curves) for curves in by_name for key in ("return", "seconds"))
        shown.add_row(f"{point['steps']:,}", *(f"{x:.4g}" for x in cells))
    return shown


def _as_vector(env: gym.Env) -> gym.Env:
    """SB3 would take a small grid of bytes for a photograph, and divide it by 255. It has no use for text."""
    space = env.observation_space
    if isinstance(space, spaces.Dict) and "mission" in space.spaces:
        kept = {key: leaf for key, leaf in space.items() if key != "mission"}
        env = TransformObservation(env, lambda seen: {key: seen[key] for key in kept}, spaces.Dict(kept))
    return FlattenObservation(env) if is_image_space(space) or not isinstance(space, spaces.Box) else env


class _Evaluations(BaseCallback):
    def __init__(self, envs: list[gym.Env], every: int, steps: int) -> None:
        super().__init__()
        self.envs, self.every, self.steps, self.start = envs, every, steps, 0.0
        self.points: list[dict[str, float]] = []

    def _on_step(self) -> bool:
        if self.num_timesteps % self.every == 0 or self.num_timesteps == self.steps:
            seconds = now() - self.start
            mean = float(model_returns(self.model, self.envs).mean())
            self.points.append({"steps": self.num_timesteps, "seconds": round(seconds, 1), "return": mean})
            self.start = now() - seconds
        return self.num_timesteps < self.steps
