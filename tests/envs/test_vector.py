import functools
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_dreamer import make_env
from sb3_dreamer.envs.vector import FromVectorEnv
from tests.behavior.test_masks import Rules
from tests.support import Counter, Samples, tiny

MAKERS = [functools.partial(Counter, length, name) for name, length in enumerate([1, 3, 4])]


def first_episodes(model):
    """By environment and episode: all that the replay holds of it."""
    found = {tuple(x.observation["observation"][0, :2]): x for x in model.replay_buffer.episodes()}
    return {key: x for key, x in found.items() if key[1] < 4}


@pytest.fixture(scope="module")
def expected():
    return first_episodes(tiny(DummyVecEnv(MAKERS), train_ratio=0).learn(75))


@pytest.mark.parametrize(
    ("kind", "mode"), [*((SyncVectorEnv, mode) for mode in AutoresetMode), (AsyncVectorEnv, AutoresetMode.NEXT_STEP)]
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_vector_env_fills_the_replay_as_a_vec_env_does(kind, mode, expected):
    env = kind(MAKERS, autoreset_mode=mode)
    model = tiny(env, train_ratio=0).learn(75)
    found = first_episodes(model)
    assert found.keys() == expected.keys()
    assert len(found) == 12
    for key, episode in found.items():
        np.testing.assert_equal(episode._replace(action=None), expected[key]._replace(action=None))
    # A step that only resets is no transition. The lengths 1, 3 and 4 make 12, 6 and 5 of them in 25 steps.
    assert model.replay_buffer.size() == 75 - 23 * (mode is AutoresetMode.NEXT_STEP)
    assert {(info["l"], info["r"]) for info in model.ep_info_buffer} == {(1, 1), (3, 6), (4, 10)}
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_nested_spaces_and_masks_pass_through(mode):
    seen = spaces.Dict({"arm": spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]), "say": spaces.Text(4)})
    acted = spaces.Dict({"grip": spaces.Discrete(2), "move": spaces.Box(2, 3, (2,))})
    for make in (lambda: Samples(seen, acted), lambda: Rules(spaces.Discrete(4))):
        model = tiny(SyncVectorEnv([make] * 2, autoreset_mode=mode)).learn(24)
        assert model._n_updates >= 2
    assert model.settings.policy_kwargs.action_masks


def test_a_vector_env_that_holds_no_single_ones():
    model = tiny(gym.make_vec("CartPole-v1", 3, "vector_entry_point"), train_ratio=0).learn(150)
    finished = [len(x.reward) for x in model.replay_buffer.episodes() if x.terminated]
    assert sorted(finished) == sorted(info["l"] for info in model.ep_info_buffer)
    assert len(finished) >= 3


class Spy:
    """A policy that notes the step that it is shown, and whether it is told that an episode starts."""

    def __init__(self):
        self.told = set()

    def predict(self, observation, state, episode_start, deterministic):
        self.told |= set(zip(observation[:, 2] == 0, episode_start, strict=True))
        return np.zeros((len(observation), 1), np.float32), None


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("copy", [True, False])
def test_evaluate_policy_sees_whole_episodes(mode, copy):
    env, spy = FromVectorEnv(SyncVectorEnv([Counter] * 2, autoreset_mode=mode, copy=copy)), Spy()
    ends = []

    def note(variables, _):
        if variables["done"]:
            ends.append((variables["info"]["terminal_observation"][2], variables["info"]["TimeLimit.truncated"]))

    assert evaluate_policy(spy, env, 4, return_episode_rewards=True, callback=note) == ([6] * 4, [3] * 4)
    assert spy.told == {(True, True), (False, False)}
    assert ends == [(3, False)] * 2 + [(3, True)] * 2


