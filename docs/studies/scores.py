"""Scores of the defaults on the wide suite, and of `disag` with `task_weight="auto"` on the exploration suite."""

import argparse

from docs.studies.records import record
from sb3_dreamer.benchmarks.scores import score
from sb3_dreamer.benchmarks.suites import trials_of

ARGUMENTS = {"wide": {}, "exploration": {"exploration": "disag", "exploration_kwargs": {"task_weight": "auto"}}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=ARGUMENTS)
    parser.add_argument("seeds", nargs="+", type=int)
    parser.add_argument("--tasks", nargs="+", help="ids or kinds (default: all)")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for trial in trials_of(arguments.suite, arguments.tasks):
            figure = score(trial.task, seed, **ARGUMENTS[arguments.suite])
            record(arguments.suite, f"{trial.task} {seed}", {"score": round(figure, 2)})
