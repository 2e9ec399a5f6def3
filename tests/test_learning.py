"""Agents learn small tasks whose best return is known. `LEARNING_SEED` runs them on another seed."""

import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks import scores
from sb3_dreamer.benchmarks.tasks import Choice, Cue, Stock
from sb3_dreamer.benchmarks.wide.storage import Battery
from tests.support import stored

pytestmark = [pytest.mark.slow, pytest.mark.medium]

SEED = int(os.environ.get("LEARNING_SEED", 0))
SMALL = {
    "batch_size": 16,
    "batch_length": 8,
    "horizon": 6,
    "learning_starts": 100,
    "train_ratio": 32,
    "compile": False,
    "policy_kwargs": {"units": 32},
    "model_kwargs": {"deter": 64, "hidden": 32, "variables": 8},
}


def small(task, **changes):
    return Dreamer("MlpPolicy", make_env(task, n_envs=4), seed=SEED, **SMALL | changes)


def learns(task, goal, within, at_least=0, **changes):
    """Whether the last policy meets the goal. `within` is about twice the steps that it usually takes.

    To save time, training ends 400 steps after two evaluations in a row have met it. Those do not count.
    """
    model, in_a_row = small(task, **changes), 0
    while model.num_timesteps < within and (in_a_row < 2 or model.num_timesteps < at_least):
        in_a_row = in_a_row + 1 if score(model.learn(400, reset_num_timesteps=False), task) >= goal else 0
    last = score(model.learn(400, reset_num_timesteps=False), task)
    print(f"{last:.3g} after {model.num_timesteps} of {within} steps.")
    return last >= goal


def score(model, task, episodes=40):
    return evaluate_policy(model, make_env(task, n_envs=min(episodes, 10), seed=1000), episodes)[0]


class Task(gym.Env):
    """Subclasses give `begin`, `observe`, and `move`, which returns the reward and whether the episode terminates."""

    time_limit = 10

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward, terminated = self.move(action)
        return self.observe(), float(reward), terminated, self.t >= self.time_limit, {}


class Corridor(Task):
    """Walk from the middle of seven cells to the end that the observation names. Random actions score under 0.2."""

    observation_space, action_space, time_limit = spaces.MultiDiscrete([7, 2]), spaces.Discrete(3, start=-1), 6

    def begin(self):
        self.cell, self.goal = 3, self.np_random.integers(2)

    def observe(self):
        return np.array([self.cell, self.goal])

    def move(self, action):
        self.cell += action
        return self.cell == 6 * self.goal, self.cell in (0, 6)


class PaintedCorridor(Corridor):
    """The same in pixels: a bar stands in the agent's cell, and its colour names the goal."""

    observation_space = spaces.Box(0, 255, (16, 28, 3), np.uint8)

    def observe(self):
        image = np.zeros((16, 28, 3), np.uint8)
        image[:, 4 * self.cell : 4 * self.cell + 4, self.goal] = 255
        return image


class Point(Task):
    """Steer to the origin, with actions whose neutral value is 15. Standing still scores -7.5, the best about -1."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(10, 20, (1,))

    def begin(self):
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)

    def observe(self):
        return np.array([self.x], np.float32)

    def move(self, action):
        self.x += 0.25 * (action[0] - 15) / 5
        return -abs(self.x), False


class Recall(Task):
    """Repeat at the last step the cue that only the first observation showed. Without memory the best is 0.5."""

    observation_space, action_space = spaces.MultiDiscrete([3, 5]), spaces.Discrete(2)
    length = 4

    def begin(self):
        self.cue = self.np_random.integers(2)

    def observe(self):
        return np.array([self.cue if self.t == 0 else 2, self.t])

    def move(self, action):
        return self.t == self.length and action == self.cue, self.t == self.length


class OneStep(Recall):
    """One step, with an action of two parts that must both be right."""

    action_space = spaces.Dict({"flags": spaces.MultiBinary(2), "dial": spaces.Box(0, 1, (1,))})

    def move(self, action):
        return (list(action["flags"]) == [self.cue, 1 - self.cue]) - abs(action["dial"][0] - self.cue), True


class Exit(gym.Env):
    """Staying pays 1, and leaving pays 2 and ends the episode. That is a loss only if the end is a termination."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0 + action, bool(action and self.terminates), bool(action or self.t == 10), {}


