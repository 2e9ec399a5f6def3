import threading

import numpy as np
import pytest
import torch

from sb3_dreamer.nn import threads
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from tests.support import CPU, tiny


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
    model, inside, outside = tiny(), [], []
    model.policy.agent.world.encoder.register_forward_hook(lambda *_: inside.append(torch.get_num_threads()))
    monkeypatch.setattr(Eigenbasis, "refresh", lambda *_: inside.append(torch.get_num_threads()))
    model.learn(16, lambda *_: outside.append(torch.get_num_threads()) or True)
    model.predict(np.zeros(3, np.float32))
    assert len(inside) > 17
    assert set(inside) == {1}
    assert {*outside, torch.get_num_threads()} == {2}


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_number_in_the_environment_holds(monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    assert threads.thread_count(1) == 2


def test_a_number_given_to_torch_holds_and_so_does_the_default_for_a_large_model():
    assert (threads.thread_count(1), threads.thread_count(1e9)) == (1, 2)
    torch.set_num_threads(3)
    assert threads.thread_count(1) == 3


def test_the_number_is_put_back_after_an_interrupt():
    with pytest.raises(KeyboardInterrupt), threads.threads_for(1), threads.threads_for(1):
        raise KeyboardInterrupt
    assert torch.get_num_threads() == 2


def test_a_helper_works_beside_the_caller_on_one_thread_and_ends_with_the_block():
    before, meeting, counts = threading.active_count(), threading.Barrier(2, timeout=60), []

    def job():
        meeting.wait()
        counts.append(torch.get_num_threads())

    with threads.helped(1, CPU) as helper:
        helper.share([job, job])
    assert (counts, threading.active_count(), torch.get_num_threads()) == ([1, 1], before, 2)


@pytest.mark.parametrize(("count", "work", "device"), [(1, 1, "cpu"), (3, 1, "cpu"), (2, 1e9, "cpu"), (2, 1, "cuda")])
def test_there_is_a_helper_only_where_a_core_was_left_free(count, work, device):
    torch.set_num_threads(count)
    with threads.helped(work, torch.device(device)) as helper:
        assert helper is threads.ALONE
