"""Everything that a user does with a model, on a GPU and on a fake accelerator.

The fake one needs a process of its own: this file, run.
"""

import io
import itertools
import json
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.callbacks.report import ReportCallback
from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.learner.cuda_graphs import upload
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.learner import accelerator
from tests.learner.accelerator import DEVICE
from tests.support import Samples, changed, tiny, training_state
from tests.world.test_tabular import tabular

SEEN = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (16, 16, 3), np.uint8),
        "symbol": spaces.Discrete(3),
        "vector": spaces.Box(-1, 1, (2,)),
    }
)
GPU = torch.device("cuda", 0)
BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
SMALL = {"policy_kwargs": {"image_depth": 2}, "schedule_kwargs": {"initial_updates": 0, "burst": 1}}
SMALLER = {"v3": {"model_kwargs": {"blocks": 2, "classes": 4}}}
# Explorers and representations do not depend on each other, so one model tries one of each.
PAIRS = zip(EXPLORATIONS, itertools.cycle(REPRESENTATIONS), itertools.cycle([spaces.Tuple([BOX, CHOICE]), BOX, CHOICE]))
MODELS = {f"{e} and {r}": (actions, {"exploration": e, "representation": r}) for e, r, actions in PAIRS} | {
    name: (CHOICE if name in ("v2", "minatar") else BOX, {"preset": name} | SMALLER.get(name, {})) for name in PRESETS
}


def on_cpu(state):
    return {key: x.cpu() for key, x in state.items()}


def waits_in_an_update(model):
    """The operations for which the host waits for the device."""
    if model.device.type != "cuda":
        accelerator.waits.clear()
        model.train(1)
        return list(accelerator.waits)
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            model.train(1)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [f"{each.filename}:{each.lineno}" for each in caught if "called a synchronizing" in str(each.message)]


def whole_life(actions, arguments, device=DEVICE):
    model, twin = (tiny(Samples(SEEN, actions), device=d, **SMALL | arguments) for d in (device, "cpu"))
    start = twin.policy.parameters_to_vector()
    for each in (model, twin):
        each.set_random_seed(0)
        each.learn(9)
        assert len(waits := waits_in_an_update(each)) == (each is model), waits
        each.adapt(lambda imagined: imagined.feature[1:, :, 0], 1)
    assert {x.device for x in training_state(model).values()} == {device}
    assert model.logger.name_to_value == pytest.approx(twin.logger.name_to_value, rel=1e-3, abs=1e-5)
    # Until the gradients have spanned all directions, rounding decides the rest of SOAP's bases.
    if not model.settings.policy_kwargs.optimizer_kwargs.precondition_every:
        found, expected = (each.policy.parameters_to_vector() - start for each in (model, twin))
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)

    model.save(file := io.BytesIO())
    loaded, observation = Dreamer.load(file, device=device), SEEN.sample()
    assert not changed(on_cpu(training_state(model)), on_cpu(training_state(loaded)))
    found, expected = (
        each.predict(observation, deterministic=True)[1] for each in (loaded, Dreamer.load(file, device="cpu"))
    )
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-5)
    loaded.predict(observation, found, explore=model.policy.agent.exploration.explores)
    # An exported policy holds no explorer and no representation.
    if "preset" in arguments:
        with tempfile.TemporaryDirectory() as folder:
            loaded.export(path := Path(folder, "policy.pt2"))
            assert path.stat().st_size


class Masked(Samples):
    def action_masks(self):
        return np.array([True, False, True])


def other_uses(device=DEVICE):
    policy = {"action_masks": True, "task_size": 1}
    noise = {"kind": "epsilon", "amount": 0.5}
    model = tiny(Masked(SEEN, CHOICE), device=device, exploration="disag", policy_kwargs=policy, action_noise=noise)
    model.learn(12, ReportCallback(every=12, length=4, watched=2))
    model.freeze("posterior")
    model.learn_offline(1)
    model.adapt(lambda imagined: imagined.observation["vector"][..., 0], 1, tasks=[[0.0], [1.0]])
    observations = [SEEN.sample() for _ in range(3)]
    action, state = model.predict(observations[0], action_masks=[False, True, False], task=[1.0])
    assert action == 1
    assert model.value(state).shape == (1,)
    assert np.isfinite(model.intrinsic_reward(observations, [0, 2])).all()
    model.imagine(observations, [0, 2, 0, 2], deterministic=False)
    dream = model.dream_env(2)
    dream.reset()
    assert dream.step(np.array([0, 2]))[1].shape == (2,)


def one_symbol(device=DEVICE):
    model = tabular(device=device, compile=False).learn(20, ReportCallback(every=20, length=4, watched=2))
    assert len(waits := waits_in_an_update(model)) == 1, waits
    assert model.imagine([3], [0, 1], samples=2).observation.shape == (2, 2)


def strictness():
    x = torch.ones(2, device=DEVICE)
    assert (x[torch.tensor([0])] * torch.tensor(3.0)).tolist() == [3.0]
    for misuse in (lambda: x + torch.ones(2), lambda: torch.ones(2)[x.long()], x.numpy):
        with pytest.raises((RuntimeError, TypeError)):
            misuse()


def group_without_a_cpu_backend():
    def all_gather(parts, own):
        assert own.device == DEVICE
        parts[:] = own, own - 1

    distributed = mock.Mock(get_world_size=lambda: 2, get_backend_config=lambda: "fake:own")
    with mock.patch.object(ranks, "dist", distributed), mock.patch.object(distributed, "all_gather", all_gather):
        assert ranks.all_reduce_min(5) == 4


CASES = {name: (whole_life, *model) for name, model in MODELS.items()} | {
    check.__name__: (check,) for check in (strictness, other_uses, one_symbol, group_without_a_cpu_backend)
}


@pytest.mark.medium
def test_everything_works_on_an_accelerator():
    command = [sys.executable, "-m", "tests.learner.test_accelerator"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == dict.fromkeys(CASES, "passed"), done.stderr


@pytest.mark.cuda
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_trains_as_a_cpu_does_given_the_same_draws(name, monkeypatch):
    def on_any_device(draw):
        return lambda self, *shape: upload(draw(shape, generator=self.generator), self.device)

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    init = Runtime.__init__

    def with_a_generator_of_the_cpu(self, device):
        init(self, device)
        self.generator = torch.Generator()

    monkeypatch.setattr(Runtime, "__init__", with_a_generator_of_the_cpu)
    monkeypatch.setattr(Runtime, "uniform", on_any_device(torch.rand))
    monkeypatch.setattr(Runtime, "normal", on_any_device(torch.randn))
    actions, arguments = MODELS[name]
    whole_life(actions, arguments | {"compile": False}, GPU)


@pytest.mark.cuda
@pytest.mark.parametrize("check", [other_uses, one_symbol])
@pytest.mark.filterwarnings("error:Dreamer runs without")
def test_everything_else_works_on_a_gpu(check):
    check(GPU)


if __name__ == "__main__":
    accelerator.install()
    outcomes = {}
    for name in sys.argv[1:] or CASES:
        check, *arguments = CASES[name]
        try:
            check(*arguments)
            outcomes[name] = "passed"
        except Exception as error:
            print(f"--- {name}\n{traceback.format_exc()}", file=sys.stderr)
            outcomes[name] = repr(error)
    print(json.dumps(outcomes))