class Simulator(VectorEnv):
    """Two copies that reset in the step that ends them, at t = 3, and give tensors. `bend` changes the results."""

    num_envs, single_observation_space, single_action_space = 2, spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, bend=lambda *results: results, key="final_obs"):
        self.bend, self.key = bend, key

    def reset(self, seed=None, options=None):
        self.t = 0
        return torch.zeros(2, 1), {}

    def step(self, actions):
        self.t = (self.t + 1) % 3
        info = {"tick": 0.1, 7: "seven"} | ({self.key: torch.full((2, 1), 3)} if self.t == 0 else {})
        return self.bend(torch.full((2, 1), self.t), torch.ones(2, 1), [self.t == 0] * 2, None, info)


@pytest.mark.parametrize("key", ["final_obs", "final_observation"])
def test_a_simulator_that_declares_no_mode_is_read_by_what_it_sends(key):
    model = tiny(Simulator(key=key), train_ratio=0).learn(12)
    found = [(x.observation["observation"][:, 0].tolist(), x.terminated) for x in model.replay_buffer.episodes()]
    assert found == [([0, 1, 2, 3], True)] * 4


def test_the_mode_is_not_taken_from_metadata_that_others_write_to(monkeypatch):
    monkeypatch.setitem(VectorEnv.metadata, "autoreset_mode", AutoresetMode.DISABLED)
    assert FromVectorEnv(Simulator()).mode is AutoresetMode.NEXT_STEP
    env = SyncVectorEnv(MAKERS, autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = VectorEnv.metadata
    assert FromVectorEnv(gym.vector.VectorWrapper(env)).mode is AutoresetMode.SAME_STEP


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ataris_own_vector_env_keeps_its_mode_beside_one_in_another(mode, monkeypatch):
    from ale_py.vector_env import AtariVectorEnv

    monkeypatch.setattr(VectorEnv, "metadata", {})
    small = {
        "max_num_frames_per_episode": 12,
        "noop_max": 0,
        "use_fire_reset": False,
        "img_height": 16,
        "img_width": 16,
    }
    env = AtariVectorEnv("pong", num_envs=2, autoreset_mode=mode, **small)
    VectorEnv.metadata["autoreset_mode"] = AutoresetMode.DISABLED
    model = tiny(env, train_ratio=0).learn(24)
    assert [len(x.reward) for x in model.replay_buffer.episodes()][:4] == [3] * 4
    env.close()


@pytest.mark.parametrize(
    ("bend", "mode", "message"),
    [
        (lambda *results: results[1:], "NextStep", r"step\(\) must return \(observation, reward, terminated"),
        (lambda seen, *rest: (seen[0], *rest), "NextStep", r"observation must be numbers of shape \(2, 1\)"),
        (lambda seen, _, *rest: (seen, 1.0, *rest), "NextStep", r"reward must be numbers of shape \(2,\)"),
        (lambda *results: (*results[:4], {}), "SameStep", r"without info\['final_obs'\]"),
        (lambda seen, reward, *_: (seen, reward, [True] * 2, None, {}), "NextStep", "on the step after an end"),
    ],
)
def test_a_vector_envs_mistake_is_named(bend, mode, message):
    simulator = Simulator(bend)
    simulator.metadata = {"autoreset_mode": AutoresetMode(mode)}
    env = FromVectorEnv(simulator)
    env.reset()
    with pytest.raises(ValueError, match=message):
        [env.step(np.zeros(2, int)) for _ in range(3)]


def test_reset_options_that_differ_are_refused():
    env = FromVectorEnv(SyncVectorEnv([Counter] * 2))
    env.set_options([{"level": 1}, {"level": 2}])
    with pytest.raises(ValueError, match="the same options"):
        env.reset()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_subprocesses_and_a_time_limit(monkeypatch):
    # Workers that start afresh would each take seconds to import torch.
    monkeypatch.setattr("sb3_dreamer.envs.make.SubprocVecEnv", functools.partial(SubprocVecEnv, start_method="fork"))
    env = make_env("Pendulum-v1", n_envs=2, subprocess=True, time_limit=3)
    model = tiny(env).learn(12)
    env.close()
    assert isinstance(env, SubprocVecEnv)
    assert [(len(x.reward), x.terminated) for x in model.replay_buffer.episodes()] == [(3, False)] * 4
