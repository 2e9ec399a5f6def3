"""The environments that the zoo gets from us are those that it makes without us."""

from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import make_vec_env

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.cli import main
from sb3_dreamer.experiments import config
from sb3_dreamer.experiments.keys import ZOO_ONLY_KEYS
from tests.support import TINY, Counter

ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"
TIME = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
SKIP = {"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}
CARTPOLE = "dm_control/cartpole-swingup-v0"


@pytest.fixture
def rl_zoo3():
    """Not imported at collection, since it replaces Gymnasium's `TimeLimit` for every test that follows."""
    return pytest.importorskip("rl_zoo3")


@pytest.fixture
def zoo(tmp_path, rl_zoo3):
    def run(command, env_id, *more, entry=None, name="default"):
        if entry is not None:
            (tmp_path / "my.yml").write_text(yaml.safe_dump({name: TINY | {"buffer_size": 100} | entry}))
            more = "-conf", tmp_path / "my.yml", "--eval-freq", -1, *more
        more = ("--no-render", *more) if command == "enjoy" else more
        main(list(map(str, ["zoo", command, "--env", env_id, "-f", tmp_path, "-n", 4, "--seed", 1, *more])))

    return run


@pytest.fixture
def seen(monkeypatch, rl_zoo3):
    """For each environment that the zoo makes from now on, what it gives on a few steps."""
    made = []

    def recorded(make, **options):
        made.append(trace(make_vec_env(make, **options | {"monitor_dir": None})))
        return make_vec_env(make, **options)

    for module in ("exp_manager", "utils"):
        monkeypatch.setattr(f"rl_zoo3.{module}.make_vec_env", recorded)
    return made


def trace(env):
    env.action_space.seed(0)
    steps = [env.reset(), *(env.step(np.array([env.action_space.sample()]))[:3] for _ in range(5))]
    env.close()
    return steps


@pytest.mark.parametrize(
    ("env_id", "entry"),
    [
        ("PongNoFrameskip-v4", {"env_wrapper": [ATARI], "frame_stack": 2, "policy": "CnnPolicy"}),
        ("ALE/Pong-v5", {"env_wrapper": [{ATARI: {"noop_max": 0}}], "env_kwargs": {"frameskip": 1}}),
        ("MiniGrid-Empty-5x5-v0", {"env_wrapper": "minigrid.wrappers.FlatObsWrapper"}),
        ("Pendulum-v1", {"env_wrapper": [TIME, {"rl_zoo3.wrappers.HistoryWrapper": {"horizon": 2}}]}),
        (CARTPOLE, {"env_wrapper": [SKIP]}),
        (CARTPOLE, {"env_kwargs": {"suite_preprocessing": False}}),
        ("CartPoleNoVel-v1", {}),
    ],
)
def test_training_and_playing_are_in_the_plain_zoos_environment(zoo, rl_zoo3, seen, env_id, entry):
    zoo("train", env_id, entry=entry)
    zoo("enjoy", env_id)
    options = {key: x for key, x in entry.get("env_kwargs", {}).items() if key != "suite_preprocessing"}
    wrapper = rl_zoo3.get_wrapper_class(entry)
    plain = make_vec_env(gym.spec(env_id).make, seed=1, env_kwargs=options, wrapper_class=wrapper)
    np.testing.assert_equal(seen, [trace(plain)] * 2)


@pytest.mark.parametrize(
    ("env_id", "entry", "options"),
    [
        (CARTPOLE, {}, {}),
        (CARTPOLE, {"env_wrapper": [SKIP], "env_kwargs": {"suite_preprocessing": True}}, {"action_repeat": 4}),
        ("Pendulum-v1", {"policy": "CnnPolicy", "env_kwargs": {"image_size": 16}}, {"pixels": True, "image_size": 16}),
        ("MiniGrid-Empty-5x5-v0", {"env_wrapper": [SKIP], "env_kwargs": {"time_limit": 4}}, None),
    ],
)
def test_make_envs_preprocessing_reaches_training_and_playing(zoo, seen, env_id, entry, options):
    zoo("train", env_id, entry=entry)
    zoo("enjoy", env_id)
    options = {"action_repeat": 2, "time_limit": 2} if options is None else options
    for steps in seen:
        expected = trace(make_env(env_id, n_envs=1, seed=1, **options))
        np.testing.assert_equal([step[::2] for step in steps[1:]], [step[::2] for step in expected[1:]])
    assert len(seen) == 2


class Windy(Counter):
    stepped: ClassVar[dict] = {}

    def __init__(self, level=0, wind=0):
        super().__init__()
        self.options = level, wind

    def step(self, action):
        self.stepped[self.options] = None
        return super().step(action)


@pytest.fixture
def windy(monkeypatch):
    monkeypatch.setitem(gym.registry, "Windy-v0", EnvSpec("Windy-v0", Windy))
    monkeypatch.setattr(Windy, "stepped", {})
    return "Windy-v0"


@pytest.mark.parametrize(
    ("entry", "flags", "trained", "evaluated"),
    [
        ({}, [], (1, 0), (1, 0)),
        ({"eval_env_kwargs": {"wind": 2}}, [], (1, 0), (1, 2)),
        ({}, ["--env-kwargs", "wind:3"], (0, 3), (0, 3)),
        ({"eval_env_kwargs": {"level": 2}}, ["--eval-env-kwargs", "wind:3"], (1, 0), (0, 3)),
        ({}, ["-params", "env_kwargs:dict(wind=4)"], (0, 4), (0, 4)),
    ],
)
def test_each_environment_gets_its_own_arguments(zoo, windy, entry, flags, trained, evaluated):
    zoo("train", windy, "--eval-freq", 4, *flags, entry={"env_kwargs": {"level": 1}} | entry)
    assert list(Windy.stepped) == list(dict.fromkeys([trained, evaluated]))
    Windy.stepped.clear()
    zoo("enjoy", windy)
    assert list(Windy.stepped) == [trained]


def test_pixels_outlast_the_flag_that_replaces_env_kwargs(zoo, seen):
    entry = {"policy": "CnnPolicy", "env_kwargs": {"image_size": 16}}
    zoo("train", "Pendulum-v1", "--env-kwargs", "g:5", entry=entry)
    zoo("enjoy", "Pendulum-v1")
    assert [steps[0].shape for steps in seen] == [(1, 16, 16, 3)] * 2


@pytest.mark.parametrize("name", ["my_settings.py", "my_settings"])
def test_a_config_may_be_a_python_file_or_module(zoo, windy, tmp_path, monkeypatch, name):
    entry = TINY | {"env_kwargs": {"level": 1}, "eval_env_kwargs": {"level": 2}}
    (tmp_path / "my_settings.py").write_text(f"hyperparams = {{'default': {entry}}}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    zoo("train", windy, "-conf", name, "--eval-freq", 4)
    assert list(Windy.stepped) == [(1, 0), (2, 0)]


def test_the_strings_that_the_zoo_evaluates_may_hold_code(zoo, tmp_path):
    entry = {"policy_kwargs": "dict(units=2**3 + 1)", "normalize": "{'norm_obs': True, 'norm_reward': False}"}
    zoo("train", "Pendulum-v1", entry=entry)
    assert Dreamer.load(next(tmp_path.glob("dreamer/*/*.zip"))).settings.policy_kwargs.units == 9


def test_the_entry_atari_is_for_every_atari_id(zoo, seen):
    zoo("train", "Pong-v4", entry={"env_wrapper": [ATARI]}, name="atari")
    assert seen[0][0].shape == (1, 84, 84, 1)


@pytest.mark.slow
def test_the_zoos_workers_make_an_id_that_was_registered_at_run_time(zoo, tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Late-v0", EnvSpec("Late-v0", Counter))
    zoo("train", "Late-v0", "--vec-env", "subproc", entry={"env_kwargs": {"time_limit": 2}})
    assert [info["l"] for info in Dreamer.load(next(tmp_path.glob("dreamer/*/*.zip"))).ep_info_buffer] == [2, 2]


def test_every_entry_of_the_zoos_own_files_is_read_as_the_zoo_reads_it(rl_zoo3):
    files = list(Path(rl_zoo3.__file__).parent.glob("hyperparams/*.yml"))
    assert files
    for path in files:
        document = config.Document(path.read_bytes(), str(path), keep_code=True)
        document.entries()
        for name, expected in (yaml.safe_load(path.read_bytes()) or {}).items():
            found = document.entry(name)
            for key in ZOO_ONLY_KEYS.keys() & expected.keys():
                assert found[key] == expected[key] or found[key] == eval(expected[key]), (path, name, key)
