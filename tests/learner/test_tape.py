"""Replayed passes, against the plain calls that they stand for."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.learner import graphs
from sb3_dreamer.learner.tape import Tape
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.extensions import Embedding, Surprise
from tests.learner.test_accelerator import BOX, CHOICE, SEEN, SMALL, SMALLER, Masked
from tests.spaces.test_extractor import Noisy
from tests.support import Samples, changed, tiny, training_state
from tests.training.test_reuse import Probe
from tests.world.test_tabular import tabular


def taped(function, *inputs, generator=None):
    return Tape(function, inputs, generator or torch.Generator(), torch.empty(0, dtype=torch.uint8))


def operators(tape):
    return [name.partition(".")[0] for name, *_ in tape.program["calls"]]


def test_recording_changes_nothing_and_each_replay_does_what_a_call_does():
    def advance(state, generator):
        step = torch.tensor([1.0, 2.0])
        step += torch.rand(2, generator=generator)
        return state.add_(step).sum()

    state, plain = torch.zeros(2), torch.zeros(2)
    generator, plain_generator = (torch.Generator().manual_seed(1) for _ in range(2))
    tape = taped(advance, state, generator, generator=generator)
    assert not state.any()
    for _ in range(3):
        tape.replay()
        assert tape.outputs == advance(plain, plain_generator)
        assert torch.equal(state, plain)


def test_repeats_views_and_unread_results_are_left_out():
    def function(x):
        x.cos()
        return x.T.sin() + x.T.sin()

    assert operators(taped(function, torch.randn(2, 3))) == ["sin", "add"]


def test_a_repeat_is_made_again_if_its_input_or_its_result_changes():
    def function(x):
        before, own = x.sin(), x.sin().add_(1)
        x.mul_(2)
        return before, own, x.sin()

    x = torch.randn(4)
    expected = function(x.clone())
    tape = taped(function, x)
    tape.replay()
    assert all(map(torch.equal, tape.outputs, expected))


def test_temporaries_that_are_never_in_use_together_share_memory():
    def function(x):
        for _ in range(50):
            x = x.sin()
        return x

    assert len(set(taped(function, torch.randn(100)).program["temporaries"].values())) == 2


@pytest.mark.parametrize("function", [lambda x: x * x.sum().item(), lambda x: x[x > 0], torch.nonzero])
def test_work_that_depends_on_values_is_refused(function):
    with pytest.raises(RuntimeError, match="depend on a tensor's values"):
        taped(function, torch.randn(4))


@pytest.fixture
def _taped_at_once(monkeypatch):
    monkeypatch.setattr(graphs, "CALLS_BEFORE_TAPING", 1)


def pictures(actions, **arguments):
    return lambda **more: tiny(Samples(copy.deepcopy(SEEN), actions), train_ratio=12, **arguments, **more)


PAIRS = zip(EXPLORATIONS, itertools.cycle(REPRESENTATIONS), itertools.cycle([BOX, CHOICE, spaces.Tuple([BOX, CHOICE])]))
MODELS = {
    "bfloat16": pictures(BOX, precision="bfloat16"),
    "masks": lambda **more: tiny(Masked(action_space=CHOICE), train_ratio=12, **more),
    "one symbol": tabular,
    "goals": lambda **more: tiny(BitFlippingEnv(3), replay_buffer_class=HerReplayBuffer, train_ratio=12, **more),
}
FURTHER = {f"{e} and {r}": pictures(actions, exploration=e, representation=r) for e, r, actions in PAIRS} | {
    name: pictures(CHOICE if name in ("v2", "minatar") else BOX, preset=name, **SMALL, **SMALLER.get(name, {}))
    for name in PRESETS
}


@pytest.mark.usefixtures("_taped_at_once")
@pytest.mark.parametrize("name", [*MODELS, *(pytest.param(name, marks=pytest.mark.medium) for name in FURTHER)])
def test_tapes_change_no_bit_of_a_run(name):
    def trained(compile):
        model = (MODELS | FURTHER)[name](compile=compile).learn(13)
        if name in MODELS:
            model.learn_offline(3)
        return model

    model, plain = trained("auto"), trained(False)
    assert sum(capture.calls for capture in model.learner.graphs.captures.values() if capture.graph) > 10
    assert not changed(training_state(model), training_state(plain))


class Counting(Noisy):
    """Has state in Python, dropout, batch norm and a sparse buffer."""

    def __init__(self, space):
        super().__init__(space)
        self.calls = 0
        self.register_buffer("mixing", torch.eye(5).to_sparse())

    def forward(self, observations):
        self.calls += self.training
        return (self.mixing @ super().forward(observations).T).T + self.calls % 3


def with_probe(**more):
    model = tiny(**more)
    model.attach("probe", Probe(model.sizes.feature), detach=False)
    return model


@pytest.mark.usefixtures("_taped_at_once")
@pytest.mark.parametrize(
    ("build", "taped"),
    [
        (partial(tiny, policy_kwargs={"features_extractor_class": Counting}), {"_imagination_gradients"}),
        (with_probe, {"_imagination_gradients"}),
        (partial(tiny, representation=Embedding), {"_imagination_gradients"}),
        (partial(tiny, representation=Embedding, exploration="disag"), set()),
        (partial(tiny, exploration=Surprise), set()),
    ],
    ids=["encoder", "attachment", "representation", "representation and explorer", "explorer"],
)
def test_beside_a_users_module_only_what_cannot_run_it_is_taped(build, taped):
    model, plain = (build(train_ratio=12, compile=each).learn(13) for each in ("auto", False))
    captures = model.learner.graphs.captures if model.learner.graphs else {}
    assert {function.__name__ for (_, (function, *_)), capture in captures.items() if capture.graph} == taped
    dense = ({key: x.to_dense() for key, x in training_state(each).items()} for each in (model, plain))
    assert not changed(*dense)


def new_discount(model):
    model.gamma = 0.5


def new_horizon(model):
    model.horizon = 2


def frozen_layer(model):
    model.policy.agent.world.reward_head.requires_grad_(False)


def moved_weights(model):
    model.policy.load_from_vector(0.9 * model.policy.parameters_to_vector())


@pytest.mark.usefixtures("_taped_at_once")
@pytest.mark.parametrize("change", [new_discount, new_horizon, frozen_layer, moved_weights])
def test_a_change_between_updates_reaches_the_tapes(change):
    states = []
    for compile in ("auto", False):
        change(model := tiny(train_ratio=12, compile=compile).learn(12))
        states.append(training_state(model.learn(1, reset_num_timesteps=False)))
    assert not changed(*states)


@pytest.mark.usefixtures("_taped_at_once")
def test_hooks_that_are_added_after_taping_are_called_every_time():
    model, outputs, norms = tiny(train_ratio=12).learn(12), [], []
    layer = model.policy.agent.actor.online.mlp[0].linear
    with layer.weight.register_hook(lambda gradient: norms.append(gradient.norm().item())):
        model.train(5)
    with layer.register_forward_hook(lambda *arguments: outputs.append(arguments[-1])):
        for _ in range(5):
            model.predict(np.zeros(3, np.float32), episode_start=True)
    assert (len(norms), len(outputs)) == (5, 5)


def test_threads_that_predict_at_once_get_their_own_answers():
    model, observations = tiny(), np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)

    def action(observation):
        return model.predict(observation, episode_start=True, deterministic=True)[0]

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(action, observations)), list(map(action, observations)))
