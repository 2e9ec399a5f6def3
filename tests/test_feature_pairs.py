"""Every pair of features, against the account that the environment keeps of its own steps."""

import copy
import io
import itertools
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.envs.vector import FromVectorEnv
from sb3_dreamer.training.trainer import draw_windows
from tests.support import changed, tiny, training_state

pytestmark = pytest.mark.filterwarnings("ignore:.*missed its beat")

VECTORS, COPIES = ("vec_env", "gymnasium_vector"), ("deepcopy", "pickle", "load")
FEATURES = ("her", "real_time", "offline", "extractor", "normalize", "repeat", "shaping", *VECTORS, *COPIES)
PAIRS = [pair for pair in itertools.combinations(FEATURES, 2) if not any({*pair} <= {*x} for x in (VECTORS, COPIES))]
RECORDER, BONUS = 9, 0.25


class Rail(gym.Env):
    """Moves along a line, far from 0, for seven steps. The last observation is an outlier. Even episodes terminate."""

    observation_space = spaces.Dict(
        clock=spaces.Box(0, np.inf, (4,)), achieved_goal=spaces.Box(0, 999, (1,)), desired_goal=spaces.Box(0, 999, (1,))
    )
    action_space = spaces.Discrete(3)

    def __init__(self, name):
        self.name, self.account = name, []

    def observe(self):
        steps = len(self.account[-1])
        clock = [self.name, len(self.account) - 1, steps, 1e4 * (steps == 7)]
        return {"clock": np.float32(clock), "achieved_goal": np.float32([self.x]), "desired_goal": np.float32([520])}

    def reset(self, seed=None, options=None):
        self.account.append([])
        self.x = 500
        self.account[-1].append((self.observe(), None, 0))
        return self.account[-1][-1][0], {}

    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired)[..., 0] / 8

    def step(self, action):
        self.x += int(action) - 1
        seen = self.observe()
        reward, done = float(self.compute_reward(seen["achieved_goal"], 520, {})), len(self.account[-1]) == 7
        self.account[-1].append((seen, int(action), reward))
        return seen, reward, done and len(self.account) % 2 == 1, done and len(self.account) % 2 == 0, {}


