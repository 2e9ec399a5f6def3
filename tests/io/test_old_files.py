"""Files of every released format open whole, act as they did, and train on.

Those under tests/data/format_N are never rewritten. When a format is released, `python -m tests.io.test_old_files`
adds its folder.
"""

import base64
import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import sb3_dreamer
from sb3_dreamer import Dreamer, cli
from sb3_dreamer.experiments.folder import read_lines
from sb3_dreamer.io import migrate
from sb3_dreamer.io.files import FORMAT_VERSION
from tests import extensions
from tests.support import Samples, stored, tiny, tiny_arguments

pytestmark = pytest.mark.filterwarnings("ignore:The model was trained with actor_critic_kwargs")
DATA = Path(__file__).parents[1] / "data"
SMALL = {"policy_kwargs": {"optimizer_kwargs": {"precondition_every": 4}}, "model_kwargs": {"bins": 5}}


def environment():
    seen = {
        "eye": spaces.Box(0, 255, (16, 16, 1), np.uint8),
        "arm": spaces.Box(-1, 1, (2,)),
        "say": spaces.Text(2, charset="ab"),
    }
    return Samples(spaces.Dict(seen), spaces.Dict({"grip": spaces.Discrete(3), "move": spaces.Box(2, 6, (2,))}))


def behaviour(model):
    """Actions, values and states on the stored observations, which no library's generator can change."""
    episode, state, figures = next(model.replay_buffer.episodes()), None, []
    observations = model.policy.observation_codec.decode(episode.observation)
    for t in range(len(episode.reward)):
        action, state = model.predict({key: x[t] for key, x in observations.items()}, state, deterministic=True)
        figures += [*action["move"], action["grip"], *model.value(state), *state[0][0]]
    return np.array([*figures, *stored(model, "action").ravel()], float)


def train(folder, steps):
    settings = [f"{key}={json.dumps(value)}" for key, value in tiny_arguments(**SMALL).items()]
    often = ["--eval-every=20", "--eval-episodes=1", "--checkpoint-every=30", "--videos=none", "--quiet"]
    where = ["--env=Pendulum-v1", f"--run-dir={folder}", f"--steps={steps}", "--device=cpu"]
    cli.main(["train", *where, *often, "--set", *settings, "env_kwargs.time_limit=6"])


def opened(folder):
    model = Dreamer.load(folder / "model.zip", environment(), device="cpu")
    model.load_replay_buffer(folder / "replay.pkl")
    return model


def write_fixtures(folder):
    policy = SMALL["policy_kwargs"] | {"image_depth": 1}
    options = {"exploration": "disag", "exploration_kwargs": {"members": 2}, "policy_kwargs": policy}
    model = tiny(environment(), **SMALL | options).learn(40)
    model.save(folder / "model.zip")
    model.save_replay_buffer(folder / "replay.pkl")
    np.save(folder / "behaviour.npy", behaviour(model))
    extensions.write_fixtures(folder)
    train(folder / "run", 40)
    shutil.rmtree(folder / "run" / "tensorboard")


@pytest.fixture(params=sorted(path.name for path in DATA.glob("format_*")))
def folder(request, tmp_path):
    return shutil.copytree(DATA / request.param, tmp_path / "copy")


def test_a_saved_model_and_replay_act_as_they_did_and_resume(folder):
    model = opened(folder)
    np.testing.assert_allclose(behaviour(model), np.load(folder / "behaviour.npy"), atol=1e-4)
    assert (model.num_timesteps, model._n_updates, model.replay_buffer.size()) == (40, 8, 40)
    model.learn(20, reset_num_timesteps=False)
    assert {int(optimizer.steps) for optimizer in model.learner.optimizers.values()} == {13}


def resumed(folder, name, **options):
    model = Dreamer.load(folder / f"{name}.zip", extensions.Ring(), device="cpu", **options)
    np.testing.assert_allclose(extensions.responses(model), np.load(folder / f"{name}.npy"), atol=1e-4)
    model.load_replay_buffer(folder / f"{name}_replay.pkl")
    assert model.learn(20, log_interval=None, reset_num_timesteps=False)._n_updates == 13
    return model


@pytest.mark.parametrize("pickled", [False, True], ids=["custom_objects", "allow_pickle"])
def test_a_saved_model_with_a_users_classes_acts_as_it_did_and_resumes(folder, pickled):
    python = zipfile.ZipFile(folder / "own.zip").read("system_info.txt").decode().partition("Python: ")[2]
    if pickled and not python.startswith("{}.{}.".format(*sys.version_info)):
        pytest.skip("A pickled class holds bytecode, which only its own version of Python runs.")
    model = resumed(folder, "own", **{"allow_pickle": True} if pickled else {"custom_objects": extensions.CLASSES})
    assert (model.policy.calls, model.replay_buffer.added, model.replay_buffer.sampled) == (4, 20, 5)
    assert {"train/guess_loss", "train/embedding_loss"} <= model.logger.name_to_value.keys()


def test_the_modules_that_old_pickles_name_are_found(folder):
    data = zipfile.ZipFile(folder / "own.zip").read("data").decode()
    pickles = b"".join(map(base64.b64decode, re.findall(r'"bytes": "(.*?)"', data)))
    modules = {name.decode() for name in re.findall(rb"sb3_dreamer[a-z_.]*", pickles)}
    assert len(modules) == 8
    assert set(map(migrate.module_of, modules)) <= sys.modules.keys()


def test_a_saved_model_with_action_masks_acts_as_it_did_and_resumes(folder):
    episodes = list(resumed(folder, "masked").replay_buffer.episodes())
    assert sum(len(episode.reward) for episode in episodes) == 60
    assert all(np.diff(episode.observation["observation"][:, 0]).all() for episode in episodes)


def test_the_counters_of_a_saved_model_reach_its_trainer(folder):
    model = Dreamer.load(folder / "model.zip", device="cpu")
    counters = {"lifetime_steps": 40, "n_updates": 8, "update_credit": 0.25, "updates_due": 0, "started": True}
    assert counters.items() <= model.trainer.state_dict().items()
    assert not {f"_{name}" for name in counters} & vars(model).keys()


def test_a_saved_run_plays_as_it_did_and_resumes(folder, capsys):
    run = folder / "run"
    before = read_lines(run / "evaluations.jsonl")
    cli.main(["enjoy", str(run), "--no-render", f"--seed={2**30}"])
    played = float(re.search(r"return (\S+)", capsys.readouterr().out)[1])
    assert played == pytest.approx(before[-1]["mean_return"], rel=1e-3)
    train(run, 60)
    assert read_lines(run / "evaluations.jsonl")[:-1] == before
    assert Dreamer.load(run / "model.zip")._n_updates == 13
    assert sb3_dreamer.ResumeCallback(run / "checkpoints").load().replay_buffer.size() == 60


if __name__ == "__main__":
    (current := DATA / f"format_{FORMAT_VERSION}").mkdir()
    write_fixtures(current)
