"""Scores of `greedy`, and of `disag` with `task_weight="auto"`, on tasks of the scored suites."""

import argparse

from docs.studies.records import record
from sb3_dreamer.benchmarks.scores import score

VARIANTS = {"greedy": {}, "auto": {"exploration": "disag", "exploration_kwargs": {"task_weight": "auto"}}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("variants", nargs="+", choices=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.variants:
            figure = round(score(arguments.task, seed, **VARIANTS[name]), 2)
            record("exploration", f"{arguments.task} {name} {seed}", {"score": figure})
