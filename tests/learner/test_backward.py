"""The backward pass in branches, against one `backward` of all losses."""

import contextlib
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gymnasium import spaces
from torch import nn

from sb3_dreamer.agent import UpdateSpec
from sb3_dreamer.benchmarks.workloads import EXPLORERS
from sb3_dreamer.learner import learner as learner_module
from sb3_dreamer.nn import threads
from sb3_dreamer.nn.optimizer import Optimizer
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.support import Samples, changed, tiny, training_state

NUMBERS = spaces.Box(-1, 1, (2,))
PICTURES = spaces.Box(0, 255, (16, 16, 3), "uint8")
CASES = {
    "continuous": (NUMBERS, NUMBERS, {}),
    "discrete": (NUMBERS, spaces.Discrete(3), {}),
    "frozen posterior": (NUMBERS, NUMBERS, {"model_kwargs": {"frozen": ("posterior",)}}),
    "two rewards": (NUMBERS, NUMBERS, {"exploration": "disag", "exploration_kwargs": {"task_weight": 0.5}}),
    **{name: (NUMBERS, NUMBERS, {"exploration": name}) for name in EXPLORERS},
    **{name: (PICTURES, NUMBERS, {"representation": name}) for name in REPRESENTATIONS},
}


class Probe(nn.Linear):
    def forward(self, observed):
        return super().forward(observed.feature).square().mean()


@pytest.mark.parametrize("case", CASES)
def test_branches_give_the_gradients_of_the_summed_losses(monkeypatch, case):
    observation, action, arguments = CASES[case]
    model = tiny(Samples(observation, action), **arguments).learn(16)
    model.learner.attach("probe", Probe(model.sizes.feature, 1), detach=False)
    split, plain = model.learner, copy.deepcopy(model.learner)
    batch, spec = split.batch(model.replay_buffer.sample(3)), UpdateSpec(explore=True, offline=True)

    if "posterior" not in plain.frozen:
        plain.agent.world.update_statistics(batch, replayed=True)
    outcome = plain.agent.losses(batch, spec, plain.runtime)
    (sum(outcome.mean_losses.values()) + plain.attachments["probe"](outcome.observed)["probe"]).backward()

    take = Optimizer.take_gradients
    inner = [split.optimizers[name] for name in split.agent.self_trained()]
    monkeypatch.setattr(Optimizer, "take_gradients", lambda self: take(self) if self in inner else torch.zeros(()))
    split.gradients(batch, spec)
    for name, optimizer in split.optimizers.items():
        expected = [p.grad for p in plain.optimizers[name].parameters]
        assert optimizer in inner or any(x is not None and x.any() for x in expected), name
        torch.testing.assert_close([p.grad for p in optimizer.parameters], expected, rtol=1e-4, atol=1e-5)


class Late(ThreadPoolExecutor):
    """A thread that gets no core until the block ends."""

    def __enter__(self):
        self.free = threading.Event()
        self.submit(self.free.wait)
        return self

    def __exit__(self, *error):
        self.free.set()
        return super().__exit__(*error)


def with_helper(monkeypatch, kind):
    @contextlib.contextmanager
    def helped(*_):
        with kind(1, "helper", torch.set_num_threads, (1,)) as thread:
            yield threads.Helper(thread)

    monkeypatch.setattr(learner_module, "helped", helped)


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, Late])
@pytest.mark.parametrize("case", ["continuous", "discrete", "two rewards", "separation"])
def test_a_helper_changes_no_bit_of_a_run(monkeypatch, case, kind):
    observation, action, arguments = CASES[case]
    alone = tiny(Samples(observation, action), **arguments).learn(32)
    with_helper(monkeypatch, kind)
    helped = tiny(Samples(observation, action), **arguments).learn(32)
    assert not changed(training_state(alone), training_state(helped))


def test_an_error_in_a_branch_reaches_the_caller_and_moves_no_weight(monkeypatch):
    model = tiny().learn(16)
    with_helper(monkeypatch, ThreadPoolExecutor)
    before = [p.clone() for p in model.policy.parameters()]
    next(model.policy.agent.actor.parameters()).register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.train(1)
    assert all(map(torch.equal, before, model.policy.parameters()))
