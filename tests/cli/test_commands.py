import csv
import json
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.cli import main
from sb3_dreamer.experiments import config, curves, playing
from sb3_dreamer.experiments.document import Document
from sb3_dreamer.experiments.folder import read_lines
from tests.support import TINY, Samples, tiny

SMALL = [f"{key}={json.dumps(value)}" for key, value in TINY.items()]
OFTEN = ["--eval-every=20", "--eval-episodes=2", "--log-every=10", "--checkpoint-every=20", "--quiet"]


def train(folder, *more, steps=40, videos="none"):
    arguments = ["--env=Pendulum-v1", f"--run-dir={folder}", f"--steps={steps}", f"--videos={videos}", *OFTEN]
    main(["train", *arguments, "--set", *SMALL, "env_kwargs.time_limit=6", *more])
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    names = "names.observation=[cos, sin, <b>speed]"
    return train(tmp_path_factory.mktemp("runs") / "<b>&", names, "--save-episodes", videos="all")


@pytest.fixture
def run(finished, tmp_path):
    """A run that has been moved."""
    return shutil.copytree(finished, tmp_path / "moved")


def test_a_run_leaves_all_that_it_promises(run):
    metrics, evaluations = read_lines(run / "metrics.jsonl"), read_lines(run / "evaluations.jsonl")
    assert [row["steps"] for row in metrics if "time/fps" in row] == [10, 20, 30, 40]
    assert all(row["time/memory_mb"] > 50 for row in metrics if "time/fps" in row)
    assert [(row["steps"], row["lengths"]) for row in evaluations] == [(20, [6, 6]), (40, [6, 6])]
    assert Dreamer.load(run / "model.zip").num_timesteps == 40
    assert (
        Dreamer.load(run / "best_model.zip").num_timesteps == max(evaluations, key=lambda x: x["mean_return"])["steps"]
    )
    assert json.loads((run / "run.json").read_text())["versions"]["torch"] == torch.__version__
    assert list((run / "tensorboard").iterdir())
    assert {path.name for path in (run / "videos").iterdir()} == {"eval_20.gif", "eval_40.gif", "train_20.gif"}
    assert Image.open(run / "videos" / "eval_40.gif").n_frames > 3
    rewards = np.load(run / "episodes" / "0000000040_1.npz")["rewards"]
    assert rewards.sum() == pytest.approx(evaluations[1]["returns"][1])


def test_the_resolved_config_gives_the_same_run(run, tmp_path):
    again = tmp_path / "again"
    main(
        ["train", "--env=Pendulum-v1", f"--run-dir={again}", f"--config={run / 'config.yml'}", "--videos=none", *OFTEN]
    )
    first, second = (Dreamer.load(folder / "model.zip") for folder in (run, again))
    assert first.settings == second.settings
    assert (first.policy.parameters_to_vector() == second.policy.parameters_to_vector()).all()


def test_steps_is_the_total_and_a_resumed_run_forgets_what_followed_its_checkpoint(run):
    before = (run / "metrics.jsonl").read_text()
    assert (train(run) / "metrics.jsonl").read_text() == before
    (run / "metrics.jsonl").write_text(before + '{"steps": 50, "lost": 1}\n{"steps": 6')
    train(run, steps=60)
    rows = [row for row in read_lines(run / "metrics.jsonl") if "time/fps" in row or "lost" in row]
    assert [row["steps"] for row in rows] == [10, 20, 30, 40, 50, 60]
    assert read_lines(run / "metrics.abandoned.jsonl") == [{"steps": 50, "lost": 1}]
    assert rows[4]["time/seconds"] >= rows[3]["time/seconds"]
    assert Dreamer.load(run / "model.zip")._n_updates == tiny().learn(60)._n_updates


