"""CUDA graphs and prefetching. On a CPU, a recording of torch's operations stands in for the graph."""

import contextlib
import io
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sb3_dreamer import Dreamer
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.support import Samples, changed, tiny, training_state

SEEN = spaces.Dict({"image": spaces.Box(0, 255, (16, 16, 3), np.uint8), "vector": spaces.Box(-1, 1, (2,))})
BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
VARIANTS = [*({"exploration": name} for name in EXPLORATIONS), *({"representation": name} for name in REPRESENTATIONS)]


def tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


class Recording(TorchDispatchMode):
    """As with a CUDA graph, capturing has no effect, and replaying repeats the operations on the same memory."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def register_generator_state(self, generator):
        self.generator, self.generator_state = generator, generator.get_state()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for argument, given in zip(function._schema.arguments, args, strict=False):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in tensors(given)]
        result = function(*args, **kwargs or {})
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)
        self.generator.set_state(self.generator_state)

    @torch.no_grad()
    def replay(self):
        Recording.replays += 1
        for function, args, kwargs, recorded in self.operations:
            for old, new in zip(tensors(recorded), tensors(function(*args, **kwargs)), strict=True):
                old.copy_(new)


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setattr(Recording, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock())
    for name in ("stream", "device"):
        monkeypatch.setattr(torch.cuda, name, lambda _: contextlib.nullcontext())


def trained(graphs, actions=BOX, **arguments):
    model = tiny(Samples(SEEN, actions), train_ratio=6, learning_rate=lambda left: 1e-2 * left, **arguments)
    model.learner.uses_graphs = graphs
    return model.learn(40)


@pytest.mark.parametrize("actions", [BOX, CHOICE])
def test_replaying_a_captured_update_trains_as_calling_it_does(recorded, actions):
    arguments = {"exploration": "disag", "explore_until": 24}
    graphed, plain = (trained(graphs, actions, **arguments) for graphs in (True, False))
    # Each of the two halves warms up three times with the explorer, and three times without.
    assert Recording.replays == 2 * (plain._n_updates - 6) > 0
    assert not changed(training_state(graphed), training_state(plain))


def test_another_batch_size_is_captured_anew(recorded):
    graphed, plain = trained(True), trained(False)
    for model in (graphed, plain):
        model.train(5, batch_size=2)
    assert not changed(training_state(graphed), training_state(plain))


def test_batches_of_two_shapes_in_turn_keep_a_graph_each(recorded):
    graphed, plain = trained(True), trained(False)
    before = Recording.replays
    for model in (graphed, plain):
        for _ in range(5):
            model.train(1, batch_size=2)
            model.train(1)
    # Only the first half of the new shape warms up.
    assert Recording.replays - before == 2 * 10 - 3
    assert not changed(training_state(graphed), training_state(plain))


def test_a_failed_capture_warns_and_training_goes_on(recorded, monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", mock.Mock(side_effect=RuntimeError("not permitted\nand more")))
    with pytest.warns(UserWarning, match="without a CUDA graph, which is slower: not permitted$"):
        model = trained(True)
    assert not changed(training_state(model), training_state(trained(False)))


def test_a_prefetched_batch_is_used_once_and_only_while_it_fits():
    model = tiny(train_ratio=0, schedule_kwargs={"newest_first": False}).learn(30)
    feeder, buffer = model.trainer.feeder, model.replay_buffer
    feeder.ahead, buffer.sample = True, mock.Mock(wraps=buffer.sample)
    model.train(3)
    assert buffer.sample.call_count == 4
    assert feeder.take(buffer, 2, None, 0)[0].shape[1] == 2
    model.train(1)
    buffer.reset()
    with pytest.raises(RuntimeError, match="holds no window"):
        model.train(1)


@pytest.mark.cuda
@pytest.mark.parametrize("actions", [BOX, CHOICE])
@pytest.mark.parametrize("arguments", VARIANTS, ids=str)
@pytest.mark.filterwarnings("error:Dreamer runs without")
def test_a_real_graph_trains_as_plain_launches_do(actions, arguments):
    graphed, plain = (trained(graphs, actions, device="cuda", **arguments) for graphs in (True, False))
    assert all(captured.graph is not None for captured in graphed.learner._graphs.values())
    start = tiny(Samples(SEEN, actions), **arguments).policy.parameters_to_vector()
    found, expected = (model.policy.parameters_to_vector() - start for model in (graphed, plain))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.cuda
@pytest.mark.parametrize("compile", [False, True])
def test_cuda_trains_and_its_model_loads_on_a_cpu(compile):
    model = tiny(Samples(SEEN, BOX), exploration="disag", device="cuda", precision="auto", compile=compile).learn(40)
    assert model._n_updates == 8
    model.save(file := io.BytesIO())
    observation, on_cpu = SEEN.sample(), Dreamer.load(file, device="cpu")
    found, expected = (each.predict(observation, deterministic=True)[1][0][:, :16] for each in (on_cpu, model))
    np.testing.assert_allclose(found, expected, atol=0.05)
