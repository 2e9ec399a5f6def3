import errno
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback, EveryNTimesteps

from sb3_dreamer import Dreamer, ResumeCallback, make_env
from sb3_dreamer.experiments.folder import read_lines
from tests.support import Counter, Samples, changed, stored, tiny, training_state

ROOT = Path(__file__).parents[2]


def envs(count=2):
    return make_env(Counter, n_envs=count)


def assert_same_replay(model, other):
    for column in model.replay_buffer.columns:
        np.testing.assert_array_equal(stored(model, column), stored(other, column), column)


@pytest.mark.parametrize("buffer_size", [30, 1000])
@pytest.mark.parametrize("stop", [10, 38, 120])
def test_after_a_reload_the_replay_and_the_next_updates_are_those_of_the_run_itself(tmp_path, buffer_size, stop):
    model = tiny(envs(), buffer_size=buffer_size, exploration="disag").learn(stop, ResumeCallback(tmp_path, 6))
    resumed = ResumeCallback(tmp_path).load(envs())
    assert_same_replay(model, resumed)
    for each in (model, resumed):
        each.train(3)
    assert not changed(training_state(model), training_state(resumed))


def test_a_chain_of_resumed_runs_loses_nothing(tmp_path):
    model = None
    for count, size in [(2, 40), (1, 40), (3, 100), (2, 100), (2, 100)]:
        checkpoints = ResumeCallback(tmp_path, 6)
        resumed = checkpoints.load(envs(count), buffer_size=size)
        if model is not None:
            assert_same_replay(model, resumed)
        model = (resumed or tiny(envs(count), buffer_size=size)).learn(30, checkpoints, reset_num_timesteps=False)
        del checkpoints
    assert model.num_timesteps == 150


def test_a_checkpoint_writes_what_has_changed_and_the_folder_stays_bounded(tmp_path):
    env, checkpoints = Samples(spaces.Box(0, 255, (16, 16, 3), np.uint8), length=1000), ResumeCallback(tmp_path, 20)
    tiny(env, buffer_size=200, train_ratio=1.2).learn(600, checkpoints)

    def rows(kind):
        paths = sorted(tmp_path.glob(f"{kind}-*"), key=lambda path: int(path.stem.partition("-")[2]))
        return [len(np.load(path)["rows"]) for path in paths]

    assert max(rows("rows")) == 21
    assert sum(rows("rows")) <= 200 + 4 * 21
    assert np.median(rows("states")) < 21 + 2 * 12
    assert sum(rows("states")) <= 4 * 200
    assert len(list(tmp_path.glob("model-*"))) == 2


