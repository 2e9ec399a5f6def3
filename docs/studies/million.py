"""The first hours of `Dreamer("CnnPolicy", env, exploration="disag").learn(1e6)`: time, memory and return."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from docs.studies.records import record
from docs.studies.runs import SEEDS, last_policy, returns_of
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks.clock import resident_mb
from sb3_dreamer.experiments.playing import filmable

TASK, STEPS, EVERY = "dm_control/walker-walk-v0", 1_000_000, 10_000
# These models are evaluated after the run, so that its time is that of `learn` alone.
KEPT = range(20_000, 100_001, 20_000)


class Meter(BaseCallback):
    """Records the run's cost so far every `EVERY` steps, and ends the run after `hours`."""

    def __init__(self, hours: float, folder: Path) -> None:
        super().__init__()
        self.hours, self.folder, self.start, self.rows = hours, folder, time.monotonic(), []

    def _on_step(self) -> bool:
        if self.num_timesteps % EVERY:
            return True
        if self.num_timesteps in KEPT:
            self.model.save(self.folder / f"{self.num_timesteps}.zip")
        seconds = round(time.monotonic() - self.start)
        self.rows.append(
            {
                "steps": self.num_timesteps,
                "updates": self.model._n_updates,
                "seconds": seconds,
                "cpu_seconds": round(time.process_time()),
                "memory_mb": round(resident_mb()),
            }
        )
        record("million", TASK, {key: [row[key] for row in self.rows] for key in self.rows[0]})
        return seconds < 3600 * self.hours or self.num_timesteps < KEPT[-1]


def publish(folder: Path) -> None:
    env, models = filmable(TASK, {"pixels": True}), [Dreamer.load(folder / f"{steps}.zip") for steps in KEPT]
    returns = [round(float(np.mean(returns_of(model, env, SEEDS[:5]))), 1) for model in models]
    figures = {"env": TASK, **last_policy("disag-walker", models[-1], env), "steps": list(KEPT), "returns": returns}
    record("runs", "disag-walker 1", figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=2)
    with tempfile.TemporaryDirectory() as name:
        meter = Meter(parser.parse_args().hours, Path(name))
        Dreamer("CnnPolicy", make_env(TASK, pixels=True), exploration="disag", seed=1).learn(STEPS, meter)
        publish(Path(name))
