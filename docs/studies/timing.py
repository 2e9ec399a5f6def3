"""The time and peak memory of `learn` on dm-control, as one line of JSON."""

import argparse
import json
import time

import psutil
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env

EVERY = 250


class Meter(BaseCallback):
    """Notes the time every `EVERY` steps, and the proportional memory of this process and its children."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []
        self.peak_mb = 0

    def _on_step(self) -> bool:
        if self.num_timesteps % EVERY == 0:
            self.times.append(time.perf_counter())
            processes = [own := psutil.Process(), *own.children()]
            self.peak_mb = max(self.peak_mb, sum(each.memory_full_info().pss for each in processes) // 10**6)
        return True


def measure(task: str, steps: int, pixels: bool, exploration: str, seed: int, episodes: int) -> dict[str, float]:
    env, meter = make_env(f"dm_control/{task}-v0", pixels=pixels), Meter()
    start = time.perf_counter()
    model = Dreamer("MlpPolicy", env, exploration=exploration, seed=seed).learn(steps, meter)
    seconds, late = time.perf_counter() - start, meter.times[len(meter.times) // 2 :]
    step_ms = 1000 * (late[-1] - late[0]) / (EVERY * (len(late) - 1))
    figures = {"seconds": round(seconds, 1), "second_half_step_ms": round(step_ms, 2), "peak_mb": meter.peak_mb}
    if episodes:
        figures["return"] = round(evaluate_policy(model, model.get_env(), episodes)[0], 1)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="walker-walk")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--pixels", action="store_true")
    parser.add_argument("--exploration", default="greedy")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--episodes", type=int, default=0)
    arguments = vars(parser.parse_args())
    print(json.dumps(arguments | {"cores": len(psutil.Process().cpu_affinity())} | measure(**arguments)))
