"""A layer that its user freezes or thaws stays so."""

import contextlib
import io
import signal

import pytest
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_dreamer import Dreamer
from tests.support import changed, tiny, training_state


class Stacked(BaseFeaturesExtractor):
    def __init__(self, space, pretrained):
        super().__init__(space, 4)
        self.trunk, self.top = torch.nn.Linear(3, 4).requires_grad_(not pretrained), torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.top(self.trunk(x))


def trunk(model):
    return next(part.trunk for part in model.policy.agent.world.modules() if isinstance(part, Stacked))


def after_a_setting(model):
    model.gamma = 0.9
    return model


def after_a_freeze_and_a_thaw(model):
    model.freeze("posterior")
    model.train(1)
    model.thaw()
    return model


def after_loading(model):
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return Dreamer.load(file)


def after_loading_while_frozen(model):
    model.freeze("world")
    (model := after_loading(model)).thaw()
    return model


@pytest.mark.parametrize("trains", [False, True], ids=["frozen", "thawed"])
@pytest.mark.parametrize(
    "then", [lambda model: model, after_a_setting, after_a_freeze_and_a_thaw, after_loading, after_loading_while_frozen]
)
def test_a_layer_trains_if_its_user_says_so(trains, then):
    extractor = {"features_extractor_class": Stacked, "features_extractor_kwargs": {"pretrained": trains}}
    model = tiny(policy_kwargs=extractor).learn(20)
    trunk(model).requires_grad_(trains)
    model = then(model)
    before = trunk(model).weight.clone()
    model.train(2)
    assert trunk(model).weight.requires_grad == trains
    assert torch.equal(trunk(model).weight, before) != trains


def test_a_layer_that_was_thawed_and_frozen_again_keeps_its_moments_in_a_file():
    extractor = {"features_extractor_class": Stacked, "features_extractor_kwargs": {"pretrained": True}}
    model = tiny(policy_kwargs=extractor).learn(20)
    for trains in (True, False):
        trunk(model).requires_grad_(trains)
        model.train(2)
    assert not changed(training_state(model), training_state(after_loading(model)))


@pytest.mark.parametrize("nth", [1, 5, 40])
def test_ctrl_c_while_imagination_freezes_or_thaws_a_network_leaves_every_flag_as_it_was(monkeypatch, nth):
    model, calls = tiny(compile=False).learn(20), []
    before = [p.requires_grad for p in model.policy.parameters()]

    def interrupted(parameter, mode=True):
        calls.append(mode)
        if len(calls) == nth:
            signal.raise_signal(signal.SIGINT)
        return torch.Tensor.requires_grad_(parameter, mode)

    monkeypatch.setattr(torch.nn.Parameter, "requires_grad_", interrupted, raising=False)
    with contextlib.suppress(KeyboardInterrupt):
        model.train(1)
        pytest.fail("The update was not interrupted.")
    assert [p.requires_grad for p in model.policy.parameters()] == before