def test_a_changed_setting_is_applied_and_one_that_is_dropped_goes_back(run):
    train(run, "gamma=0.5", "learning_rate=lin_1e-3", "actor_critic_kwargs.slow_rate=1", "n_envs=2", steps=50)
    model = Dreamer.load(run / "model.zip")
    assert (model.gamma, model.settings.actor_critic_kwargs.slow_rate, model.n_envs) == (0.5, 1, 2)
    assert model.lr_schedule(0.5) == pytest.approx(5e-4)
    model = Dreamer.load(train(run, steps=60) / "model.zip")
    assert (model.settings, model.lr_schedule(0.5)) == (tiny().settings, tiny().learning_rate)
    earlier = json.loads((run / "run.json").read_text())["earlier"]
    assert [(part["until_steps"], part["given"].get("gamma")) for part in earlier] == [(40, None), (50, 0.5)]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["policy_kwargs.units=9"], r"--set policy_kwargs.units=9: policy_kwargs\['units'\] cannot change"),
        (["--env=MountainCarContinuous-v0"], "holds a run on Pendulum-v1"),
        (["policy=CnnPolicy"], "Observation spaces do not match"),
    ],
)
def test_a_change_that_cannot_be_applied_is_refused_and_nothing_is_lost(run, more, message):
    before = contents(run)
    with pytest.raises(SystemExit, match=message):
        train(run, *more, steps=50)
    assert contents(run) == before


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("deleted", [None, "checkpoints", "checkpoints/*.zip"])
@pytest.mark.parametrize("other", ["gamma=0.5", "--seed=1", "env_kwargs.g=3", "policy_kwargs.optimizer_kwargs.eps=1"])
def test_a_finished_run_is_not_passed_off_as_one_with_other_settings(run, deleted, other):
    for path in run.glob(deleted or "nothing"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = contents(run)
    with pytest.raises(SystemExit, match=f"finished run with another {re.search('[a-z_]+', other)[0]}"):
        train(run, other)
    assert contents(run) == before


def test_a_run_without_its_checkpoints_is_finished_or_refused_and_never_started_over(run):
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    main(["train", "--env=Pendulum-v1", f"--run-dir={run}", f"--config={run / 'config.yml'}", "--quiet"])
    for _ in range(2):
        with pytest.raises(SystemExit, match="its checkpoints are gone"):
            train(run, steps=60)
        assert contents(run) == before
        (run / "model.zip").unlink(missing_ok=True)
        before.pop(run / "model.zip", None)


def test_the_best_model_of_steps_that_a_crash_has_cost_is_kept(run):
    with (run / "evaluations.jsonl").open("a") as file:
        file.write('{"steps": 45, "mean_return": 1.0}\n')
    (run / "best_model.zip").write_text("the best")
    (run / "evaluations.jsonl").write_text(
        (run / "evaluations.jsonl").read_text().replace('return": -', 'return": -99')
    )
    train(run, steps=50)
    assert [row["steps"] for row in read_lines(run / "evaluations.jsonl")] == [20, 40, 50]
    assert (run / "best_model.zip").read_text() == "the best"


def test_a_run_that_ends_with_a_whole_rollout_is_evaluated_once_at_its_end(tmp_path):
    train(tmp_path, "train_freq=[1, episode]", steps=14)
    assert [row["steps"] for row in read_lines(tmp_path / "evaluations.jsonl")] == [18]


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "model.zip").write_text("mine")
    with pytest.raises(SystemExit, match="is not a run's folder"):
        train(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model.zip"]


@pytest.mark.parametrize("shown", [["--no-render"], ["--video=film.gif"], []])
def test_enjoy_plays_what_the_evaluation_played(run, shown, monkeypatch, capsys):
    monkeypatch.chdir(run)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    main(["enjoy", str(run), f"--seed={2**30}", *shown])
    assert f"return {read_lines(run / 'evaluations.jsonl')[-1]['returns'][0]:.4g} in 6 steps" in capsys.readouterr().out
    assert (run / "film.gif").exists() == ("--video=film.gif" in shown)


@pytest.mark.parametrize("deterministic", [True, False])
def test_an_evaluation_samples_its_actions_if_asked(deterministic, tmp_path):
    train(tmp_path, f"deterministic_eval={deterministic}", "--save-episodes", steps=2)
    env = make_env("Pendulum-v1", time_limit=6)
    by_modes = playing.play(Dreamer.load(tmp_path / "model.zip"), env, 2**30).reward
    assert np.array_equal(np.load(min((tmp_path / "episodes").iterdir()))["rewards"], by_modes) == deterministic


def test_an_environment_that_looks_its_actions_up_is_evaluated(tmp_path):
    train(tmp_path, "--env=FrozenLake-v1", steps=20)
    assert len(read_lines(tmp_path / "evaluations.jsonl")[0]["returns"]) == 2


def test_an_episode_is_cut_only_if_it_has_no_time_limit(monkeypatch):
    monkeypatch.setattr("sb3_dreamer.envs.wrappers._MOST_STEPS", 8)
    model = tiny(Samples())
    with pytest.warns(UserWarning, match="cut after 8 steps"):
        assert len(playing.play(model, Samples(length=None), 0).reward) == 8
    assert len(playing.play(model, make_env(Samples(length=None), time_limit=12), 0).reward) == 12


def test_enjoy_needs_the_environment_of_a_lone_model(tmp_path, capsys):
    tiny("CartPole-v1").save(tmp_path / "lone")
    with pytest.raises(SystemExit, match="Pass --env"):
        main(["enjoy", str(tmp_path / "lone.zip")])
    main(["enjoy", str(tmp_path / "lone.zip"), "--env=CartPole-v1", "--no-render", "--episodes=2"])
    assert "Episode 2" in capsys.readouterr().out


def test_plot_joins_seeds_and_tells_settings_apart(run, capsys):
    train(run.parent / "seed", "--seed=1")
    train(run.parent / "other", "gamma=0.5")
    axes = curves.figure(list(curves.read_curves(run.parent, "eval/mean_reward")), "eval/mean_reward").axes[0]
    lines = {line.get_label(): line.get_ydata() for line in axes.lines if not line.get_label().startswith("_")}
    returns = [[row["mean_return"] for row in read_lines(x / "evaluations.jsonl")] for x in (run, run.parent / "seed")]
    assert lines.keys() == {"Dreamer (2 seeds)", "gamma=0.5 (1 seed)"}
    assert lines["Dreamer (2 seeds)"] == pytest.approx(np.mean(returns, 0))
    main(["plot", str(run.parent), str(run), "--against=seconds", f"--output={run / 'plot.png'}"])
    assert "3 runs are drawn" in capsys.readouterr().out
    assert Image.open(run / "plot.png").size == (450, 325)
    with pytest.raises(SystemExit, match="Did you mean 'train/kl'"):
        main(["plot", str(run), "--metric=train/k"])


def test_published_scores_stand_at_the_agents_steps():
    curve = curves.Curve("dm_control/walker-walk-v0", True, 2, {}, *np.array([[0, 50_000]] * 3))
    published = curves.figure([curve], "return", with_published=True).axes[0].lines[1]
    assert (published.get_label(), *published.get_xydata()[-1]) == ("DreamerV3, published", 50_000, 639)


def test_the_report_is_one_page_in_which_names_stay_text(finished, tmp_path):
    main(["report", str(finished), f"--output={tmp_path / 'report.html'}"])
    page = (tmp_path / "report.html").read_text("utf-8")
    sections = ["Returns", "Checks", "Actions over an episode", "Videos", "Dreams", "Error of each entry"]
    sections += ["Open-loop accuracy", "Training", "Diagnostics", "Cost"]
    assert re.findall("<h2>(.*?)</h2>", page)[1:11] == sections
    assert "<td>&lt;b&gt;speed</td>" in page
    last = next(
        row for row in read_lines(finished / "metrics.jsonl")[::-1] if "held_out/open_loop/reward/error_2" in row
    )
    error, baseline, coverage = (last[f"held_out/open_loop/reward/{x}_2"] for x in ("error", "baseline", "coverage"))
    assert f"<td>reward</td><td>2</td><td>{error:.3g}</td><td>{baseline:.3g}</td><td>{coverage:.0%}</td>" in page
    assert set(re.findall(r'src="(.{10})', page)) == {"data:image"}
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page


def test_export_writes_the_runs_policy(run):
    main(["export", str(run), str(run / "policy.pt2")])
    model, observation = Dreamer.load(run / "model.zip"), torch.rand(1, 3)
    action, _ = torch.export.load(run / "policy.pt2").module()(observation, torch.zeros(1, 20), torch.tensor([True]))
    assert action.numpy() == pytest.approx(model.predict(observation.numpy(), deterministic=True)[0], abs=1e-6)


EXAMPLES = {
    "dm_control/*": "dm_control/cartpole-swingup-v0",
    "MiniGrid-*": "MiniGrid-DoorKey-5x5-v0",
    "BabyAI-*": "BabyAI-GoToRedBall-v0",
    "MinAtar/*": "MinAtar/Breakout-v1",
    "atari": "ALE/Pong-v5",
    "vizdoom/*": "vizdoom/Basic-v1",
    "Crafter*": "CrafterReward-v1",
}
RENDERED = ("dm_control_pixels", "dm_control_distractors")
BY_NAME_ONLY = (*RENDERED, "dm_control_exploration", "atari100k_fast", "crafter_fast", "minatar_recipe")


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        pytest.param(path.stem, entry, marks=[pytest.mark.render] * (path.stem in RENDERED))
        for path in sorted(config.SHIPPED.glob("*.yml"))
        for entry in Document(path.read_bytes(), path.name).entries()
    ],
)
def test_every_shipped_config_builds_and_steps(name, entry, tmp_path):
    env_id = EXAMPLES.get(entry, entry)
    short = [
        "--steps=8",
        "--eval-episodes=0",
        "--set",
        "learning_starts=5",
        "batch_size=2",
        "batch_length=4",
        "train_ratio=2",
    ]
    main(["train", f"--env={env_id}", f"--config={name}", f"--run-dir={tmp_path}", "--quiet", *short])
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["steps"] == 8
    assert Dreamer.load(tmp_path / "model.zip")._n_updates == 1
    if name not in BY_NAME_ONLY:
        assert config.load(env_id).values == config.load(env_id, name).values


