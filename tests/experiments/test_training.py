"""Runs that are stopped, and several seeds."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from sb3_dreamer import Dreamer, ResumeCallback
from sb3_dreamer.cli import main
from sb3_dreamer.experiments import config, offline
from sb3_dreamer.experiments.folder import read_lines
from tests.support import TINY, Counter, changed, tiny, training_state

posix = pytest.mark.skipif(os.name != "posix", reason="needs process groups")
WORKERS = "n_envs=2", "env_kwargs.subprocess=true"


def command(folder, *more):
    often = ["--steps=30", "--eval-every=10", "--eval-episodes=2", "--log-every=5", "--videos=none", "--quiet"]
    settings = [f"{key}={json.dumps(value)}" for key, value in TINY.items()]
    where = ["--env=tests.experiments.stopping:Stopping-v0", f"--run-dir={folder}", "--device=cpu"]
    return ["train", *where, *often, "--set", *settings, *more]


def in_a_group_of_its_own(arguments):
    """The exit code and the errors. Their pipe stays open for as long as any process of the run lives."""
    options = {"cwd": Path(__file__).parents[2], "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "-m", "sb3_dreamer", *arguments], **options) as process:
        try:
            errors = process.communicate(timeout=300)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)
    return process.returncode, errors


def steps(folder):
    return Dreamer.load(folder / "model.zip").num_timesteps


def assert_complete(folder, logged=(5, 10, 15, 20, 25, 30)):
    assert [(row["steps"], row["lengths"]) for row in read_lines(folder / "evaluations.jsonl")] == [
        (step, [5, 5]) for step in (10, 20, 30)
    ]
    metrics = read_lines(folder / "metrics.jsonl")
    assert tuple(row["steps"] for row in metrics) == logged
    assert [row["steps"] for row in metrics if "eval/mean_reward" in row] == [10, 20, 30]
    assert steps(folder) == 30


@posix
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
@pytest.mark.parametrize(
    ("group", "at", "hang", "reached"),
    [
        ("eval_env_kwargs", 2, False, 10),
        ("eval_env_kwargs", 12, False, 10),
        ("eval_env_kwargs", 50, True, 30),
        ("env_kwargs", 20, False, 20),
    ],
    ids=["in_an_evaluation", "in_the_baselines", "in_the_last_one_that_hangs", "just_before_one"],
)
def test_a_stopped_run_resumes_and_misses_no_evaluation(tmp_path, monkeypatch, name, code, group, at, hang, reached):
    monkeypatch.setattr("sb3_dreamer.utils.signals.GRACE_SECONDS", 0.01 if hang else 100)
    with pytest.raises(SystemExit) as stop:
        main(command(tmp_path, "eval_env_kwargs.at=0", f"{group}=dict(at={at}, name={name!r}, hang={hang})"))
    assert (stop.value.code, steps(tmp_path)) == (code, reached)
    assert len(read_lines(tmp_path / "evaluations.jsonl")) == reached // 10 - 1
    main(command(tmp_path))
    assert_complete(tmp_path)


@posix
@pytest.mark.medium
@pytest.mark.parametrize(
    ("stop", "code", "reached", "message"),
    [
        ("name='SIGTERM', group=True", 143, 14, ""),
        ("name='SIGINT', group=True, hang=True", 130, 12, ""),
        ("name='SIGKILL'", 1, 12, "The process of an environment has died: number"),
    ],
    ids=["whole_group", "hanging_workers", "dead_worker"],
)
def test_a_run_with_workers_ends_with_a_checkpoint_and_leaves_no_process(tmp_path, stop, code, reached, message):
    stopping = f"env_kwargs=dict(at=7, {stop})", "eval_env_kwargs.at=None"
    ended, errors = in_a_group_of_its_own(command(tmp_path, *WORKERS, *stopping))
    assert (ended, steps(tmp_path)) == (code, reached), errors
    assert message in errors
    assert "Traceback" not in errors
    main(command(tmp_path, "n_envs=2"))
    assert_complete(tmp_path, (6, 10, 16, 20, 26, 30))


@posix
@pytest.mark.medium
def test_seeds_stop_together_and_resume_and_each_is_the_run_of_its_seed(tmp_path, capfd):
    stopping = command(tmp_path, "env_kwargs=dict(at=13, group=True)", "eval_env_kwargs.at=None")
    stopping += ["--seeds", "1", "2", "--jobs=1"]
    assert in_a_group_of_its_own(stopping)[0] == 143
    assert ([path.name for path in tmp_path.iterdir()], steps(tmp_path / "seed-1")) == (["seed-1"], 13)
    (tmp_path / "seed-0").mkdir()
    (tmp_path / "seed-0" / "notes.txt").touch()
    with pytest.raises(SystemExit, match=r"finished\. Seed 0: Its process ended with exit code 1\. "):
        main([word for word in command(tmp_path, "--seeds", "0", "1", "2", "--jobs=2") if word != "--quiet"])
    assert "Seed 2: return 15 at step 30" in capfd.readouterr().out
    for seed in (1, 2):
        assert_complete(tmp_path / f"seed-{seed}")
    main(command(tmp_path / "alone", "--seed=2"))
    assert not changed(*(training_state(Dreamer.load(tmp_path / name / "model.zip")) for name in ("alone", "seed-2")))


@pytest.mark.parametrize(
    ("more", "ranks", "message"),
    [(["--jobs=2"], 1, "without --seeds"), (["--seeds", "1"], 2, "torchrun"), (["--seeds", "1"], 1, "a run's folder")],
)
def test_what_does_not_go_with_seeds_is_refused(tmp_path, monkeypatch, more, ranks, message):
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    (tmp_path / "run.json").touch()
    with pytest.raises(SystemExit, match=message):
        main(command(tmp_path, *more))


def test_a_run_learns_offline_resumes_that_and_goes_on_online(tmp_path, monkeypatch):
    tiny("Pendulum-v1", train_ratio=0).learn(20).save_episodes(tmp_path / "data")
    settings = [f"{key}={json.dumps(value)}" for key, value in TINY.items()]
    words = ["train", "--env=Pendulum-v1", f"--run-dir={tmp_path / 'run'}", "--eval-episodes=1", "--quiet"]
    words += ["--videos=none", "--set", *settings, f"episodes={tmp_path / 'data'}", "offline_updates=5"]
    train = Dreamer.train
    with monkeypatch.context() as patch:
        patch.setattr(offline, "_CHECKPOINT_EVERY", 2)
        patch.setattr(Dreamer, "train", lambda model, n: train(model, n) if model._n_updates < 3 else sys.exit())
        with pytest.raises(SystemExit):
            main([*words, "--steps=0"])
    for total, updates in ((0, 5), (0, 5), (8, 7)):
        main([*words, f"--steps={total}"])
        model = (resume := ResumeCallback(tmp_path / "run" / "checkpoints")).load()
        resume.checkpoints.unlock()
        assert (model.replay_buffer.size(), model._n_updates) == (20 + total, updates)
    assert [row["steps"] for row in read_lines(tmp_path / "run" / "offline.jsonl")] == [5]
    assert read_lines(tmp_path / "run" / "metrics.jsonl")[0]["train/n_updates"] == 5
    assert [row["steps"] for row in read_lines(tmp_path / "run" / "evaluations.jsonl")] == [0, 8]
    with pytest.raises(ValueError, match="began with offline_updates=5"):
        main(["--traceback", *words, "offline_updates=9", "--steps=12"])


@posix
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("hang", [False, True])
def test_a_run_that_is_stopped_offline_goes_on_as_if_it_never_was(tmp_path, monkeypatch, number, code, hang):
    def stop_in_the_fourth(model, updates, train=Dreamer.train):
        if model._n_updates == 3:
            signal.raise_signal(number)
            time.sleep(600 * hang)
        train(model, updates)

    tiny(Counter(), train_ratio=0).learn(20).save_episodes(tmp_path / "data")
    more = f"episodes={tmp_path / 'data'}", "offline_updates=7", "learning_rate=lin_1e-3", "--steps=0"
    with monkeypatch.context() as patch:
        patch.setattr("sb3_dreamer.utils.signals.GRACE_SECONDS", 0.01 if hang else 100)
        patch.setattr(Dreamer, "train", stop_in_the_fourth)
        with pytest.raises(SystemExit) as stop:
            main(command(tmp_path / "stopped", *more))
    assert (stop.value.code, Dreamer.load(tmp_path / "stopped" / "model.zip")._n_updates) == (code, 3 if hang else 4)
    weights = []
    for name in ("stopped", "whole"):
        main(command(tmp_path / name, *more))
        weights.append(Dreamer.load(tmp_path / name / "model.zip").policy.parameters_to_vector())
    np.testing.assert_allclose(*weights, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The environment cannot be filmed")
@pytest.mark.parametrize("videos", ["none", "eval"])
def test_each_evaluation_logs_the_report_that_the_docs_list(tmp_path, videos):
    main(command(tmp_path, "--steps=40", "--eval-every=40", f"--videos={videos}"))
    figures = "posterior_entropy prior_entropy latent_cross_entropy reward_error reward_where_positive end_recall"
    figures += " continue_where_going_on continue_where_terminal open_loop/reward/error_1"
    listed = {f"{source}/{name}" for source in ("replay", "held_out") for name in figures.split()}
    assert listed | {"eval/mean_reward"} <= read_lines(tmp_path / "metrics.jsonl")[-1].keys()
    assert any((tmp_path / "reports").glob("*.png")) == (videos == "eval")


@pytest.mark.parametrize(
    ("change", "message"),
    [("offline_updates=5", "episodes must be a path"), ("episodes=3", "but is 3"), ("n_timesteps=0", "at least 1")],
)
def test_offline_keys_that_do_not_fit_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        config.load("Pendulum-v1", changes=[change])
