"""CUDA graphs. On a CPU, a recording of torch's operations stands in for the graph."""

import contextlib
import copy
import gc
import io
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_dreamer import Dreamer
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.learner import cuda_graphs, graphs
from sb3_dreamer.nn.layers import Linear
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.support import Samples, changed, tiny, training_state

SEEN = spaces.Dict({"image": spaces.Box(0, 255, (16, 16, 3), np.uint8), "vector": spaces.Box(-1, 1, (2,))})
BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
VARIANTS = [*({"exploration": name} for name in EXPLORATIONS), *({"representation": name} for name in REPRESENTATIONS)]


def tensors(tree):
    return [x for x in (tree if isinstance(tree, list | tuple) else [tree]) if isinstance(x, torch.Tensor)]


class Recording(TorchDispatchMode):
    """As with a CUDA graph, capturing has no effect, and replaying repeats the operations on the same memory."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten, self.generators = [], [], []

    def register_generator_state(self, generator):
        """As from torch 2.14 on, it finds the generators by itself."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if generator := (kwargs or {}).get("generator"):
            self.generators.append((generator, generator.get_state()))
        for argument, given in zip(function._schema.arguments, args, strict=False):
            if argument.alias_info is not None and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in tensors(given)]
        result = function(*args, **kwargs or {})
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.operations.append((function, args, kwargs or {}, tensors(result)))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)
        for generator, before in reversed(self.generators):
            generator.set_state(before)

    @torch.no_grad()
    def replay(self):
        Recording.replays += 1
        for function, args, kwargs, recorded in self.operations:
            for old, new in zip(recorded, tensors(function(*args, **kwargs)), strict=True):
                old.copy_(new)


@pytest.fixture
def recorded(monkeypatch):
    monkeypatch.setattr(Recording, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    monkeypatch.setattr(torch.cuda, "device", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(cuda_graphs, "_stream", lambda *_: mock.Mock())
    monkeypatch.setattr(graphs, "_is_gpu", lambda device: True)
    # A full collection takes longer than these models' training.
    monkeypatch.setattr(gc, "collect", lambda: 0)
    # A copy from a GPU has memory of its own.
    monkeypatch.setattr(torch.Tensor, "cpu", torch.Tensor.clone)
    streams = [mock.Mock()]

    @contextlib.contextmanager
    def stream(chosen):
        depth = len(streams)
        streams.append(chosen)
        try:
            yield
        finally:
            del streams[depth:]

    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: streams[-1])
    return streams


def trained(graphed, actions=BOX, steps=24, **arguments):
    env, options = Samples(copy.deepcopy(SEEN), actions), {"compile": "auto" if graphed else False} | arguments
    return tiny(env, train_ratio=12, learning_rate=lambda left: 1e-2 * (0.1 + left), **options).learn(steps)


def uncaptured(model):
    """The passes that have been made often enough for a graph, and have none."""
    caches = model.learner.graphs, *model.policy._graphs.caches.values()
    frequent = [each for cache in caches for each in cache.captures.values() if each.calls > 3]
    assert frequent
    return [each.graph.function for each in frequent if each.graph.graph is None]


@pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["box", "choice"])
def test_replaying_a_captured_update_trains_as_calling_it_does(recorded, actions):
    arguments = {"exploration": "disag", "explore_until": 22, "steps": 27}
    graphed, plain = (trained(graphed, actions, **arguments) for graphed in (True, False))
    assert not uncaptured(graphed)
    assert Recording.replays > plain.num_timesteps + plain._n_updates
    assert not changed(training_state(graphed), training_state(plain))


@pytest.mark.parametrize("change", ["moved weights", "a freeze"])
def test_a_graph_that_no_longer_fits_is_captured_anew(recorded, change):
    graphed, plain = trained(True, steps=12), trained(False, steps=12)
    for model in (graphed, plain):
        if change == "a freeze":
            model.freeze("decoder")
        else:
            model.policy.load_from_vector(0.9 * model.policy.parameters_to_vector())
        model.learn(5, reset_num_timesteps=False)
    assert not changed(training_state(graphed), training_state(plain))


