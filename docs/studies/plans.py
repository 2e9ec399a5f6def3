"""The time of `imagine` for 1,000 plans of 25 steps, beside that of the bare rollout of the same plans."""

import time

import numpy as np
import torch

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.world.dreaming import roll_forward
from sb3_dreamer.world.rollout import open_loop

if __name__ == "__main__":
    model = Dreamer("MlpPolicy", "Pendulum-v1", seed=0)
    state = model.predict(make_env("Pendulum-v1").reset(seed=0)[0], deterministic=True)[1]
    plans = np.random.default_rng(0).uniform(-2, 2, (25, 1000, 1))
    start, driver = torch.from_numpy(state[0]).expand(1000, -1), open_loop(torch.from_numpy(plans / 2).float())
    calls = {
        "bare rollout": lambda: roll_forward(model.policy.agent.inference_networks.world, start, driver, 25, None),
        "imagine": lambda: model.imagine(state=state, actions=plans),
        "imagine, decode=False": lambda: model.imagine(state=state, actions=plans, decode=False),
    }
    times = {name: [] for name in calls}
    for _ in range(15):
        for name, call in calls.items():
            before = time.process_time()
            call()
            times[name].append(time.process_time() - before)
    print({name: f"{1000 * np.median(seconds):.0f} ms" for name, seconds in times.items()})
