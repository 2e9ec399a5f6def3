"""The cells that an explorer visits in a maze with no reward, and its share of steps at a noisy TV."""

import argparse

from docs.studies.records import record
from sb3_dreamer import Dreamer
from tests.exploration import grids

STEPS = 6000


def maze(name: str, seed: int) -> dict:
    env = grids.Grid(grids.MAZE, 100)
    Dreamer("MlpPolicy", env, seed=seed, exploration=name).learn(STEPS)
    at_tv = sum(env.visits[cell] for cell in env.of_kind("n")) / STEPS
    return {"cells": sum(map(bool, env.visits.values())), "at_tv": round(at_tv, 3), "visits": list(env.visits.values())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("explorers", nargs="+", help="values of `exploration`")
    parser.add_argument("--seeds", nargs="+", type=int, default=[2, 3, 4])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.explorers:
            record("maze", f"{name} {seed}", maze(name, seed))
