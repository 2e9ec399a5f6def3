"""Whether the mask of a `separation` run on dm-control with distractors finds the body."""

import argparse
from pathlib import Path

import numpy as np
import torch

from docs.studies.records import record
from docs.studies.runs import config_of
from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.queries import sequences

STEPS, SEED = 100, 10_000


@torch.no_grad()
def measure(name: str, folder: RunFolder) -> None:
    run, model = folder.read(), Dreamer.load(folder.model, device="cpu")
    env = make_env(run["env"], **config_of(run).env_options(evaluation=True))
    frames, actions, bodies, state = [env.reset(seed=SEED)[0]], [], [], None
    for step in range(STEPS):
        action, state = model.predict(frames[-1], state, step == 0, deterministic=True)
        frames.append(env.step(action)[0])
        actions.append(action)
        bodies.append((frames[-1] != env.get_wrapper_attr("picture")).any(-1))
    world = model.policy.agent.world
    batch = sequences.as_batch(model.policy, sequences.read(model.policy, frames, actions))
    observed, body = world.observe(batch, Runtime(model.device), training=False), np.array(bodies)
    mask = world.representation.views(observed)["observation"].masks[0][1:]
    mask = torch.nn.functional.interpolate(mask, body.shape[1:])[:, 0].numpy()
    figures = {"body's share": body.mean(), "on the body": mask[body].mean(), "elsewhere": mask[~body].mean()}
    record("masks", f"{name} {run['seed']}", {key: round(float(x), 3) for key, x in figures.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--folder", type=Path, required=True, help="the run's")
    arguments = parser.parse_args()
    measure(arguments.name, RunFolder(arguments.folder))
