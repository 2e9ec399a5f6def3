"""Explorers in grid worlds: empowerment against its exact value in a yard, and the cells visited in a maze."""

import argparse

import numpy as np

from docs.studies.records import DOCS, read, record
from examples.own_explorer import PredictionError
from sb3_dreamer import Dreamer
from sb3_dreamer.queries.pictures import heat_maps
from tests.exploration import grids

YARD_UPDATES, MAZE_STEPS = 1500, 6000
MAZE_VARIANTS = {
    "random": {"train_ratio": 0},
    "prediction_error": {"exploration": PredictionError},
    "distilled": {"exploration": "disag", "exploration_kwargs": {"target": "deter", "distill": True}},
}


def yard(name: str, seed: int) -> dict:
    model = grids.yard_model(seed, name, compile=False)
    model.train(0 if name == "random" else YARD_UPDATES)
    figures = {f"{place} share": share for place, share in grids.shares(model if name != "random" else None).items()}
    if name.startswith("empow"):
        estimate, exact = grids.estimated(model), grids.exact_for(model)
        figures |= grids.scores(estimate, exact) | {"estimate": estimate, "exact": exact}
    return {key: np.round(np.float64(value), 3).tolist() for key, value in figures.items()}


def maze(name: str, seed: int) -> dict:
    env, arguments = grids.Grid(grids.MAZE, 100), {"exploration": name} | MAZE_VARIANTS.get(name, {})
    Dreamer("MlpPolicy", env, seed=seed, **arguments).learn(MAZE_STEPS)
    at_tv = sum(env.visits[cell] for cell in env.of_kind("n")) / MAZE_STEPS
    return {"cells": sum(map(bool, env.visits.values())), "at_tv": round(at_tv, 3), "visits": list(env.visits.values())}


def draw() -> None:
    cells, maps = grids.yard().cells, {}
    for case, figures in read("yard").items():
        if case.endswith(" 1") and "exact" in figures:
            for kind in ("exact", "estimate"):
                maps[f"{case[:-2]}, {kind}"] = dict(zip(cells, figures[kind], strict=True))
    (DOCS / "pictures" / "yard.png").write_bytes(heat_maps(maps).data)
    cells, maps = grids.Grid(grids.MAZE, 1).cells, {}
    for case, figures in read("maze").items():
        if case.endswith(" 1"):
            maps[case[:-2]] = {cell: count for cell, count in zip(cells, figures["visits"], strict=True) if count}
    (DOCS / "pictures" / "maze.png").write_bytes(heat_maps(maps, logarithmic=maps, columns=3).data)


if __name__ == "__main__":
    studies = {"yard": yard, "maze": maze}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*studies, "draw"])
    parser.add_argument("explorers", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    arguments = parser.parse_args()
    if arguments.study == "draw":
        draw()
    for seed in arguments.seeds:
        for name in arguments.explorers:
            record(arguments.study, f"{name} {seed}", studies[arguments.study](name, seed))
