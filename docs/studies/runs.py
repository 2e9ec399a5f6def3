"""Publishes a run of `sb3-dreamer train`: its last policy's return, that of random actions, and a film."""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

from docs.studies.records import DOCS, record
from sb3_dreamer import Dreamer
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import RunFolder, read_lines
from sb3_dreamer.experiments.playing import filmable, play

SEEDS = range(10_000, 10_010)
FRAMES, SIDE, COLOURS = 75, 128, 48


def random_return(env: gym.Env, seed: int) -> float:
    env.reset(seed=seed)
    env.action_space.seed(seed)
    total, done = 0.0, False
    while not done:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, done = total + float(reward), terminated or truncated
    return total


def shorten(path: Path) -> None:
    """Keeps every second frame of a film's beginning, small enough for the repository."""
    frames = []
    with Image.open(path) as film:
        for number in range(0, min(film.n_frames, 2 * FRAMES), 2):
            film.seek(number)
            frames.append(film.convert("RGB"))
            frames[-1].thumbnail((SIDE, SIDE))
        duration = 2 * film.info["duration"]
    first, *rest = (frame.quantize(COLOURS, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=duration, loop=0, optimize=True)


def returns_of(model: Dreamer, env: gym.Env, seeds: range, deterministic: bool = True) -> list[float]:
    return [round(float(play(model, env, seed, deterministic).reward.sum()), 1) for seed in seeds]


def last_policy(name: str, model: Dreamer, env: gym.Env, deterministic: bool = True) -> dict:
    """Its returns beside those of random actions. The first episode is filmed."""
    env.get_wrapper_attr("film_next_episode")(film := DOCS / "pictures" / f"{name}.gif")
    returns = returns_of(model, env, SEEDS, deterministic)
    shorten(film)
    return {
        "final": round(float(np.mean(returns)), 1),
        "episodes": returns,
        "random": round(float(np.mean([random_return(env, seed) for seed in SEEDS])), 1),
    }


def publish(name: str, folder: RunFolder) -> None:
    run, evaluations = folder.read(), read_lines(folder.evaluations)
    config = Config(run["env"], run["given"], {})
    env = filmable(run["env"], config.env_options(evaluation=True))
    figures = {
        "env": run["env"],
        "config": run["given"],
        **last_policy(name, Dreamer.load(folder.model), env, config["deterministic_eval"]),
        "minutes": round(evaluations[-1]["seconds"] / 60),
        "steps": [row["steps"] for row in evaluations],
        "returns": [round(row["mean_return"], 1) for row in evaluations],
    }
    record("runs", f"{name} {run['seed']}", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the film, and of the entry in runs.json")
    parser.add_argument("folder", type=Path, help="the run's")
    arguments = parser.parse_args()
    publish(arguments.name, RunFolder(arguments.folder))