def zoo(folder, command, env_id, *more):
    main(["zoo", command, "--env", env_id, "-f", str(folder), "--verbose", "0", *more])


@pytest.mark.parametrize("env_id", ["dm_control/cartpole-swingup-v0", "MiniGrid-Empty-5x5-v0"])
def test_the_real_zoo_trains_continues_and_enjoys(tmp_path, env_id, capsys):
    file, name = tmp_path / "my.yml", env_id.replace("/", "-")
    file.write_text(json.dumps({"default": TINY | {"learning_rate": "lin_1e-3", "env_kwargs": {"time_limit": 5}}}))
    common = ["-conf", str(file), "-n", "20", "--eval-freq", "20", "--eval-episodes", "1", "--save-replay-buffer"]
    zoo(tmp_path, "train", env_id, *common)
    first, second = (tmp_path / "dreamer" / f"{name}_{n}" for n in (1, 2))
    assert np.load(first / "evaluations.npz")["ep_lengths"].tolist() == [[5]]
    zoo(tmp_path, "train", env_id, *common, "-i", str(first / f"{name}.zip"))
    assert [Dreamer.load(x / f"{name}.zip")._n_updates for x in (first, second)] == [3, 8]
    zoo(tmp_path, "enjoy", env_id, "--no-render", "-n", "10", "--verbose", "1")
    assert "Mean episode length: 5.00" in capsys.readouterr().out
    assert "zoo" not in repr(gym.registry[env_id].entry_point)


