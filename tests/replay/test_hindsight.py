"""Relabelled windows against what the environment would have given for their goals."""

import copy
import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.her import GoalSelectionStrategy

from sb3_dreamer import Dreamer, cli, make_env
from tests.support import Samples, changed, tiny, training_state


class Corridor(gym.Env):
    """Moves one cell a step, through cells that no other episode has. Only even episodes reach their goal in time.

    Every third one falls into a pit at its fourth step. The observation is the episode's last cell.
    """

    observation_space = spaces.Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(0, 1e6)))
    action_space = spaces.Discrete(2)

    def __init__(self, goal_ends):
        self.goal_ends = goal_ends

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        episode = int(self.np_random.integers(10**5))
        self.cell, self.goal, self.pit = 10 * episode, 10 * episode + (9 if episode % 2 else 5), episode % 3 == 0
        self.last = self.cell + (4 if self.pit else 5 if self.goal_ends and episode % 2 == 0 else 6)
        return self.observe(), {}

    def observe(self):
        return dict(
            zip(
                ("observation", "achieved_goal", "desired_goal"),
                np.float32([[self.last], [self.cell], [self.goal]]),
                strict=True,
            )
        )

    def compute_reward(self, achieved, desired, info):
        return np.equal(achieved, desired)[..., 0] - 1.0

    def step(self, action):
        self.cell += 1
        ends = (self.goal_ends and self.cell == self.goal) or (self.pit and self.cell == self.last)
        return self.observe(), (self.cell == self.goal) - 1.0, ends, self.cell == self.last and not ends, {}


def with_her(env, options=None, **arguments):
    return tiny(env, replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=options, **arguments)


