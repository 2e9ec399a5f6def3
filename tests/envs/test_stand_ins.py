"""DeepMind Lab and MineRL do not install with pip alone. These stand-ins behave as their sources say they do."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer import make_env
from tests.envs.test_suites import until_the_end
from tests.support import tiny


class Lab:
    """As `deepmind_lab.Lab` in the project's docs/users/python_api.md. A level lasts 12 frames."""

    names = (
        "LOOK_LEFT_RIGHT_PIXELS_PER_FRAME LOOK_DOWN_UP_PIXELS_PER_FRAME STRAFE_LEFT_RIGHT MOVE_BACK_FORWARD FIRE JUMP "
        "CROUCH"
    )

    def __init__(self, level, observations, config, renderer, level_cache=None):
        self.observed, self.config, self.cache = observations, config, level_cache
        self.shape, self.frames, self.actions = (int(config["height"]), int(config["width"]), 3), 12, []

    def action_spec(self):
        return [{"name": name, "min": -512, "max": 512} for name in self.names.split()]

    def reset(self, episode=-1, seed=None):
        self.frames = 0

    def is_running(self):
        return self.frames < 12

    def observations(self):
        assert self.is_running()
        said = "Pick the red object" if self.frames else "Pick the blue object"
        offered = {"RGB_INTERLEAVED": np.full(self.shape, self.frames, np.uint8), "INSTR": said}
        return {name: offered[name] for name in self.observed}

    def step(self, action, num_steps=1):
        assert self.is_running()
        assert action.dtype == np.intc
        self.frames += num_steps
        self.actions.append(action.tolist())
        return num_steps

    def close(self):
        self.frames = 12


class Minecraft:
    """As an environment of MineRL 1.0.2. Opening the inventory crashes it, and placing two blocks ends an episode."""

    spec = SimpleNamespace(max_episode_steps=30)

    def __init__(self):
        self.idle = dict.fromkeys(("ESC", "attack", "forward", "jump", "inventory", "hotbar.1"), 0)
        self.idle |= {"camera": np.zeros(2), "place": "none"}
        place = SimpleNamespace(values=["dirt", "none"], no_op=lambda: "none")
        self.action_space = SimpleNamespace(spaces=dict.fromkeys(self.idle) | {"place": place}, no_op=self.idle.copy)
        offered = {"inventory": {"log": 0, "dirt": 0}, "compass": {"angle": 0}}
        self.observation_space = SimpleNamespace(spaces={key: SimpleNamespace(spaces=x) for key, x in offered.items()})

    @property
    def unwrapped(self):
        return self

    def seed(self, seed, seed_spaces=True):
        assert isinstance(seed, int)
        assert not seed_spaces

    def observe(self, noise=0):
        pov = np.full((36, 64, 3), noise, np.uint8)
        return {"pov": pov, "inventory": {"log": noise, "dirt": self.dirt}, "compass": {"angle": -90}}

    def reset(self):
        self.dirt = 2
        return self.observe()

    def step(self, action):
        assert action.keys() == self.idle.keys()
        if action["inventory"]:
            return self.observe(noise=99), 4095, True, {"error": "Connection timed out!"}
        self.dirt -= action["place"] == "dirt"
        return self.observe(), 0, self.dirt == 0, {}


class OldWrapper:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


class Timeout(OldWrapper):
    """As ObtainDiamondShovel's wrapper: it says nothing of why it ends an episode, and a reset keeps its count."""

    def __init__(self, env):
        self.env, self.num_steps = env, 0

    def step(self, action):
        seen, reward, done, info = self.env.step(action)
        self.num_steps += 1
        return seen, reward, done or self.num_steps >= self.spec.max_episode_steps, info


@pytest.fixture(autouse=True)
def _installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepmind_lab", SimpleNamespace(Lab=Lab))
    monkeypatch.setitem(sys.modules, "minerl", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "gym", SimpleNamespace(make=lambda env_id: OldWrapper(Timeout(Minecraft()))))


def test_deepmind_lab_takes_impalas_actions_and_luas_spelling():
    cache = object()
    env = make_env("DMLab/lt_chasm", image_size=(16, 32), allowHoldOutLevels=True, botCount=2, level_cache=cache)
    steps, frame, *rest = until_the_end(env, 6)
    assert (steps, frame.shape, frame.max(), *rest) == (3, (16, 32, 3), 8, 4, False, True, {})
    lab = env.unwrapped.lab
    assert lab.actions[-1] == [20, 0, 0, 1, 0, 0, 0]
    assert lab.config == {"allowHoldOutLevels": "true", "botCount": "2", "height": "16", "width": "32"}
    assert lab.cache is cache


@pytest.mark.parametrize(
    ("level", "options"),
    [("contributed/dmlab30/language_select_described_object", {}), ("own_level", {"instructions": True})],
)
def test_deepmind_labs_instructions_are_read_by_words(level, options):
    env = make_env(f"DMLab/{level}", image_size=16, **options)
    blue, red = env.reset()[0]["instruction"], env.step(0)[0]["instruction"]
    assert (np.count_nonzero(blue), np.flatnonzero(blue != red).tolist()) == (4, [2])
    model = tiny(env).learn(12)
    assert (model.sizes.observations["instruction"].kind, model._n_updates) == ("symbols", 1)


def test_minerl_gives_the_compass_and_tells_an_end_from_a_timeout():
    env = make_env("MineRLNavigate-v0", image_size=16)
    # Nothing, five buttons, a leap, eight turns and a block.
    assert env.action_space == spaces.Discrete(16)
    steps, seen, _, *ends, _ = until_the_end(env, 15)
    assert (steps, seen["compass"].tolist(), seen["inventory"].tolist(), ends) == (2, [-90], [0, 0], [True, False])
    assert env.observation_space.contains(seen)
    for _ in range(2):
        steps, _, _, *ends, _ = until_the_end(env, 0)
        assert (steps, ends) == (30, [False, True])


def test_minerl_passes_on_nothing_of_a_crash():
    env = make_env("MineRLObtainDiamondShovel-v0", image_size=16)
    first = env.reset()[0]
    np.testing.assert_equal(env.step(env.unwrapped.actions.index({"inventory": 1}))[:4], (first, 0, False, True))
