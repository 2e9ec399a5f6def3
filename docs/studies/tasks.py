"""Explorers on sparse tasks, with `task_weight="auto"`: the task policy's return."""

import argparse

from docs.studies.records import record
from sb3_dreamer.benchmarks.learning import curve

EPISODES = 10
AUTO = {"exploration_kwargs": {"task_weight": "auto"}, "compile": False}
# Each task's id, steps, steps between evaluations, and settings.
TASKS: dict[str, tuple[str, int, int, dict]] = {
    "doorkey": ("MiniGrid-DoorKey-5x5-v0", 10_000, 1000, AUTO),
    "car": ("MountainCar-v0", 15_000, 3000, AUTO),
    "continuous-car": ("MountainCarContinuous-v0", 5000, 1000, AUTO),
    "sparse-cartpole": ("dm_control/cartpole-swingup_sparse-v0", 50_000, 10_000, AUTO),
    "sparse-pendulum": ("dm_control/pendulum-swingup-v0", 50_000, 10_000, AUTO),
    "large-doorkey": ("MiniGrid-DoorKey-8x8-v0", 50_000, 10_000, AUTO),
    "walker": ("dm_control/walker-walk-v0", 50_000, 10_000, AUTO),
}


def run(task: str, name: str, seed: int) -> dict:
    env, steps, every, settings = TASKS[task]
    if name in ("greedy", "random"):
        settings = {key: value for key, value in settings.items() if key != "exploration_kwargs"}
    points = curve(settings | {"exploration": name}, "Dreamer", env, seed, steps, every, EPISODES, pixels=False)
    returns = [round(point["return"], 2) for point in points]
    return {"final": returns[-1], "steps": [point["steps"] for point in points], "returns": returns}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("explorers", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.explorers:
            record("explorers", f"{arguments.task} {name} {seed}", run(arguments.task, name, seed))