class Lock(Task):
    """A right digit moves one on, and a wrong one back to the start. Only the last pays: 1 in 500,000 tries."""

    code = (2,) * 6 + (0,) * 6
    observation_space, action_space, time_limit = spaces.Discrete(13), spaces.Discrete(3), 20

    def begin(self):
        self.position = 0

    def observe(self):
        return self.position

    def move(self, action):
        self.position = self.position + 1 if action == self.code[self.position] else 0
        return self.position == 12, self.position == 12


def test_discrete_actions():
    assert learns(Corridor, 0.95, within=4000)


def test_continuous_actions():
    assert learns(Point, -2, within=3200)


def test_pixels():
    assert learns(PaintedCorridor, 0.95, within=6000)


@pytest.mark.cuda
@pytest.mark.filterwarnings("error:Dreamer runs without")
@pytest.mark.parametrize(("task", "goal", "within"), [(Point, -2, 3200), (PaintedCorridor, 0.95, 6000)])
def test_a_gpu_learns_with_its_graphs_and_its_precision(task, goal, within):
    assert learns(task, goal, within, device="cuda", compile="auto")


@pytest.mark.filterwarnings("ignore:An episode has terminated")
@pytest.mark.parametrize(
    ("preset", "task", "goal"),
    [
        ("v3", Point, -2),
        pytest.param("v2", Point, -2, marks=pytest.mark.long),
        pytest.param("v2", Corridor, 0.95, marks=pytest.mark.long),
        ("v1", Point, -2),
        pytest.param("empowerment", Point, -2, marks=pytest.mark.long),
        pytest.param("genrl", Point, -2, marks=pytest.mark.long),
        ("minatar", Corridor, 0.95),
    ],
)
def test_each_preset_shrunk_and_with_a_higher_rate(preset, task, goal):
    # The published free nats and weights expect images. A number or two would not repay a nat.
    weight = {"vector_scale": 30} if task is Point else {}
    model = SMALL["model_kwargs"] | weight | ({} if preset in ("v1", "empowerment") else {"classes": 8})
    policy = {"units": 32, "optimizer_kwargs": {"warmup": 20}}
    behavior = {"start_stride": 2} | ({"slow_every": 10} if preset in ("v2", "genrl") else {})
    changes = {"policy_kwargs": policy, "model_kwargs": model, "actor_critic_kwargs": behavior}
    if preset in ("v1", "empowerment"):
        # Their critic has no slow copy, and never trains on the state it bootstraps from. After so short a horizon, a
        # discount of 0.99 lets its values run away.
        changes["gamma"] = 0.9
    # At this rate, v2's first policies swing between one end of the corridor and both.
    changes["at_least"] = 3200 if preset == "v2" else 0
    assert learns(task, goal, within=8000, preset=preset, learning_rate=3e-3, **changes)


def test_memory():
    assert learns(Recall, 0.95, within=10_000)


@pytest.mark.parametrize(
    ("sure", "usual", "rare", "scale", "best"), [(1, 0, 30, 1e-3, 1), (0.1, 1, -30, 1e4, 0)], ids=["gamble", "ruin"]
)
def test_a_rare_reward_counts_for_its_mean_at_any_scale(sure, usual, rare, scale, best):
    model = small(lambda: Choice(sure * scale, usual * scale, rare * scale)).learn(2400)
    start, episodes = np.zeros(1, np.float32), model.replay_buffer.episodes()
    assert model.predict(start, episode_start=True, deterministic=True)[0] == best
    paid = np.mean([episode.reward[0] for episode in episodes if episode.action[0, 1]])
    # Averaged in symlog space, these would be 0.4 in place of 3, and of -2.1.
    predicted = model.imagine([start], [1], samples=500).reward.mean()
    print(f"It predicts {predicted:.3g}, and the data's mean is {paid:.3g}.")
    assert predicted == pytest.approx(paid, abs=0.8 * scale)


