import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_dreamer.nn import threads
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from tests.support import tiny


@pytest.fixture(autouse=True)
def _two_threads_by_default(monkeypatch):
    monkeypatch.setattr(threads, "_TORCHS_DEFAULT", 2)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_small_model_computes_on_one_thread_and_the_users_code_on_all(monkeypatch):
    model, inside, outside = tiny(compile=False), [], []
    model.policy.agent.world.encoder.register_forward_hook(lambda *_: inside.append(torch.get_num_threads()))
    monkeypatch.setattr(Eigenbasis, "refresh", lambda *_: inside.append(torch.get_num_threads()))
    model.learn(16, lambda *_: outside.append(torch.get_num_threads()) or True)
    model.predict(np.zeros(3, np.float32))
    assert len(inside) > 17
    assert set(inside) == {1}
    assert {*outside, torch.get_num_threads()} == {2}


def test_no_product_of_a_small_explorer_starts_threads_which_would_wait_for_the_workers_core():
    counts = {}

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if "mm" in operator.__name__ or "dist" in operator.__name__:
                counts.setdefault(operator.__name__, set()).add(torch.get_num_threads())
            return operator(*args, **kwargs or {})

    model = tiny(exploration="disag", compile=False)
    with Products():
        model.learn(24)
    assert any("dist" in name for name in counts)
    assert counts == {name: {1} for name in counts}


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_number_in_the_environment_holds(monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    assert threads.thread_count(small=True) == 2


def test_a_number_given_to_torch_holds_and_so_does_the_default_for_a_large_model():
    assert (threads.thread_count(small=True), threads.thread_count(small=False)) == (1, 2)
    torch.set_num_threads(3)
    assert threads.thread_count(small=True) == 3


def test_the_number_is_put_back_after_an_interrupt():
    with pytest.raises(KeyboardInterrupt), threads.threads_for(small=True), threads.threads_for(small=True):
        raise KeyboardInterrupt
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(("count", "work", "is_free"), [(2, 1, True), (1, 1, False), (3, 1, False), (2, 1e9, False)])
def test_a_core_is_left_free_only_by_a_small_model_on_torchs_default_threads(count, work, is_free):
    torch.set_num_threads(count)
    assert threads.leaves_a_core_free(threads.is_small(work)) == is_free