def test_the_real_zoo_searches_in_threads_and_trains_with_a_trials_settings(tmp_path, capsys):
    (tmp_path / "my.yml").write_text(json.dumps({"CartPole-v1": TINY | {"env_kwargs": {"time_limit": 3}}}))
    common = ["-conf", str(tmp_path / "my.yml"), "--storage", str(tmp_path / "study.log"), "--study-name", "tuning"]
    search = ["--optimize", "--n-trials", "3", "--n-jobs", "2", "--no-optim-plots", "--eval-episodes", "1"]
    zoo(tmp_path, "train", "CartPole-v1", *common, "-n", "12", *search)
    assert "Number of finished trials:  3" in capsys.readouterr().out
    with next((tmp_path / "dreamer").glob("report_*.csv")).open() as file:
        trials = list(csv.DictReader(file))
    assert [(trial["state"], trial["value"]) for trial in trials] == [("COMPLETE", "3.0")] * 3
    zoo(tmp_path, "train", "CartPole-v1", *common, "-n", "2", "--trial-id", "1")
    model = Dreamer.load(next(tmp_path.glob("dreamer/*/CartPole-v1.zip")))
    for name in ("learning_rate", "gamma", "horizon", "batch_length", "train_ratio"):
        assert getattr(model.settings, name) == pytest.approx(float(trials[1][f"params_{name}"]))
