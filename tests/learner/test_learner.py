"""Precision, compilation and devices."""

import dataclasses
import gc
import io
import itertools
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torch._inductor.config
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_dreamer import Dreamer
from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.benchmarks.workloads import EXPLORERS
from sb3_dreamer.learner import compilation
from sb3_dreamer.learner.compilation import Level
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.learner.precision import choose_precision, fastest_large_products
from sb3_dreamer.world.model import REPRESENTATIONS
from sb3_dreamer.world.specs import ActionSpec
from tests.support import CPU, Samples, changed, random_batch, runtime, tiny, tiny_agent, training_state, update

SEEN = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (20, 16, 3), np.uint8),
        "symbol": spaces.Discrete(3),
        "vector": spaces.Box(-1, 1, (2,)),
    }
)
MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])


def losses_and_gradients(model, batch):
    agent = model.policy.agent
    agent.zero_grad()
    losses = agent.losses(batch, UpdateSpec(explore=True, offline=True), model.learner.runtime).mean_losses
    sum(losses.values()).backward()
    # The adversary has taken its own steps by now, so its weights stand for its gradients.
    trained = {name: p for name, p in agent.named_parameters() if p.requires_grad}
    return losses, {name: p if ".adversary." in name else p.grad for name, p in trained.items()}


def assert_same_update(model, tolerance, **changes):
    """Loads `model` with `changes`, and compares one update of each on the same batch and draws."""
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    other = Dreamer.load(file, Samples(model.observation_space, model.action_space), **changes)
    windows = model.replay_buffer.sample(3)
    other.learner.plan(1)
    expected, found = (losses_and_gradients(each, each.learner.batch(windows)) for each in (model, other))
    for expected_part, found_part in zip(expected, found, strict=True):
        for name, x in expected_part.items():
            assert (found_part[name] - x).norm() <= tolerance * x.norm() + 1e-6, name
    return other


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        pytest.param(
            Samples(SEEN, MIXED),
            {
                "preset": "v3",
                "policy_kwargs": {"image_depth": 2, "actor_layers": 1},
                "model_kwargs": {"blocks": 2, "classes": 4},
            },
            marks=pytest.mark.long,
        ),
        pytest.param(Samples(action_space=spaces.Box(-1, 1, (2,))), {"exploration": "disag"}, marks=pytest.mark.medium),
    ],
    ids=["v3", "fast"],
)
def test_compiled_equals_eager_with_no_graph_break_or_recompilation(env, arguments):
    if reason := compilation.missing_compiler(CPU):
        pytest.skip(reason)
    model = tiny(env, compile=False, learning_rate=1e-2, train_ratio=12, **arguments).learn(30)
    # compile=True compiles with fullgraph=True, and raises on any failure.
    compiled = assert_same_update(model, 1e-3, compile=True).learn(10)
    assert compiled.learner.runtime.level == Level.EVERYTHING
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled.learn(20)
    assert training_state(compiled).keys() == training_state(model).keys()

    compiled.save(file := io.BytesIO(), include=["replay_buffer"])
    eager, before = Dreamer.load(file, compile=False), compiled.policy.parameters_to_vector()
    compiled.train(1)
    eager.train(1)
    steps = [each.policy.parameters_to_vector() - before for each in (compiled, eager)]
    assert np.linalg.norm(steps[0] - steps[1]) < 0.02 * np.linalg.norm(steps[1])


