"""The worker process changes no bit of a run, and never outlives it."""

import contextlib
import io
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sb3_dreamer import Dreamer
from sb3_dreamer.learner import learner as learner_module
from sb3_dreamer.learner.worker import Job
from tests.spaces.test_extractor import Noisy
from tests.support import changed, tiny, training_state

pytestmark = pytest.mark.medium


@pytest.fixture
def commits(monkeypatch):
    """Gives runs of any length a worker, and waits until that is ready. Holds an entry for each job that was used."""
    commit, is_ready, made = Job.commit, Job.is_ready, []

    def when_ready(job):
        while not is_ready(job) and job.worker.process.poll() is None:
            time.sleep(0.01)
        return is_ready(job)

    monkeypatch.setattr(learner_module, "leaves_a_core_free", lambda small: True)
    monkeypatch.setattr(learner_module, "_UPDATES_FOR_A_WORKER", 2)
    monkeypatch.setattr(Job, "is_ready", when_ready)
    monkeypatch.setattr(Job, "commit", lambda job: made.append(job) or commit(job))
    return made


def meddling(variables, _):
    """Changes something that a job in progress has read, every few steps."""
    model = variables["self"]
    if model.num_timesteps == 16:
        model.policy.agent.critic.online.output.bias.data.add_(0.1)
    elif model.num_timesteps == 18:
        model.policy.agent.actor.temperature.log_weights.fill_(-1)
    elif model.num_timesteps == 19:
        model.set_random_seed(3)
    elif model.num_timesteps == 22:
        model.gamma = 0.9
    elif model.num_timesteps == 30:
        model.freeze("decoder")
    return True


@pytest.mark.parametrize(
    ("arguments", "callback"),
    [
        ({"env": "CartPole-v1", "learning_rate": lambda left: 0.01 * left}, None),
        ({"exploration": "disag", "explore_until": 30}, None),
        ({}, meddling),
        ({"policy_kwargs": {"features_extractor_class": Noisy}}, None),
    ],
    ids=["a schedule", "an explorer", "a callback", "an extractor"],
)
def test_a_run_is_the_same_with_a_worker_and_without(commits, arguments, callback):
    model, plain = (tiny(train_ratio=12, compile=each, **arguments).learn(40, callback) for each in ("auto", False))
    assert len(commits) > 15
    assert not changed(training_state(model), training_state(plain))


def test_a_model_that_is_saved_during_a_job_goes_on_as_the_original_does(commits):
    model, file = tiny(train_ratio=0).learn(30), io.BytesIO()
    with model.trainer.running(20):
        model.train(10)
        model.save(file, include=["replay_buffer"])
        model.train(10)
    loaded = Dreamer.load(file, compile=False)
    loaded.train(10)
    assert len(commits) > 10
    assert not changed(training_state(model), training_state(loaded))


def test_if_the_worker_dies_the_run_goes_on_as_it_would_have(commits):
    def kill(variables, _):
        if variables["self"].num_timesteps == 20:
            variables["self"].learner.worker.process.kill()
        return True

    with pytest.warns(UserWarning, match="worker process has died"):
        model = tiny(train_ratio=12).learn(30, kill)
    assert commits
    assert not changed(training_state(model), training_state(tiny(train_ratio=12, compile=False).learn(30)))


def test_what_the_worker_prints_is_not_taken_for_its_answer(commits, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Hello from start-up. ' * 9, flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    model = tiny(train_ratio=12).learn(30)
    assert commits
    assert not changed(training_state(model), training_state(tiny(train_ratio=12, compile=False).learn(30)))


def test_no_process_is_left_after_ctrl_c(commits):
    def interrupt(variables, _):
        if commits:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        tiny(train_ratio=12).learn(100, interrupt)
    assert commits[0].worker.process.returncode is not None


WITHOUT_A_MAIN_GUARD = """
from sb3_dreamer.learner import learner
from tests.support import tiny

def report(variables, _):
    worker = variables["self"].learner.worker
    if worker._running:
        print(worker.process.pid, flush=True)
    return True

learner.leaves_a_core_free = lambda small: True
tiny(train_ratio=12).learn(1e6, report)
"""


def test_the_worker_of_a_script_with_no_main_guard_ends_when_the_script_is_killed(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(WITHOUT_A_MAIN_GUARD)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as process:
        try:
            worker = psutil.Process(int(process.stdout.readline()))
        finally:
            process.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        deadline = time.monotonic() + 60
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "The worker is still running."
            time.sleep(0.1)
    assert not list(tmp_path.glob("sb3-dreamer-*"))
