"""Returns on the suites wide and exploration as scores, from 0 for random actions to 1 for the reference."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_dreamer.benchmarks import learning
from sb3_dreamer.benchmarks.evaluation import make_task, rule_returns
from sb3_dreamer.benchmarks.suites import SUITES, Trial
from sb3_dreamer.config.validation import suggestion


def score(task: str, seed: int, algorithm: str = "Dreamer", **arguments: Any) -> float:
    """Trains "Dreamer" with these arguments, or "SAC", "DQN" or "PPO" at its defaults, and scores the last policy."""
    return scored_curve(wide_trial(task), seed, arguments, algorithm)[-1]["score"]


def wide_trial(task: str) -> Trial:
    trials = {trial.task: trial for trial in SUITES["wide"] + SUITES["exploration"]}
    if task not in trials:
        raise ValueError(f"The suites wide and exploration have no task {task}. {suggestion(task, trials)}")
    return trials[task]


def scored_curve(
    trial: Trial, seed: int, arguments: dict[str, Any], algorithm: str = "Dreamer", evaluations: int = 1
) -> list[dict[str, float]]:
    """As `learning.curve`, and each point also has the score and the two returns that define it."""
    random, reference = anchors(trial, seed)
    every = max(1, trial.steps // evaluations)
    points = learning.curve(arguments, algorithm, trial.task, seed, trial.steps, every, trial.episodes, trial.pixels)
    scale = {"random": random, "reference": reference}
    return [point | scale | {"score": (point["return"] - random) / (reference - random)} for point in points]


def anchors(trial: Trial, seed: int) -> tuple[float, float]:
    """The mean returns of random actions and of the reference, in the evaluation of this seed's instance."""
    env = make_task(trial.task, seed, trial.pixels)
    random = float(rule_returns(lambda task: task.action_space.sample(), env, trial.episodes).mean())
    if trial.reference is not None:
        return random, trial.reference
    return random, float(rule_returns(lambda task: task.reference_action(), env, trial.episodes).mean())


def by_kind(scores: Mapping[Trial, Sequence[float]]) -> dict[str, float]:
    """The mean over each kind's tasks of the median over seeds, clipped so that no task outweighs the others."""
    kinds: dict[str, list[float]] = {}
    for trial, seeds in scores.items():
        kinds.setdefault(trial.kind, []).append(float(np.clip(statistics.median(seeds), 0, 1)))
    return {kind: statistics.mean(tasks) for kind, tasks in kinds.items()}