@pytest.mark.parametrize(
    "arguments",
    [
        # Explorers and representations do not depend on each other, so one model tries one of each.
        *({"exploration": e, "representation": r} for e, r in zip(EXPLORERS, itertools.cycle(REPRESENTATIONS))),
        *(
            pytest.param(arguments, marks=pytest.mark.long)
            for arguments in [
                {"exploration": "disag_info", "exploration_kwargs": {"target": "embed", "projection": 4}},
                {"exploration": "empow_vim", "exploration_kwargs": {"reuse_actor": True}},
                *({"preset": name, "policy_kwargs": {"image_depth": 2}} for name in ("v1", "v2", "genrl")),
            ]
        ),
        {"preset": "v3", "policy_kwargs": {"image_depth": 2}, "model_kwargs": {"blocks": 2, "classes": 4}},
    ],
    ids=lambda arguments: str(next(iter(arguments.values()))),
)
@pytest.mark.slow
@pytest.mark.medium
def test_every_variant_is_traced_whole_and_once(monkeypatch, arguments):
    """Graph breaks and recompiles show in tracing, so the slow making of kernels is left out."""
    real = torch.compile
    monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda function, options, **more: real(function, backend="eager", **more))
    arguments = arguments | {"schedule_kwargs": {"initial_updates": 0, "burst": 1}}
    model = tiny(Samples(SEEN, MIXED), compile=False, train_ratio=12, **arguments).learn(10)
    traced = assert_same_update(model, 1e-4, compile=True).learn(2)
    with torch.compiler.set_stance("fail_on_recompile"):
        traced.learn(2)


def test_bfloat16_is_close_to_float32():
    agent = tiny_agent(model_kwargs={"unimix": 1})  # So that rounding cannot change which class is drawn.
    batch = random_batch(agent)
    exact = agent.losses(batch, UpdateSpec(), runtime()).losses
    agent.settings = dataclasses.replace(agent.settings, precision="bfloat16")
    Learner(agent, CPU)
    rounded = agent.losses(batch, UpdateSpec(), runtime()).losses
    assert not torch.equal(rounded["decode_x"], exact["decode_x"])
    torch.testing.assert_close(rounded, exact, rtol=0.03, atol=0.01)


@pytest.mark.parametrize(
    ("capabilities", "dtype"),
    [({"avx2": True}, torch.float32), ({"avx512_f": True}, torch.float32), ({"avx512_bf16": True}, torch.bfloat16)],
)
def test_auto_uses_bfloat16_only_where_the_cpu_has_it(monkeypatch, capabilities, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert choose_precision("auto", CPU)[0] == dtype


def test_the_fastest_float32_product_is_as_exact_as_float32():
    a, b = torch.randn(2, 512, 512)
    with fastest_large_products(choose_precision("float32", CPU), CPU):
        product = a @ b
    # Rounding the factors to bfloat16 would give about 0.2.
    assert (product - a.double() @ b.double()).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("capabilities", "is_small", "during"),
    [(["avx512_bf16"], False, "bf16"), (["avx512_bf16"], True, "none"), (["avx512_bf16", "amx_bf16"], False, "none")],
)
def test_only_a_large_models_update_switches_to_onednn_and_never_with_amx(monkeypatch, capabilities, is_small, during):
    model, seen, matmul = tiny(precision="float32", train_ratio=0).learn(100), set(), torch.backends.mkldnn.matmul
    model.policy.agent.is_small = is_small
    model.policy.agent.critic.online.register_forward_hook(lambda *_: seen.add(matmul.fp32_precision))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    model.train(1)
    assert (seen, matmul.fp32_precision) == ({during}, "none")


@pytest.mark.parametrize(
    ("preset", "choice", "steps", "level"),
    [
        ("v3", "auto", 1000, Level.NOTHING),
        ("v3", "auto", 100_000, Level.LOOPS),
        ("v3", False, 1e6, Level.NOTHING),
        ("fast", "auto", 1e6, Level.NOTHING),  # Its tapes gain more.
    ],
)
def test_auto_compiles_only_what_a_run_repays(preset, choice, steps, level):
    size = "1M" if preset == "v3" else None
    model = Dreamer("MlpPolicy", "Pendulum-v1", preset=preset, size=size, compile=choice, device="cpu")
    assert model.learn(steps, lambda *_: False).learner.planned_level == level


def test_a_large_model_repays_compiling_with_less_work_than_a_small_one():
    settings = tiny().settings
    assert compilation.level_for(settings, CPU, 10**8, 500) == Level.LOOPS
    assert compilation.level_for(settings, CPU, 10**7, 5000) == Level.NOTHING


def test_on_a_gpu_auto_goes_by_the_number_of_updates_and_not_by_the_models_size():
    settings, gpu = tiny().settings, torch.device("cuda")
    assert compilation.level_for(settings, gpu, 10**9, 1000) == Level.NOTHING
    assert compilation.level_for(settings, gpu, 10**3, 100_000) == Level.LOOPS


