"""The user's process is theirs: its global state neither changes a run nor is changed by one."""

import contextlib
import io
import random
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer, DreamerPolicy
from sb3_dreamer.nn import ranks
from sb3_dreamer.utils.signals import HeldSignals
from tests.support import Samples, tiny, training_state

MIXED = spaces.Dict({"move": spaces.Box(-1, 1, (1,)), "grip": spaces.Discrete(2)})


def new_model():
    options = {"exploration_kwargs": {"members": 2}, "action_noise": {"amount": 0.1, "evaluation": 0.1}}
    return tiny(Samples(action_space=MIXED), exploration="disag", schedule_kwargs={"random_start": True}, **options)


def use(model):
    """What every method that computes gives."""
    model.learn(12).save(file := io.BytesIO(), include=["replay_buffer"])
    model = Dreamer.load(file, Samples(action_space=MIXED))
    model.policy.save(file := io.BytesIO())
    seen = np.zeros((3, 2))
    action, state = model.predict(seen[0], episode_start=True)
    model.freeze("prior")
    model.train_on(seen, [action] * 2, [1, 2])
    model.adapt(lambda imagined: imagined.feature[1:, :, 0], 1)
    dream = model.dream_env()
    dream.seed(0)
    return [
        (dream.reset(), dream.step(np.array([action]))[:3]),
        DreamerPolicy.load(file).predict(seen[0], episode_start=True),
        (action, state, model.value(state)),
        tuple(model.imagine(seen, [action] * 3, samples=2)),
        model.intrinsic_reward(seen, [action] * 3),
        {key: x.numpy() for key, x in training_state(model).items()},
    ]


@pytest.fixture(scope="module")
def expected():
    return use(new_model())


def same(found, expected):
    # A policy that is loaded alone seeds its draws from the process, as a new one does.
    np.testing.assert_equal(found[:1] + found[2:], expected[:1] + expected[2:])
    assert found[1][1][0].dtype == np.float32


@contextlib.contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def modes():
    flags = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
    return torch.get_default_dtype(), *flags


@pytest.mark.parametrize("mode", [default_float64, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_torchs_modes_change_no_result_and_stay_the_users(mode, expected):
    with mode():
        before, seen = modes(), set()
        found = use(new_model())
        new_model().learn(12, lambda *_: seen.add(modes()) or True)
        assert {modes(), *seen} == {before}
    same(found, expected)


def process_state():
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    return generators, torch.get_num_threads(), [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_once_a_model_is_built_the_global_generators_are_neither_read_nor_moved(expected):
    model = new_model()
    model.save(untrained := io.BytesIO())
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(123)
    before = process_state()
    Dreamer.load(untrained)
    same(use(model), expected)
    np.testing.assert_equal(process_state(), before)


def test_another_thread_gets_the_same_results(expected):
    with ThreadPoolExecutor(1) as pool:
        same(pool.submit(lambda: use(new_model())).result(), expected)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_users_handler_and_event_loop_get_a_signal_once_after_the_block(number):
    events, (reader, writer) = [], socket.socketpair()
    writer.setblocking(False)
    previous = signal.signal(number, handler := lambda *_: events.append("handled"))
    wakeup = signal.set_wakeup_fd(writer.fileno())
    try:
        with HeldSignals(), HeldSignals():
            signal.raise_signal(number)
            events.append("finished")
        assert (events, reader.recv(9), signal.getsignal(number)) == (["finished", "handled"], bytes([number]), handler)
    finally:
        signal.set_wakeup_fd(wakeup)
        signal.signal(number, previous)
        reader.close()
        writer.close()


def test_one_rank_alone_can_save_load_and_predict(monkeypatch, tmp_path):
    def waits(*_):
        pytest.fail("This would wait for the other ranks.")

    model = new_model().learn(6)
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "rank", lambda: 0)
    for name in ("all_reduce", "all_gather", "broadcast", "barrier"):
        monkeypatch.setattr(torch.distributed, name, waits)
    model.save(tmp_path / "model", include=["replay_buffer"])
    model.save_replay_buffer(tmp_path / "replay")
    model.dump_logs()
    assert MIXED.contains(Dreamer.load(tmp_path / "model").predict(np.zeros(2))[0])