def test_setting_an_attribute_that_no_pass_reads_keeps_the_graphs(recorded):
    model = trained(True, steps=16)
    before = dict(model.learner.graphs.captures)
    model.train_ratio, model.gamma = 6, model.gamma
    model.train(1)
    assert model.learner.graphs.captures == before


def test_no_pass_of_an_explorer_on_the_default_schedule_pushes_out_another(recorded):
    # Two shapes of batch, with and without the task's actor.
    model = trained(True, steps=32, exploration="disag", schedule_kwargs={"long_every": 4, "long_length": 6})
    before = dict(model.learner.graphs.captures)
    model.train(24)
    assert model.learner.graphs.captures == before


def test_a_failed_capture_names_its_cause_and_leaves_all_as_it_was(recorded, monkeypatch):
    collecting = []

    @contextlib.contextmanager
    def spoiled(graph, stream, **options):
        """As torch's own, it raises a second error on leaving, before it has put the stream back."""
        recorded.append(stream)
        collecting.append(gc.isenabled())
        try:
            with mock.patch.object(Linear, "forward", side_effect=RuntimeError("not permitted\nand more")), graph:
                yield
        finally:
            raise RuntimeError("failed due to a previous error")

    monkeypatch.setattr(torch.cuda, "graph", spoiled)
    with pytest.warns(UserWarning, match="without a CUDA graph") as caught:
        model = trained(True, steps=12)
    # Passes that run a layer fail within. The others fail only on leaving.
    causes = {str(warning.message).partition("slower: ")[2] for warning in caught}
    assert causes == {"not permitted", "failed due to a previous error"}
    assert len(recorded) == 1
    assert set(collecting) == {False}
    assert gc.isenabled()
    assert not changed(training_state(model), training_state(trained(False, steps=12)))


@pytest.mark.cuda
@pytest.mark.parametrize("actions", [BOX, CHOICE])
@pytest.mark.parametrize("arguments", VARIANTS, ids=str)
@pytest.mark.filterwarnings("error:Dreamer runs without")
def test_a_real_graph_trains_as_plain_launches_do(actions, arguments):
    graphed, plain = (trained(graphed, actions, device="cuda", **arguments) for graphed in (True, False))
    assert not uncaptured(graphed)
    start = tiny(Samples(SEEN, actions), **arguments).policy.parameters_to_vector()
    found, expected = (model.policy.parameters_to_vector() - start for model in (graphed, plain))
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:Dreamer runs without")
def test_a_model_that_was_saved_between_real_graphs_goes_on_as_the_original_does():
    model = tiny(device="cuda", train_ratio=12, exploration="disag").learn(30)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    start, loaded = model.policy.parameters_to_vector(), Dreamer.load(file, device="cuda")
    for each in (model, loaded):
        each.train(8)
    found, expected = (each.policy.parameters_to_vector() - start for each in (loaded, model))
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:Dreamer runs without")
def test_a_long_run_captures_compiles_and_captures_again():
    model = tiny(device="cuda", train_ratio=12).learn(15)
    assert not uncaptured(model)
    model.learner.plan(1e12)
    model.train(20)
    assert model.learner.runtime.level > 0
    assert not uncaptured(model)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:Dreamer runs without")
@pytest.mark.parametrize("compile", [False, True])
def test_cuda_trains_and_its_model_loads_on_a_cpu(compile):
    model = tiny(Samples(SEEN, BOX), exploration="disag", device="cuda", precision="auto", compile=compile).learn(40)
    assert model._n_updates == 8
    model.save(file := io.BytesIO())
    observation, on_cpu = SEEN.sample(), Dreamer.load(file, device="cpu")
    found, expected = (each.predict(observation, deterministic=True)[1][0][:, :16] for each in (on_cpu, model))
    np.testing.assert_allclose(found, expected, atol=0.05)
