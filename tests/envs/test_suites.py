"""Atari, MinAtar and Crafter are the real packages. DeepMind Lab and MineRL are stand-ins with their interfaces."""

import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_dreamer import make_env
from tests.support import tiny


def until_the_end(env, action, seed=0):
    """The steps of an episode, and what its last one returned."""
    env.reset(seed=seed)
    for steps in range(1, 10_001):
        if any((last := env.step(action))[2:4]):
            return steps, *last
    raise AssertionError("It did not end.")


@pytest.mark.parametrize(
    ("env_id", "options", "shape", "kind"),
    [
        ("ALE/Pong-v5", {}, (64, 64, 3), "image"),
        ("PongNoFrameskip-v4", {"grayscale": True, "image_size": (84, 48)}, (84, 48, 1), "image"),
        ("MinAtar/Breakout-v1", {}, (10, 10, 4), "symbols"),
        ("CrafterReward-v1", {"image_size": (36, 45)}, (36, 45, 3), "image"),
    ],
)
def test_a_suite_is_seeded_and_trains(env_id, options, shape, kind):
    env = make_env(env_id, **options)

    def frames(seed):
        return np.array([env.reset(seed=seed)[0], *(env.step(i % 3)[0] for i in range(20))])

    assert (first := frames(1)).shape == (21, *shape)
    assert (first == frames(1)).all()
    assert any((first != frames(seed)).any() for seed in (2, 3, 4))
    assert env.render().dtype == np.uint8
    model = tiny(env, "CnnPolicy").learn(12)
    assert (model.sizes.observations["observation"].kind, model._n_updates) == (kind, 1)


@pytest.mark.parametrize(
    ("options", "chance", "frames"), [({}, 0.25, 4), ({"sticky": False, "action_repeat": 2}, 0, 2)]
)
def test_atari_skips_frames_once_and_may_be_sticky(options, chance, frames):
    env = make_env("ALE/Pong-v5", noop_max=0, **options)
    env.reset(seed=0)
    assert env.step(0)[4]["episode_frame_number"] == frames
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == chance


def test_atari_waits_at_the_start_where_it_can():
    def waits(env_id, **options):
        env = make_env(env_id, **options)
        return len({env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(3)}) > 1

    assert waits("ALE/Pong-v5")
    assert not waits("ALE/Pong-v5", continuous=True)
    assert not waits("ALE/Backgammon-v5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "grayscale"}, "Pass grayscale=True"),
        ({"obs_type": "ram", "image_size": 32}, "would be ignored"),
        ({"continuous": True, "noop_max": 5}, "needs the discrete action NOOP"),
        ({"continuous": True, "fire_on_reset": True}, "presses a button"),
    ],
)
def test_atari_refuses_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        make_env("ALE/Pong-v5", **options)


def test_atari_lives_and_fire():
    def ending(action, **options):
        _, _, _, terminated, _, info = until_the_end(make_env("ALE/Breakout-v5", time_limit=400, **options), action)
        return terminated, info["lives"]

    # Breakout waits for FIRE, which is action 1.
    assert ending(0, terminal_on_life_loss=True) == (False, 5)
    assert ending(0, terminal_on_life_loss=True, fire_on_reset=True, sticky=False) == (True, 4)
    assert ending(1) == (True, 0)


def test_crafter_terminates_on_death_alone():
    assert until_the_end(make_env("CrafterReward-v1", length=5), 0)[3:5] == (False, True)
    _, _, _, terminated, truncated, info = until_the_end(make_env("CrafterNoReward-v1"), 0)
    assert (terminated, truncated, info["inventory"]["health"]) == (True, False, 0)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("ALE/Pong-v5", {"frameskip": 4}, "skip frames twice"),
        ("ALE/Pong-v5", {"camera": 1}, "has images already"),
        ("MinAtar/Breakout-v1", {"image_size": 64}, "10×10"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(env_id, **options)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "crafter", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs crafter.*\[crafter\]"):
        make_env("CrafterReward-v1")


class Lab:
    """As `deepmind_lab.Lab` in the project's docs/users/python_api.md. A level lasts 12 frames."""

    names = (
        "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME LOOK_DOWN_UP_PIXELS_PER_FRAME STRAFE_LEFT_RIGHT MOVE_BACK_FORWARD FIRE JUMP "
        "CROUCH"
    )

    def __init__(self, level, observations, config, renderer):
        assert (level, observations) == ("nav_maze_static_01", ["RGB_INTERLEAVED"])
        assert all(isinstance(value, str) for value in config.values())
        self.shape, self.frames, self.actions = (int(config["height"]), int(config["width"]), 3), 12, []

    def action_spec(self):
        return [{"name": name, "min": -512, "max": 512} for name in self.names.split()]

    def reset(self, episode=-1, seed=None):
        self.frames = 0

    def is_running(self):
        return self.frames < 12

    def observations(self):
        assert self.is_running()
        return {"RGB_INTERLEAVED": np.full(self.shape, self.frames, np.uint8)}

    def step(self, action, num_steps=1):
        assert self.is_running()
        assert action.dtype == np.intc
        self.frames += num_steps
        self.actions.append(action.tolist())
        return num_steps

    def close(self):
        self.frames = 12


def test_deepmind_lab(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", SimpleNamespace(Lab=Lab))
    env = make_env("DMLab/nav_maze_static_01", image_size=(16, 32))
    steps, frame, *rest = until_the_end(env, 6)
    assert (steps, frame.shape, frame.max(), *rest) == (3, (16, 32, 3), 8, 4, False, True, {})
    assert env.unwrapped.lab.actions[-1] == [20, 0, 0, 1, 0, 0, 0]
    assert tiny(env).learn(12)._n_updates == 1


class Minecraft:
    """As a MineRL environment: Gym's four results, a Dict of controls with `no_op`, and a frame under "pov"."""

    def __init__(self, env_id):
        craft = SimpleNamespace(values=["none", "planks"], no_op=lambda: "none")
        self.idle = {"attack": 0, "forward": 0, "jump": 0, "camera": np.zeros(2), "craft": "none"}
        controls = dict.fromkeys(self.idle) | {"craft": craft}
        self.action_space = SimpleNamespace(spaces=controls, no_op=self.idle.copy)
        self.observation_space = SimpleNamespace(spaces={"inventory": SimpleNamespace(spaces={"planks": 0, "log": 0})})

    def seed(self, seed):
        assert isinstance(seed, int)

    def observe(self):
        return {"pov": np.zeros((360, 640, 3), np.uint8), "inventory": {"log": 7, "planks": self.planks}}

    def reset(self):
        self.planks = self.t = 0
        return self.observe()

    def step(self, action):
        assert action.keys() == self.idle.keys()
        self.planks, self.t = self.planks + (action["craft"] == "planks"), self.t + 1
        done = self.planks == 2 or self.t == 4
        return self.observe(), 0, done, {"TimeLimit.truncated": True} if self.t == 4 else {}

    def close(self):
        del self.idle


def test_minerl(monkeypatch):
    monkeypatch.setitem(sys.modules, "minerl", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "gym", SimpleNamespace(make=Minecraft))
    env = make_env("MineRLObtainDiamond-v0", image_size=16)
    assert env.action_space == gym.spaces.Discrete(9)
    steps, seen, _, *ends, _ = until_the_end(env, 8)
    assert (steps, seen["inventory"].tolist(), seen["pixels"].shape, ends) == (2, [7, 2], (16, 16, 3), [True, False])
    assert until_the_end(env, 0)[3:5] == (False, True)
    with pytest.warns(UserWarning, match="infinity|spec"):
        check_env(env.unwrapped)
