"""An update depends on the learner and the batch, and on nothing else in the process."""

import contextlib
import copy
import pickle

import pytest
import torch

from sb3_dreamer.learner import compilation
from sb3_dreamer.learner.compilation import Level
from sb3_dreamer.learner.learner import Learner
from tests.support import CPU, changed, random_batch, tiny, tiny_agent, update

SOAP = {"optimizer_kwargs": {"warmup": 0, "precondition_every": 2}}


def state(learner):
    return {key: x.clone() for key, x in (learner.agent.state_dict() | learner.state_dict()).items()}


def train(learner, batch, updates=3):
    for n in range(1, updates + 1):
        update(learner, batch, explore=True)
        learner.after_update(n, learner.update_spec(True))
    return state(learner)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_trains_exactly_as_the_original_and_apart_from_it(monkeypatch, duplicate):
    monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda function, **options: lambda *args: function(*args))
    agent = tiny_agent(policy_kwargs=SOAP, exploration="disag")
    learner, batch = Learner(agent, CPU), random_batch(agent)
    learner.runtime.raise_level(Level.EVERYTHING, required=True)
    before, twin = train(learner, batch, 1), duplicate(learner)
    found = train(twin, batch)
    assert changed(before, found)
    assert not changed(before, state(learner))
    assert not changed(train(learner, batch), found)


@contextlib.contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [default_float64, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_torchs_modes_change_no_update(mode):
    model = tiny(train_ratio=0, policy_kwargs=SOAP).learn(12)
    learner, twin, windows = model.learner, copy.deepcopy(model.learner), model.replay_buffer.sample(3)
    with mode():
        found = train(twin, twin.batch(windows))
    assert not changed(train(learner, learner.batch(windows)), found)


def test_windows_without_stored_states_start_from_zero():
    model = tiny().learn(20)
    windows = model.replay_buffer.sample(2)
    stored, none = (model.learner.batch(each).start for each in (windows, windows._replace(start={})))
    assert stored.any()
    assert torch.equal(none, torch.zeros_like(stored))
