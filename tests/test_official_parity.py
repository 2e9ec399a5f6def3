"""`preset="v3"` against numbers recorded from danijar/dreamerv3 at e3f0224, in float32.

The file holds three updates of a tiny agent on one batch, with every random draw. Its weights are in this package's
layout, and were perturbed so that no layer is zero. The batch has an image, a symbol and a vector, continuous and
discrete actions, a termination and two truncations.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from sb3_dreamer.agent import Agent
from sb3_dreamer.arguments import resolve
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec
from tests.support import update

RECORDING = Path(__file__).parent / "data" / "official_v3.npz"
TINY = {
    "preset": "v3",
    "horizon": 4,
    "learning_rate": 1e-2,
    "precision": "float32",
    "policy_kwargs": {"units": 8, "image_depth": 2, "optimizer_kwargs": {"warmup": 2}},
    "model_kwargs": {"deter": 32, "hidden": 8, "variables": 5, "classes": 3},
}


def replay_recording(path, arguments, updates):
    """The recording by group, the agent after its updates, and each update's metrics."""
    recorded = {}
    with np.load(path) as file:
        for name, array in file.items():
            group, key = name.split("/")
            recorded.setdefault(group, {})[key] = torch.from_numpy(array)
    rows = dict(recorded["batch"])
    specs = {
        "image": ObservationSpec("image", tuple(rows["image"].shape[2:]), bounds=(0, 255)),
        "symbol": ObservationSpec("symbols", (), classes=4),
        "vector": ObservationSpec("vector", (5,)),
    }
    agent = Agent(specs, ActionSpec(2, ((3, 1),)), resolve(arguments))
    agent.load_state_dict(agent.state_dict() | recorded["before"])
    learner = Learner(agent, torch.device("cpu"))
    batch = Batch({key: rows.pop(key) for key in specs}, **rows)
    draws = iter([draw for i in range(updates) for draw in recorded[f"draws{i}"].values()])
    learner.runtime.uniform = learner.runtime.normal = lambda *shape: next(draws).view(shape)
    return recorded, agent, [update(learner, batch, explore=False)[0] for _ in range(updates)]


@pytest.fixture(scope="module")
def outcome():
    return replay_recording(RECORDING, TINY, updates=3)


@pytest.mark.parametrize("step", range(3))
def test_every_loss_term_agrees(outcome, step):
    recorded, _, metrics = outcome
    ours = {key.removesuffix("_loss"): float(x) for key, x in metrics[step].items() if key.endswith("_loss")}
    assert ours == pytest.approx({key: float(x) for key, x in recorded[f"losses{step}"].items()}, rel=1e-4)


@pytest.mark.parametrize("step", range(3))
def test_the_gradient_norm_agrees(outcome, step):
    recorded, _, metrics = outcome
    norm = torch.tensor([x for key, x in metrics[step].items() if key.endswith("_grad_norm")]).norm()
    assert float(norm) == pytest.approx(float(recorded["grad_norm"][str(step)]), rel=1e-3)


def test_every_tensor_moves_as_the_official_one(outcome):
    recorded, agent, _ = outcome
    for name, ours in agent.state_dict().items():
        if "temperature" in name:  # It stands still under a fixed entropy_scale.
            continue
        moved = recorded["after"][name] - recorded["before"][name]
        assert moved.norm() > 0, name
        assert (ours - recorded["after"][name]).norm() < 0.02 * moved.norm(), name
