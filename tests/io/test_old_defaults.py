"""Each variant of the default agent that format 1 holds opens whole, answers as it did, and trains on."""

import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from sb3_dreamer import Dreamer, ResumeCallback, cli
from sb3_dreamer.experiments.folder import read_lines
from tests.saving.old_defaults import ENVS, STEPS, answers, episode_start, train

pytestmark = pytest.mark.filterwarnings("ignore:The model was trained with actor_critic_kwargs")
DATA = Path(__file__).parents[1] / "data" / "defaults_1"
UPDATES = 44
each_model = pytest.mark.parametrize("name", ENVS)


def opened(name):
    model = Dreamer.load(DATA / f"{name}.zip", ENVS[name](), device="cpu")
    model.load_replay_buffer(DATA / f"{name}.pkl")
    return model


def saved_column(name, column):
    with zipfile.ZipFile(DATA / f"{name}.pkl") as archive:
        columns = json.loads(archive.read("header.json"))["columns"]
        index, dtype = next((i, dtype) for i, (key, _, dtype) in enumerate(columns) if key == column)
        return np.frombuffer(archive.read(f"{index}.bin"), dtype)


@each_model
def test_it_acts_and_predicts_as_it_did_also_when_it_is_saved_again(name):
    model, recorded = opened(name), np.load(DATA / f"{name}.npz")
    model.save(again := io.BytesIO())
    for each in (model, Dreamer.load(again, device="cpu")):
        found = answers(each, *episode_start(name))
        assert found.keys() == recorded.keys()
        for key, values in found.items():
            np.testing.assert_allclose(values, recorded[key], atol=1e-4, rtol=1e-4, err_msg=key)


@each_model
def test_its_counters_and_its_replay_are_whole(name):
    model = opened(name)
    assert (model.num_timesteps, model._n_updates, model.replay_buffer.size()) == (STEPS, UPDATES, STEPS)
    rewards = np.concatenate([episode.reward for episode in model.replay_buffer.episodes()])
    np.testing.assert_array_equal(rewards, saved_column(name, "reward")[~saved_column(name, "is_first")])


@each_model
def test_it_trains_on_from_its_optimisers_state(name):
    model = opened(name)
    before = torch.tensor(model.policy.parameters_to_vector())
    model.learn(24, reset_num_timesteps=False)
    after = torch.tensor(model.policy.parameters_to_vector())
    assert model._n_updates == UPDATES + 6
    assert max(int(optimizer.steps) for optimizer in model.learner.optimizers.values()) == UPDATES + 6
    assert 0 < (after - before).norm() < 0.2 * before.norm()


def test_a_run_plays_as_it_did_and_resumes(tmp_path, capsys):
    run = shutil.copytree(DATA / "run", tmp_path / "run")
    before = read_lines(run / "evaluations.jsonl")
    cli.main(["enjoy", str(run), "--no-render", f"--seed={2**30}"])
    played = float(re.search(r"return (\S+)", capsys.readouterr().out)[1])
    assert played == pytest.approx(before[-1]["mean_return"], rel=1e-3)
    train(run, STEPS + 24)
    assert read_lines(run / "evaluations.jsonl")[:-1] == before
    model = ResumeCallback(run / "checkpoints").load()
    assert (model._n_updates, model.replay_buffer.size()) == (UPDATES + 6, STEPS + 24)


def test_a_run_takes_a_setting_that_it_is_given_although_that_is_todays_default(tmp_path):
    run = shutil.copytree(DATA / "run", tmp_path / "run")
    assert not Dreamer.load(run / "model.zip").settings.schedule_kwargs.pipelined
    train(run, STEPS + 8, "schedule_kwargs.pipelined=true")
    assert Dreamer.load(run / "model.zip").settings.schedule_kwargs.pipelined


@pytest.mark.parametrize(("fixtures", "steps"), [("defaults_1", STEPS), ("format_1", 40)])
def test_a_finished_runs_own_config_is_no_change(tmp_path, fixtures, steps):
    run = shutil.copytree(DATA.with_name(fixtures) / "run", tmp_path / "run")
    cli.main(["train", "--env=Pendulum-v1", f"--run-dir={run}", f"--config={run / 'config.yml'}", "--quiet"])
    assert Dreamer.load(run / "model.zip").num_timesteps == steps