def test_episodes_of_one_step():
    assert learns(OneStep, 0.8, within=6000)


@pytest.mark.parametrize(("terminates", "best"), [(True, 0), (False, 1)])
def test_termination_is_avoided_and_truncation_is_not(terminates, best):
    actions, _ = small(lambda: Exit(terminates)).learn(1200).predict(np.zeros(200), episode_start=True)
    assert (actions == best).mean() > 0.8


@pytest.mark.parametrize(
    ("changes", "solved"),
    [
        ({"exploration": "disag"}, True),
        pytest.param({"schedule_kwargs": {"search_after": 0}}, False, marks=pytest.mark.long),
    ],
)
def test_disagreement_opens_the_lock_and_the_task_actor_alone_does_not(changes, solved):
    assert learns(Lock, 1, within=10_000, **changes) == solved


@pytest.mark.parametrize(
    ("task", "steps", "least"),
    [
        ("CalmBattery", 2500, 0.7),
        ("Offset", 2000, 0.7),
        ("Outlier", 1200, 0.8),
        ("Catch", 3000, 0.5),
        ("Recall", 8000, 0.5),
        ("RoomsKey", 5000, 0.6),
    ],
)
def test_the_defaults_learn_a_task_of_the_wide_suite(task, steps, least):
    """An actor that hoards its charge scores 0.4. One that misses an offset, outlier, ball, cue or key, about 0."""
    trial = scores.wide_trial(f"sb3_dreamer/{task}-v0")._replace(steps=steps)
    assert scores.scored_curve(trial, SEED, {})[-1]["score"] > least


def test_the_actor_does_not_commit_to_an_untrained_model():
    """With a tenth of the entropy weight at the start, the deviation is about 0.13, and some seeds never recover."""
    models = (Dreamer("MlpPolicy", "sb3_dreamer/Battery-v0", seed=SEED + i).learn(600) for i in range(3))
    assert np.mean([stored(model, "action")[500:600].std() for model in models]) > 0.25


class CostlyBattery(Battery):
    """A fee makes small trades lose money, so doing nothing is a local optimum."""

    @staticmethod
    def trade(charge, power, price):
        following, profit = Battery.trade(charge, power, price)
        return following, profit - 0.01 * abs(following - charge)


@pytest.mark.parametrize("seed", [SEED, *(pytest.param(SEED + i, marks=pytest.mark.long) for i in (1, 2, 3))])
def test_the_actor_does_not_settle_for_doing_nothing(seed):
    """With a constant entropy target most seeds never trade, and earn 0."""
    model = Dreamer("MlpPolicy", CostlyBattery(0), seed=seed).learn(2400)
    assert score(model, lambda: CostlyBattery(0), episodes=10) > 10


@pytest.mark.long
def test_cartpole_stays_solved_at_the_defaults():
    model = Dreamer("MlpPolicy", "CartPole-v1", seed=SEED, compile=False)
    # Random actions score about 22.
    assert score(model.learn(6000), "CartPole-v1", episodes=10) >= 450


@pytest.mark.long
def test_a_cue_is_kept_for_30_steps_at_the_defaults():
    model = Dreamer("MlpPolicy", Cue(30), seed=SEED, compile=False).learn(20_000)
    assert score(model, lambda: Cue(30), episodes=100) >= 0.9


@pytest.mark.long
def test_a_slippery_lake_is_crossed_at_the_defaults():
    model = Dreamer("MlpPolicy", "FrozenLake-v1", seed=SEED, compile=False).learn(20_000)
    # Random actions score 0.01, and the best policy 0.74.
    assert score(model, "FrozenLake-v1", episodes=1000) >= 0.5


@pytest.mark.long
def test_stock_keeping_nears_the_optimum_and_knows_its_spread():
    model = Dreamer("MlpPolicy", Stock(), seed=SEED, compile=False).learn(10_000)
    assert score(model, Stock, episodes=400) > 0.95 * 124.75
    futures = model.imagine([np.zeros(1, np.float32)], [9], samples=2000)
    assert futures.observation.std() == pytest.approx(1.97, rel=0.25)
