"""What a run's config may add to its environment, and what its saved models can do."""

import io
import re
import shutil

import gymnasium as gym
import numpy as np
import pytest

from sb3_dreamer import Dreamer, ResumeCallback
from sb3_dreamer.cli import main
from sb3_dreamer.experiments.folder import read_lines
from sb3_dreamer.training import persistence
from tests.cli.test_commands import train
from tests.support import Counter, changed, tiny, training_state


class Paying(gym.Wrapper):
    def __init__(self, env, reward):
        super().__init__(env)
        self.reward = reward

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, self.reward, terminated, truncated, info | {"wear": 7, "note": "text"}


PAYING = f"{{{__name__}.Paying: {{reward: 3}}}}"


def test_wrappers_apply_in_order_to_training_evaluation_and_enjoy(tmp_path, capsys):
    wrappers = f"env_wrapper=[{PAYING}, {{gymnasium.wrappers.ClipReward: {{max_reward: 2}}}}]"
    changes = wrappers, "monitor_kwargs=dict(info_keywords=('wear', 'note'))"
    train(tmp_path, *changes, steps=10)
    last = [row for row in read_lines(train(tmp_path, *changes, steps=20) / "metrics.jsonl") if "time/fps" in row][-1]
    assert [last[key] for key in ("rollout/ep_rew_mean", "eval/mean_reward", "rollout/ep_wear_mean")] == [12, 12, 7]
    with pytest.raises(SystemExit, match="--allow-pickle"):
        main(["enjoy", str(tmp_path), "--no-render"])
    main(["enjoy", str(tmp_path), "--no-render", "--allow-pickle"])
    assert "return 12 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("env_wrapper=absent.Wrapper", "cannot be imported"),
        ("env_wrapper=[json.loads]", "must be a subclass of Wrapper"),
        (f"env_wrapper={__name__}.Paying", "missing a required argument: 'reward'"),
        ("monitor_kwargs.filename=x", "info_keywords"),
        ("monitor_kwargs.info_keywords=wear", "info_keywords"),
        ("monitor_kwargs.info_keywords=[wear]", "names ['wear'], but an episode's last info"),
        ("start_from=absent", "There is no model at absent"),
    ],
)
def test_a_faulty_entry_is_named(tmp_path, change, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        train(tmp_path, change)


def test_a_runs_models_adapt_and_dream_as_they_would_with_the_replay(tmp_path):
    whole = ResumeCallback(train(tmp_path) / "checkpoints").load()
    shutil.rmtree(tmp_path / "checkpoints")
    model, dreams = Dreamer.load(tmp_path / "model.zip"), []
    for each in (whole, model):
        each.adapt(lambda imagined: -imagined.reward, 2)
        (dream := each.dream_env(2)).seed(0)
        dreams.append(dream.reset())
    assert not changed(training_state(whole), training_state(model))
    np.testing.assert_equal(*dreams)
    assert not model.replay_buffer.size()
    model.save(file := io.BytesIO())
    for source in (file, tmp_path / "best_model.zip"):
        Dreamer.load(source).dream_env().reset()


def test_start_states_are_the_newest_rows_and_give_way_to_a_new_replay(monkeypatch):
    monkeypatch.setattr(persistence, "_START_BYTES", 0)
    tiny(Counter()).learn(90).save(file := io.BytesIO(), include=["start_states"])
    model = Dreamer.load(file, Counter(name=1), new_run=True)
    assert set(model.start_states.sample(200).observation["observation"][..., 1].flat) == {25, 26, 27, 28, 29}
    assert (model.learn(8).start_states.sample(50).observation["observation"][..., 0] == 1).all()


def test_start_states_load_without_the_replays_folder(tmp_path):
    model = tiny(replay_buffer_kwargs={"folder": str(tmp_path / "rows")}).learn(8)
    model.save(file := io.BytesIO(), include=["start_states"])
    del model
    shutil.rmtree(tmp_path / "rows")
    assert Dreamer.load(file).start_states.size() == 8
    assert not (tmp_path / "rows").exists()