class Dropping(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.linear, self.dropout, self.fixed = nn.Linear(6, 4), nn.Dropout(0.3), nn.BatchNorm1d(4).eval()

    def forward(self, observation):
        assert (self.dropout.training, self.fixed.training) == (torch.is_grad_enabled(), False)
        return self.fixed(self.dropout(self.linear(torch.cat(list(observation.values()), 1).asinh())))


def environment(features, first_name=0):
    names, repeat = itertools.count(first_name), 3 if "repeat" in features else 1
    if "gymnasium_vector" in features:
        makers = [partial(make_env, Rail(next(names)), action_repeat=repeat) for _ in range(2)]
        env = FromVectorEnv(gym.vector.SyncVectorEnv(makers))
    else:
        env = make_env(lambda: Rail(next(names)), n_envs=1 + ("vec_env" in features), action_repeat=repeat, seed=0)
    return VecNormalize(env, clip_obs=3) if "normalize" in features else env


def shape(local, _):
    """Adds a bonus in the environment's units."""
    normalizer = local["self"].get_vec_normalize_env()
    if normalizer is None:
        local["rewards"] += BONUS
    else:
        local["rewards"][:] = (normalizer.get_original_reward() + BONUS) / normalizer.unnormalize_reward(1)
    return True


def accounts(env):
    """By environment and episode, the observation, action and reward of each inner step."""
    named = zip(env.get_attr("name"), env.get_attr("account"), strict=True)
    return {(name, number): steps for name, account in named for number, steps in enumerate(account) if len(steps) > 1}


def check_replay(model, truth, repeat, bonus):
    episodes = {tuple(x.observation["clock"][0, :2]): x for x in model.replay_buffer.episodes()}
    assert episodes.keys() == truth.keys()
    for (name, number), steps in truth.items():
        episode, shown = episodes[name, number], [*range(0, len(steps) - 1, repeat), len(steps) - 1]
        np.testing.assert_equal(episode.observation, {key: [steps[t][0][key] for t in shown] for key in steps[0][0]})
        np.testing.assert_equal(episode.action, np.eye(3)[[steps[t][1] for t in shown[1:]]])
        paid = [sum(step[2] for step in steps[a + 1 : b + 1]) for a, b in itertools.pairwise(shown)]
        np.testing.assert_allclose(episode.reward, np.add(paid, 0 if name == RECORDER else bonus), rtol=1e-5)
        assert episode.terminated == (len(steps) == 8 and number % 2 == 0)


def check_windows(model, truth, repeat, relabels):
    """Those of an update pay what the environment would for their goals, in the normaliser's present units."""
    buffer, normalizer, twin = model.replay_buffer, model.get_vec_normalize_env(), copy.copy(model.replay_buffer)
    vars(twin).update(vars(buffer), generator=copy.deepcopy(buffer.generator), _queue=copy.copy(buffer._queue))
    windows, raw = draw_windows(buffer, 32, normalizer, model.settings.schedule_kwargs, 0), twin.sample(32)
    if normalizer is not None:
        np.testing.assert_equal(windows.observation, normalizer.normalize_obs(raw.observation))
        np.testing.assert_equal(windows.reward, normalizer.normalize_reward(raw.reward))
        for key in ("achieved_goal", "desired_goal"):
            assert np.mean(np.abs(windows.observation[key]) < 3) > 0.5
    goals = raw.observation["desired_goal"][..., 0]
    assert (goals != 520).any() == relabels
    for index in zip(*np.nonzero((goals != 520) & ~raw.is_first), strict=True):
        name, number, t, _ = raw.observation["clock"][index].astype(int)
        inner = truth[name, number][1 + (t - 1) // repeat * repeat : t + 1]
        expected = -sum(abs(seen["achieved_goal"][0] - goals[index]) for seen, *_ in inner) / 8
        assert raw.reward[index] == pytest.approx(expected)


def copied(model, features):
    if "deepcopy" in features:
        return copy.deepcopy(model)
    if "pickle" in features:
        return pickle.loads(pickle.dumps(model))
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return Dreamer.load(file, copy.deepcopy(model).env, force_reset=False)


@pytest.mark.parametrize("features", PAIRS, ids="+".join)
def test_two_features_work_together(features, tmp_path):
    repeat, callback, truth = 3 if "repeat" in features else 1, shape if "shaping" in features else None, {}
    model = tiny(
        environment(features),
        replay_buffer_class=HerReplayBuffer if "her" in features else None,
        policy_kwargs={"features_extractor_class": Dropping} if "extractor" in features else {},
        schedule_kwargs={"real_time_hz": 1e4} if "real_time" in features else {},
    )
    if "offline" in features:
        recorder = tiny(environment({"repeat"} & {*features}, RECORDER), train_ratio=0).learn(21)
        recorder.save_episodes(tmp_path)
        truth = accounts(recorder.env)
    users_draws = torch.get_rng_state()
    if "offline" in features:
        check_windows(model.learn_offline(1, tmp_path), truth, repeat, "her" in features)
    model.learn(18, callback)
    models = [model, copied(model, features)] if {*COPIES} & {*features} else [model]
    for each in models:
        each.learn(10, callback, reset_num_timesteps=False).train(1)
    assert torch.equal(torch.get_rng_state(), users_draws)
    # In real time, the threads decide how many updates there are.
    if "real_time" not in features:
        assert not changed(*(training_state(each) for each in (model, models[-1])))
    for each in models:
        assert each.num_timesteps == 28
        check_replay(each, truth | accounts(each.env), repeat, BONUS if callback else 0)
        check_windows(each, truth | accounts(each.env), repeat, "her" in features)