@pytest.mark.parametrize("kind", ["model", "rows", "states"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
def test_a_damaged_checkpoint_falls_back_on_the_one_before(tmp_path, kind, damage):
    tiny(envs()).learn(29, ResumeCallback(tmp_path, 16))
    path = tmp_path / f"{kind}-2.zip"
    data = path.read_bytes()
    if damage == "deleted":
        path.unlink()
    elif damage == "cut":
        path.write_bytes(data[: len(data) // 2])
    else:
        member = zipfile.ZipFile(path).infolist()[1]
        at = member.header_offset + 60 + len(member.filename)
        path.write_bytes(data[:at] + bytes([data[at] ^ 255]) + data[at + 1 :])
    checkpoints = ResumeCallback(tmp_path, 16)
    if (kind, damage) == ("model", "deleted"):
        model = checkpoints.load(envs())
    else:
        with pytest.warns(UserWarning, match=f"earlier checkpoint. .*{kind}-2.zip"):
            model = checkpoints.load(envs())
    assert model.num_timesteps == 16
    model.learn(10, checkpoints, reset_num_timesteps=False)
    assert_same_replay(model, ResumeCallback(tmp_path).load(envs()))


def test_a_run_with_no_whole_checkpoint_is_not_started_over(tmp_path):
    tiny().learn(10, ResumeCallback(tmp_path))
    (tmp_path / "rows-1.zip").write_bytes(b"")
    with pytest.raises(ValueError, match=r"No checkpoint .* is whole.*rows-1.zip is damaged"):
        ResumeCallback(tmp_path).load()


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_good(tmp_path, monkeypatch, failing):
    checkpoints, replace = ResumeCallback(tmp_path, 10), os.replace
    model, before, left = tiny(envs()).learn(20, checkpoints), sorted(tmp_path.iterdir()), iter(range(3))

    def filling(source, target):
        if next(left) == failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", filling)
        with pytest.raises(OSError, match=r"No space left on device. The last is intact. Free some space"):
            model.learn(20, checkpoints, reset_num_timesteps=False)
    assert sorted(tmp_path.iterdir()) == before
    assert ResumeCallback(tmp_path).load(envs()).num_timesteps == 20
    model.learn(4, checkpoints, reset_num_timesteps=False)
    assert_same_replay(model, ResumeCallback(tmp_path).load(envs()))


def test_two_runs_cannot_share_a_folder(tmp_path):
    first = ResumeCallback(tmp_path)
    assert first.load() is None
    with pytest.raises(OSError, match="Another run is using"):
        tiny().learn(5, ResumeCallback(tmp_path))
    tiny().learn(5, first)
    with pytest.raises(FileExistsError, match="holds another run's checkpoints"):
        tiny().learn(5, ResumeCallback(tmp_path))


def test_sigterm_saves_and_stops(tmp_path):
    class Terminated(Counter):
        def step(self, action):
            if len(self.actions) == 12:
                signal.raise_signal(signal.SIGTERM)
            return super().step(action)

    handler, checkpoints = signal.getsignal(signal.SIGTERM), ResumeCallback(tmp_path)
    tiny(Terminated()).learn(100, checkpoints)
    assert checkpoints.terminated
    assert ResumeCallback(tmp_path).load().num_timesteps == 13
    assert signal.getsignal(signal.SIGTERM) is handler


class Eventful(Counter):
    """Calls the functions in its step number 13."""

    def __init__(self, *events):
        super().__init__()
        self.events = events

    def step(self, action):
        for event in self.events if len(self.actions) == 12 else ():
            event()
        return super().step(action)


def sending(number):
    return lambda: signal.raise_signal(number)


def hang():
    time.sleep(60)
    pytest.fail("The step was not interrupted.")


def lose_a_worker():
    raise EOFError


def interrupt_a_pipe():
    """As Windows does, after a Ctrl-C whose handler returns."""
    raise InterruptedError


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("where", ["step", "evaluation", "worker", "pipe", "twice"])
def test_a_signal_leaves_a_checkpoint_whatever_keeps_the_step_from_ending(tmp_path, monkeypatch, number, where):
    monkeypatch.setattr("sb3_dreamer.utils.signals.GRACE_SECONDS", 100 if where == "twice" else 0.01)
    then = {"worker": lose_a_worker, "pipe": interrupt_a_pipe, "twice": sending(number)}.get(where, hang)
    env = Eventful(sending(number), then)
    callbacks = [EvalCallback(make_env(lambda: env, n_envs=1), eval_freq=12, verbose=0)] * (where == "evaluation")
    handlers, threads = [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)], threading.active_count()
    model, checkpoints = tiny(Counter() if callbacks else env), ResumeCallback(tmp_path)
    with pytest.raises(KeyboardInterrupt) if number == signal.SIGINT else nullcontext():
        model.learn(100, [*callbacks, checkpoints])
    resumed = ResumeCallback(tmp_path).load()
    assert (resumed.num_timesteps, checkpoints.terminated) == (12 + (where == "twice"), number == signal.SIGTERM)
    assert not changed(training_state(model), training_state(resumed))
    assert [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert threading.active_count() <= threads


def test_a_lost_worker_leaves_a_checkpoint_and_other_errors_do_not(tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiny(Eventful(lambda: 1 / 0)).learn(100, ResumeCallback(tmp_path))
    with pytest.raises(EOFError):
        tiny(Eventful(lose_a_worker)).learn(100, ResumeCallback(tmp_path))
    assert ResumeCallback(tmp_path).load().num_timesteps == 12


@pytest.mark.parametrize(("number", "seen", "steps"), [(signal.SIGTERM, 1, 13), (signal.SIGINT, 0, 20)])
def test_the_programs_own_handlers_still_get_their_signals(tmp_path, number, seen, steps):
    """That of SIGTERM waits for the checkpoint, and that of Ctrl-C decides what it means."""
    calls = []
    previous = signal.signal(number, lambda *_: calls.append(len(list(tmp_path.glob("model-*")))))
    try:
        model = tiny(Eventful(sending(number))).learn(20, ResumeCallback(tmp_path))
    finally:
        signal.signal(number, previous)
    assert (calls, model.num_timesteps) == ([seen], steps)


def test_the_end_is_saved_inside_a_callback_that_does_not_pass_it_on(tmp_path):
    tiny().learn(9, EveryNTimesteps(4, ResumeCallback(tmp_path)))
    assert ResumeCallback(tmp_path).load().num_timesteps == 9


# Forks for each start, which saves importing torch twenty times. It prints the child's pid, and later its status.
STARTER = """
import os, sys, torch, torch.fx.experimental.symbolic_shapes
from sb3_dreamer.cli import main
torch.set_num_threads(1)
for line in sys.stdin:
    if not (pid := os.fork()):
        main(sys.argv[1:] + line.split())
        os._exit(0)
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.medium
def test_a_run_that_is_killed_twenty_times_resumes_each_time_and_learns(tmp_path):
    every, folder, chance = 50, tmp_path / "checkpoints", random.Random(0)
    arguments = f"train --env tests.support:Target-v0 --run-dir {tmp_path} --checkpoint-every {every} --log-every 5"
    arguments += (
        " --quiet --videos none --eval-episodes 20 --set learning_starts=50 batch_size=16 batch_length=4 horizon=3"
    )
    arguments += " compile=false train_ratio=16 policy_kwargs.units=32 model_kwargs.deter=16 model_kwargs.hidden=32"
    command = [sys.executable, "-c", STARTER, *arguments.split()]

    def saved():
        return max((int(path.stem[6:]) for path in folder.glob("model-*")), default=0)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT) as starter:

        def start(line):
            print(line, file=starter.stdin, flush=True)
            return int(starter.stdout.readline())

        def wait_for(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert time.monotonic() < deadline, "The run did not go on."
                time.sleep(0.0005)

        half_written = 0
        for kill in range(20):
            before, pid = saved(), start("--steps 1e6")
            try:
                wait_for(lambda before=before: saved() > before)
                if kill % 2:
                    kind = chance.choice(["rows", "states", "model"])
                    wait_for(lambda kind=kind: any(folder.glob(f".{kind}-*")))
                else:
                    time.sleep(chance.uniform(0, 0.5))
            finally:
                os.kill(pid, signal.SIGKILL)
            assert int(starter.stdout.readline()) == -signal.SIGKILL
            half_written += any(folder.glob(".*.tmp"))
            reached = read_lines(tmp_path / "metrics.jsonl")[-1]["steps"]
            model = ResumeCallback(folder).load()
            assert reached - every <= model.num_timesteps == model.replay_buffer.size()
        assert half_written >= 3
        before, pid = saved(), start("--steps 1e6")
        wait_for(lambda: saved() > before)
        os.kill(pid, signal.SIGTERM)
        assert int(starter.stdout.readline()) == 128 + signal.SIGTERM
        # How far the killed runs got depends on the machine: at least 1,050 steps. Learning takes 1,200 to 1,800.
        start(f"--steps {max(2400, Dreamer.load(tmp_path / 'model.zip').num_timesteps + 100)}")
        assert int(starter.stdout.readline()) == 0
        starter.stdin.close()
    assert not list(tmp_path.rglob(".*.tmp"))
    assert read_lines(tmp_path / "evaluations.jsonl")[-1]["mean_return"] > 4.5


@pytest.mark.parametrize("inner", ["run.json", "seed-0/run.json", "checkpoints/model-1.zip"])
def test_a_folder_around_a_runs_checkpoints_is_not_taken_for_an_empty_one(tmp_path, inner):
    (tmp_path / inner).parent.mkdir(exist_ok=True)
    (tmp_path / inner).touch()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=r"holds a run, whose checkpoints belong in .*checkpoints\. "):
        ResumeCallback(tmp_path).load()
    with pytest.raises(ValueError, match="holds a run"):
        tiny().learn(5, ResumeCallback(tmp_path))
    assert sorted(tmp_path.rglob("*")) == before
