"""Through the real `huggingface_hub`, against the stand-in of `tests/hub.py`."""

import io
import json
import re
import zipfile

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
from huggingface_hub import HfApi, ModelCard, constants
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer import Dreamer, make_env, push_to_hub
from sb3_dreamer.cli import main
from sb3_dreamer.experiments.folder import read_lines
from sb3_dreamer.experiments.playing import EVALUATION_SEED
from tests.cli.test_commands import train
from tests.hub import Handler
from tests.io.test_trust import edited, imported  # noqa: F401  (a fixture)
from tests.support import TINY, Samples, changed, tiny, training_state

no_video = pytest.mark.filterwarnings("ignore:The environment cannot be filmed")


def saved(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def test_a_pushed_run_has_the_usual_layout_and_comes_back_whole(hub, tmp_path, capsys):
    run = train(tmp_path / "run", f"replay_buffer_kwargs.folder={tmp_path / 'secret'}")
    main(["push", str(run), "me/swing", "--episodes=2", "--private", "--start-states"])
    files = hub.files("me/swing")
    assert {"dreamer-Pendulum-v1.zip", "config.json", "results.json", "replay.mp4", "README.md"} <= files.keys()
    assert "private" in json.dumps(hub.created["me/swing"])
    assert [name for name, data in files.items() if b"secret" in data] == []
    (video := tmp_path / "replay.mp4").write_bytes(files["replay.mp4"])
    assert len(imageio.mimread(video)) == 7
    # The run's own last evaluation has met the same episodes.
    returns, results = read_lines(run / "evaluations.jsonl")[-1]["returns"], json.loads(files["results.json"])
    assert (results["mean_reward"], results["std_reward"]) == pytest.approx((np.mean(returns), np.std(returns)))
    (result,) = ModelCard(files["README.md"].decode()).data.eval_results
    assert result.dataset_name == "Pendulum-v1"
    assert result.metric_value == f"{np.mean(returns):.2f} +/- {np.std(returns):.2f}"

    model = Dreamer.load("hf:me/swing")
    assert not changed(training_state(model), training_state(Dreamer.load(run / "model.zip")))
    model.adapt(lambda imagined: imagined.reward, 1)
    main(["enjoy", "hf:me/swing", "--no-render", f"--seed={EVALUATION_SEED}"])
    assert f"return {returns[0]:.4g} in 6 steps" in capsys.readouterr().out


@no_video
def test_a_script_pushes_its_model_with_its_statistics_and_keeps_its_data(hub, tmp_path):
    def make():
        return make_env("Pendulum-v1", time_limit=6, render_mode=None)

    env = VecNormalize(make_env(make, n_envs=1, seed=0))
    model = tiny(env, tensorboard_log=str(tmp_path)).learn(30)
    push_to_hub(model, "me/own", make(), n_eval_episodes=1)
    assert model.tensorboard_log == str(tmp_path)
    files, plain, state, total = hub.files("me/own"), make(), None, 0
    assert not any(
        "starts/" in name for name in zipfile.ZipFile(io.BytesIO(files["dreamer-Pendulum-v1.zip"])).namelist()
    )
    published = json.loads(files["config.json"])["attributes"]
    assert not {"_last_obs", "_last_original_obs", "ep_info_buffer"} & published.keys()
    observation = plain.reset(seed=EVALUATION_SEED)[0]
    for _ in range(6):
        action, state = model.predict(env.normalize_obs(observation), state, deterministic=True)
        observation, reward, *_ = plain.step(action)
        total += reward
    assert json.loads(files["results.json"])["mean_reward"] == pytest.approx(total)


def test_nothing_is_created_for_a_wrong_environment_or_name(hub, monkeypatch):
    with pytest.raises(ValueError, match="spaces do not match"):
        push_to_hub(tiny(), "me/wrong", Samples())
    with pytest.raises(ValueError, match="user/repository"):
        push_to_hub(tiny(), "nobody", "Pendulum-v1")
    assert not hub.created


@no_video
def test_a_refusal_by_the_hub_ends_the_command_with_its_message(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    run = train(tmp_path / "run", steps=8)
    with pytest.raises(SystemExit, match="401"):
        main(["push", str(run), "me/swing", "--episodes=1"])
    with pytest.raises(SystemExit, match="me/absent"):
        main(["enjoy", "hf:me/absent"])


@no_video
def test_a_runs_data_is_published_only_if_asked_and_a_private_push_is_never_public(hub, tmp_path):
    push = ["push", str(train(tmp_path / "run", steps=8)), "me/open", "--episodes=1"]
    main(push)
    assert not Dreamer.load("hf:me/open").start_states.size()
    with pytest.raises(SystemExit, match="exists and is public"):
        main([*push, "--private", "--start-states"])
    assert len(hub.commits["me/open"]) == 1


class Plant(Samples):
    def __init__(self, **options):
        super().__init__()


class Audited(gym.Wrapper):
    def __init__(self, env, **options):
        super().__init__(env)


gym.register("PrivatePlant-v0", Plant)


def contents(files):
    """All that is published, with archives unpacked."""
    archives = [zipfile.ZipFile(io.BytesIO(data)) for name, data in files.items() if name.endswith(".zip")]
    return b"".join([*files.values(), *(archive.read(name) for archive in archives for name in archive.namelist())])


@no_video
def test_text_in_the_environments_options_is_published_only_if_asked(hub, tmp_path):
    wrapper, run = f"{__name__}.Audited", tmp_path / "secret_run"
    entry = {
        "env_kwargs": {"token": "secret_1", "gains": [1, 2.5], "time_limit": 4, "files": {"/secret_2": 1}},
        "eval_env_kwargs": {"hosts": ["secret_3"]},
        "env_wrapper": [{wrapper: {"log": "/secret_4", "every": 2}}],
    }
    words = ["train", "--env=PrivatePlant-v0", f"--run-dir={run}", "--steps=8", "--eval-episodes=0", "--quiet", "--set"]
    main([*words, *(f"{key}={json.dumps(x)}" for key, x in (TINY | entry).items())])
    push = ["push", str(run), "me/plant", "--episodes=1", "--allow-pickle"]
    with pytest.warns(UserWarning, match="Not published.*env_kwargs.token"):
        main(push)
    files = hub.files("me/plant")
    assert b"secret" not in contents(files)
    assert b"`eval_env_kwargs.hosts`" in files["README.md"]
    given = json.loads(files["run.json"])["given"]
    assert given["env_kwargs"] == {"gains": [1, 2.5], "time_limit": 4}
    assert given["env_wrapper"] == [{wrapper: {"every": 2}}]
    main([*push, "--all-env-options"])
    assert set(re.findall(rb"secret_\w", contents(hub.files("me/plant")))) == {b"secret_%d" % i for i in range(1, 5)}


@no_video
def test_a_lost_connection_ends_the_command_with_a_message(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(Handler, "answer", lambda *_: None)
    with pytest.raises(SystemExit, match=f"connection to {hub.address} failed"):
        main(["push", str(train(tmp_path / "run", steps=8)), "me/swing", "--episodes=1"])


def test_a_name_may_give_the_file_and_the_revision_and_the_cache_serves_offline(hub, monkeypatch):
    first = hub.commit("me/many", {"a.zip": saved(tiny(horizon=2))})
    hub.commit("me/many", {"a.zip": saved(tiny(horizon=4)), "b.zip": saved(tiny(horizon=5))})
    names = [f"hf:me/many@{first}", "hf:me/many/a.zip", "hf:me/many/b.zip"]
    assert [Dreamer.load(name).horizon for name in names] == [2, 4, 5]
    for name, message in {"me/many": "Name one", "me/many/c.zip": "has no file", "many": "must have the form"}.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            Dreamer.load(f"hf:{name}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.commits.clear()
    assert Dreamer.load("hf:me/many/b.zip").horizon == 5


def test_a_strangers_model_does_not_choose_where_we_write(hub, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    paths = {"tensorboard_log": str(theirs / "logs"), "replay_buffer_kwargs": {"folder": str(theirs / "rows")}}
    file = edited(tiny(), lambda data: data["attributes"].update(paths))
    hub.commit("they/model", {"model.zip": file.getvalue()})
    (mailed := tmp_path / "mailed.zip").write_bytes(file.getvalue())
    Dreamer.load("hf:they/model", "Pendulum-v1", allow_pickle=True).learn(4)
    Dreamer.load(HfApi().hf_hub_download("they/model", "model.zip"), "Pendulum-v1").learn(4)
    Dreamer.load(mailed, "Pendulum-v1", keep_paths=False).learn(4)
    main(["enjoy", str(mailed), "--env=Pendulum-v1", "--no-render"])
    train(tmp_path / "run", f"start_from={mailed}", steps=4)
    assert not theirs.exists()
    options = {"tensorboard_log": str(ours / "logs"), "replay_buffer_kwargs": {"folder": ours / "rows"}}
    Dreamer.load("hf:they/model", "Pendulum-v1", **options).learn(4)
    Dreamer.load(mailed, "Pendulum-v1").learn(4)
    assert [sorted(path.name for path in folder.iterdir()) for folder in (ours, theirs)] == [["logs", "rows"]] * 2


def test_a_strangers_repository_runs_no_code(hub, tmp_path, imported):  # noqa: F811
    naming = {"replay_buffer_kwargs": {"sampler_class": "planted.Sampler"}}
    hub.commit("they/model", {"model.zip": edited(tiny(), lambda data: data["attributes"].update(naming)).getvalue()})
    with pytest.raises(ValueError, match="allow_pickle"):
        Dreamer.load("hf:they/model")
    with pytest.raises(SystemExit, match="allow_pickle"):
        train(tmp_path / "run", "start_from=hf:they/model")
    record = {"format": "sb3-dreamer run", "format_version": 2, "env": "Pendulum-v1", "given": {}}
    for change in ({"env": "planted:Pendulum-v1"}, {"given": {"env_wrapper": "planted"}}):
        hub.commit("they/run", {"model.zip": saved(tiny()), "run.json": json.dumps(record | change).encode()})
        with pytest.raises(SystemExit, match="--allow-pickle"):
            main(["enjoy", "hf:they/run", "--no-render"])
    assert not imported()


def test_a_run_starts_from_a_shared_model_and_resumes_without_it(hub, tmp_path):
    source = tiny(gamma=0.9).learn(40)
    source.save(file := io.BytesIO(), include=["replay_buffer"])
    hub.commit("they/model", {"model.zip": file.getvalue()})
    changes = "start_from=hf:they/model", "env_kwargs.g=13"
    model = Dreamer.load(train(tmp_path / "run", *changes, steps=4) / "model.zip")
    # With the old replay, these steps would have brought an update.
    assert not changed(training_state(model), training_state(source))
    assert (model.num_timesteps, model.trainer.lifetime_steps, model.gamma) == (4, 4, 0.9)
    hub.commits.clear()
    model = Dreamer.load(train(tmp_path / "run", *changes, steps=20) / "model.zip")
    assert (model.num_timesteps, model.gamma) == (20, 0.9)
    assert changed(training_state(model), training_state(source))
    with pytest.raises(SystemExit, match="began with start_from"):
        train(tmp_path / "run", steps=30)