@pytest.fixture
def _untaped(monkeypatch):
    """As for a large model, or one with a user's own modules."""
    monkeypatch.setattr("sb3_dreamer.learner.learner.may_capture", lambda *_: False)


@pytest.mark.usefixtures("_untaped")
def test_auto_starts_uncompiled_and_a_loaded_model_goes_on_as_it_was(monkeypatch):
    monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    model = tiny(train_ratio=0).learn(12)
    model.learner.plan(1e12)
    model.train(10)
    assert model.learner.runtime.level == Level.NOTHING
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    for each in (model, Dreamer.load(file, device="cpu")):
        each.learner.plan(1e12)
        each.train(1)
        assert each.learner.runtime.level == Level.LOOPS


def test_a_backward_pass_that_does_not_compile_is_run_as_it_is(monkeypatch):
    from torch._dynamo.backends.common import aot_autograd

    def refuse(graph, inputs):
        raise RuntimeError("no kernel for this")

    real, backend = torch.compile, aot_autograd(fw_compiler=lambda graph, inputs: graph, bw_compiler=refuse)
    monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda function, options, **more: real(function, backend=backend, **more))
    compiling, x = compilation.CompilingRuntime(CPU), torch.randn(3, requires_grad=True)
    compiling.raise_level(Level.LOOPS, required=False)
    with pytest.warns(UserWarning, match="runs without torch.compile"):
        compiling.run_step(lambda x: x.sin().sum(), x).backward()
    torch.testing.assert_close(x.grad, x.cos())


def test_compiled_calls_leave_nothing_behind(monkeypatch):
    monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    compiling, blocks = compilation.CompilingRuntime(CPU), []
    compiling.raise_level(Level.LOOPS, required=True)
    for _ in range(2):
        for _ in range(2000):
            compiling.run_step(abs, -1)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1000


def test_torchs_global_precision_still_reaches_cudnn_after_training():
    program = (
        "import torch; from tests.support import tiny; tiny().learn(12); torch.backends.fp32_precision = 'ieee'; "
        "print(torch.backends.cudnn.conv.fp32_precision)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2]).split() == [b"ieee"]


@pytest.mark.usefixtures("_untaped")
@pytest.mark.parametrize("fault", ["no compiler", "a broken one"])
def test_without_a_compiler_auto_says_so_once_and_true_raises(monkeypatch, fault):
    def broken(*args):
        raise torch._dynamo.exc.TorchDynamoException("Python.h: No such file\nand much more")

    if fault == "no compiler":
        monkeypatch.setattr(torch._inductor.config.cpp, "cxx", ("no-such-compiler",))
    else:
        monkeypatch.setattr(compilation, "missing_compiler", lambda device: None)
        monkeypatch.setattr(torch, "compile", lambda function, **options: broken)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = tiny(train_ratio=12).learn(1e9, lambda local, _: local["self"].num_timesteps <= 20)
    (message,) = [str(w.message) for w in caught if "compile" in str(w.message)]
    assert "\n" not in message
    assert not changed(training_state(model), training_state(tiny(compile=False, train_ratio=12).learn(20)))
    with pytest.raises(RuntimeError, match="compile=True cannot be followed"):
        tiny(compile=True).learn(20)


@pytest.mark.parametrize("exploration", EXPLORERS)
@pytest.mark.parametrize("gradient", ["reinforce", "dynamics"])
def test_an_update_never_reads_a_tensor_on_the_host(gradient, exploration):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.__name__.partition(".")[0])
            return function(*args, **kwargs or {})

    agent = tiny_agent(ActionSpec(1, ((3, 1),)), exploration=exploration, actor_critic_kwargs={"gradient": gradient})
    learner, batch, seen = Learner(agent, CPU), random_batch(agent), set()
    with Watch():
        update(learner, batch, explore=True)
    assert "mm" in seen
    assert not seen & {"_local_scalar_dense", "item", "nonzero", "masked_select", "is_nonzero", "equal"}