@pytest.mark.parametrize("goal_ends", [False, True])
@pytest.mark.parametrize("strategy", ["future", "Final", GoalSelectionStrategy.EPISODE])
def test_windows_are_what_the_environment_gives_for_their_goals(goal_ends, strategy):
    options = {"goal_selection_strategy": strategy, "n_sampled_goal": 3}
    model = with_her(make_env(lambda: Corridor(goal_ends), n_envs=2), options, train_ratio=0, buffer_size=90)
    buffer = model.learn(60).replay_buffer
    buffer.sample(1)
    model.learn(60, reset_num_timesteps=False)
    stored = list(buffer.episodes())
    windows = buffer.sample_long(1000, 9) if strategy == "future" else buffer.sample(1000)
    last, cell, goal = (windows.observation[key][..., 0] for key in ("observation", "achieved_goal", "desired_goal"))
    is_first, real = windows.is_first, buffer.read("observation/desired_goal", windows.rows)[..., 0]
    # An odd episode never achieves its real goal, so there it shows whether a window is relabelled.
    assert (goal != real)[0, real[0] % 10 == 9].mean() == pytest.approx(0.75, abs=0.07)
    relabelled = goal[0] != real[0]
    np.testing.assert_array_equal(is_first, buffer.read("is_first", windows.rows))
    assert (goal // 10 == cell // 10).all()
    assert (goal[1:] == goal[:-1])[~is_first[1:]].all()
    np.testing.assert_array_equal(windows.reward, np.where(is_first, 0, (cell == goal) - 1))
    in_pit = (cell == last) & (cell // 10 % 3 == 0)
    np.testing.assert_array_equal(windows.is_terminal, (in_pit | (goal_ends & (cell == goal))) & ~is_first)
    np.testing.assert_array_equal(windows.is_last, buffer.read("is_last", windows.rows) | windows.is_terminal)

    finished = np.isin(last[0], [x.observation["achieved_goal"][-1, 0] for x in stored])
    last, cell, goal = (x[0, relabelled & finished & (cell[0] < last[0])] for x in (last, cell, goal))
    if strategy == "Final":
        assert (goal == last).all()
    else:
        assert set(goal % 10) == {1, 2, 3, 4, 5, 6}
        assert (goal > cell).all() == (strategy == "future")
    np.testing.assert_equal(list(buffer.episodes()), stored)


def test_where_an_encoder_reads_the_goal_only_real_windows_write_their_states_back():
    encoder = {"features_extractor_class": CombinedExtractor}
    model = with_her(BitFlippingEnv(3), {"n_sampled_goal": 10**9}, train_ratio=0, policy_kwargs=encoder).learn(12)
    buffer, rows = model.replay_buffer, np.array(model.replay_buffer.rows)
    before = buffer.read("state/deter", rows)
    model.train(2)
    np.testing.assert_array_equal(buffer.read("state/deter", rows), before)


@pytest.mark.parametrize("kind", [{"continuous": True}, {"discrete_obs_space": True}, {"image_obs_space": True}])
def test_a_model_with_goals_saves_copies_and_trains_on(kind):
    options = {"goal_selection_strategy": GoalSelectionStrategy.FINAL}
    model = with_her(BitFlippingEnv(2, **kind), options).learn(12)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    with pytest.raises(ValueError, match="Pass the environment"):
        Dreamer.load(file).train(1)
    twins = Dreamer.load(file, model.env), copy.deepcopy(model)
    for each in (model, *twins):
        each.train(1)
        assert not changed(training_state(each), training_state(model))


def test_a_config_names_it_as_the_zoo_does(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Bits-v0", gym.envs.registration.EnvSpec("Bits-v0", lambda **_: Corridor(True)))
    settings = ["replay_buffer_class=HerReplayBuffer", "replay_buffer_kwargs.n_sampled_goal=2"]
    words = ["train", "--env=Bits-v0", f"--run-dir={tmp_path}", "--eval-episodes=0", "--videos=none", "--quiet"]
    for steps in (10, 20):
        cli.main([*words, f"--steps={steps}", "--set", *settings])
    model = Dreamer.load(tmp_path / "model.zip")
    assert (model.num_timesteps, model.replay_buffer.n_sampled_goal) == (20, 2)


class Tolled(Corridor):
    """Each step also costs the number of its cell, which `compute_reward` takes from the info."""

    def compute_reward(self, achieved, desired, infos):
        return super().compute_reward(achieved, desired, infos) - [info["toll"] for info in infos]

    def step(self, action):
        observation, reward, *ends, _ = super().step(action)
        return observation, reward - self.cell % 10, *ends, {"toll": np.float32(self.cell % 10), "handle": object()}


def test_copied_infos_reach_compute_reward_after_a_replay_has_wrapped_and_been_saved():
    env = make_env(lambda: Tolled(False), n_envs=2)
    model = with_her(env, {"copy_info_dict": True}, buffer_size=40).learn(90)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    model = Dreamer.load(file, env).learn(10)
    windows = model.replay_buffer.sample(200)
    cell, goal = (windows.observation[key][..., 0] for key in ("achieved_goal", "desired_goal"))
    np.testing.assert_array_equal(windows.reward, np.where(windows.is_first, 0, (cell == goal) - 1 - cell % 10))


class Unbatched(Corridor):
    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, desired))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Samples(), {}, "needs a Dict observation with 'achieved_goal'"),
        (Samples(Corridor.observation_space), {}, "needs the environment's compute_reward"),
        (Samples(spaces.Dict(achieved_goal=spaces.Discrete(2), desired_goal=spaces.Discrete(3))), {}, "one space"),
        (Unbatched(True), {}, "must take batches"),
        (Corridor(True), {"n_sampled_goals": 4}, "Did you mean 'n_sampled_goal'"),
        (Corridor(True), {"goal_selection_strategy": "futur"}, "Did you mean 'future'"),
    ],
)
def test_mistakes_are_named(env, options, message):
    with pytest.raises(ValueError, match=message):
        with_her(env, options).learn(12)


class Walk(gym.Env):
    """Moves by 1 at each step, and pays 1 on its goal, which ends the episode."""

    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(0, 99)))
    action_space, action_repeat = spaces.Discrete(2), 7

    def reset(self, seed=None, options=None):
        self.x = 0
        return {"achieved_goal": np.float32([0]), "desired_goal": np.float32([10])}, {}

    def compute_reward(self, achieved, desired, info):
        return np.where(np.abs(achieved - desired)[..., 0] < 1.5, 1.0, -0.25)

    def step(self, action):
        self.x += 1
        seen = {"achieved_goal": np.float32([self.x]), "desired_goal": np.float32([10])}
        return seen, self.compute_reward(*seen.values(), {}), self.x == 9, False, {}


@pytest.mark.parametrize("repeats", [(1,), (4,), (2, 2)])
def test_under_an_action_repeat_a_relabelled_step_pays_for_its_inner_steps_until_the_goal(repeats):
    env, repeat = Walk(), np.prod(repeats)
    for each in repeats:
        env = make_env(env, action_repeat=each)
    windows = with_her(env, train_ratio=0).learn(30).replay_buffer.sample(100)
    stepped = ~windows.is_first & (windows.observation["achieved_goal"] <= windows.observation["desired_goal"])[..., 0]
    places, goals = (windows.observation[key][stepped, 0] for key in ("achieved_goal", "desired_goal"))
    for x, goal, reward in zip(places, goals, windows.reward[stepped], strict=True):
        inner = np.arange((x - 1) // repeat * repeat, x) + 1
        assert reward == -0.25 * (inner < goal - 1).sum() + (x >= goal - 1)
