"""Held random actions collect while no reward has been found, and never otherwise."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from sb3_dreamer import Dreamer
from sb3_dreamer.behavior.noise import ez_greedy_action
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.replay import Steps
from sb3_dreamer.training.reward_detection import add_products, is_explained
from sb3_dreamer.training.turns import Turns
from sb3_dreamer.world.specs import ActionSpec
from tests.support import CPU, stored, tiny

RARELY_TRAINED = {"train_ratio": 0.05}


def turns(reward, steps, envs=1, numbers=2, length=50, terminates=False):
    """Whether the search had each step. `reward` takes an action and the step."""
    search, generator, had = Turns(), np.random.default_rng(0), []
    for t in range(steps):
        had.append(search.searching)
        action = generator.uniform(-1, 1, (envs, numbers)).astype(np.float32)
        done = np.full(envs, t % length == length - 1)
        paid = np.float32([reward(a, t) for a in action])
        search.record(
            Steps({}, np.zeros(envs, bool), {}, action, {}, paid, done, done & terminates), numbers, 100, False
        )
    return np.array(had)


@pytest.mark.parametrize("reward", [lambda *_: 0, lambda *_: -1, lambda a, _: 5 - 0.1 * a[0] ** 2 - abs(a[1])])
def test_it_has_every_second_turn_while_doing_nothing_is_the_best_that_is_known(reward):
    assert turns(reward, 600).tolist() == ([False] * 100 + [True] * 100) * 3


@pytest.mark.parametrize(
    ("reward", "options"),
    [
        (lambda _, t: 1e-3 * (t % 100 == 40), {}),
        (lambda a, _: -((a[0] - 0.3) ** 2), {}),
        (lambda *_: 1, {"terminates": True}),
        (lambda _, t: t % 7, {"numbers": 260}),
    ],
    ids=["one small reward in each turn", "a best action", "survival", "more terms than steps"],
)
def test_it_never_starts_if_each_turn_shows_something_to_learn(reward, options):
    assert not turns(reward, 1200, **options).any()


def test_it_goes_on_until_the_actor_itself_finds_the_reward():
    had = turns(lambda _, t: t in (150, 450, 550), 900)
    assert had[::100].tolist() == [False, True, False, True, False, False, False, True, False]


def test_it_ends_for_good_after_ten_finds():
    assert np.flatnonzero(turns(lambda _, t: t % 200 == 150, 3000))[-1] == 1999


def test_with_many_environments_a_turn_lasts_until_an_episode_has_ended():
    assert not turns(lambda *_: 1, 100, envs=100, length=10, terminates=True).any()


def test_held_actions_last_16_steps_on_average_and_never_into_the_next_episode():
    spec, draws = ActionSpec(1, ((5, 1),)), Runtime(CPU)
    draws.generator.manual_seed(0)
    starts = torch.ones(20_000, dtype=torch.bool)
    first = ez_greedy_action(torch.zeros(20_000, 6), starts, spec, draws)
    assert (first[:, 0].abs() == 1).float().mean() == pytest.approx(0.5, abs=0.02)
    assert first[:, 1:].mean(0).tolist() == pytest.approx([0.2] * 5, abs=0.02)
    assert (first[:, 1:].sum(1) == 1).all()
    inside = first[:, 0].abs() < 1
    kept = (ez_greedy_action(first, ~starts, spec, draws) == first).all(1)[inside]
    assert kept.float().mean() == pytest.approx(15 / 16, abs=0.015)
    assert not (ez_greedy_action(first, starts, spec, draws) == first).all(1)[inside].any()


class Corridor(gym.Env):
    """Pays at the far end, which a random walk reaches in fewer than one episode of 100,000."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = max(self.place + 2 * int(action) - 1, 0), self.steps + 1
        arrived = self.place == 32
        return np.float32([self.place / 32]), float(arrived), arrived, self.steps == 50, {}


def test_the_defaults_find_a_reward_that_the_actor_does_not():
    assert stored(tiny(Corridor(), **RARELY_TRAINED).learn(2000), "reward").any()
    without = tiny(Corridor(), schedule_kwargs={"search_after": 0}, **RARELY_TRAINED)
    assert not stored(without.learn(2000), "reward").any()


def test_a_run_with_a_reward_is_as_it_would_be_without_the_setting():
    models = [tiny(schedule_kwargs={"search_after": after}).learn(60) for after in (0, 20)]
    np.testing.assert_array_equal(*(stored(model, "action") for model in models))


def test_a_saved_model_goes_on_with_its_search():
    model = tiny(Corridor(), schedule_kwargs={"search_after": 10}, **RARELY_TRAINED).learn(55)
    model.save(file := io.BytesIO())
    loaded = Dreamer.load(file)
    assert loaded.trainer.searching
    np.testing.assert_equal(vars(loaded.trainer.turns), vars(model.trainer.turns))


def test_it_is_off_by_default_with_goals_and_in_real_time():
    models = [
        tiny(BitFlippingEnv(4), replay_buffer_class=HerReplayBuffer),
        tiny(schedule_kwargs={"real_time_hz": 20}),
    ]
    assert [model.trainer.may_search for model in models] == [False] * 2
    assert tiny(BitFlippingEnv(4)).trainer.may_search


def test_real_time_given_to_load_turns_it_off_while_it_lasts():
    tiny().save(file := io.BytesIO())
    Dreamer.load(file, schedule_kwargs={"real_time_hz": 20}).save(robot := io.BytesIO())
    assert not Dreamer.load(robot).trainer.may_search
    assert Dreamer.load(robot, schedule_kwargs={"real_time_hz": None}).trainer.may_search


def test_with_auto_it_finds_the_reward_that_empowerment_does_not_look_for():
    auto = {"exploration": "empow_step", "exploration_kwargs": {"task_weight": "auto"}} | RARELY_TRAINED
    model = tiny(Corridor(), **auto).learn(2000)
    assert stored(model, "reward").any()
    assert model.trainer.turns.share < 1
    assert not stored(tiny(Corridor(), schedule_kwargs={"search_after": 0}, **auto).learn(2000), "reward").any()


def test_without_auto_an_explorer_is_left_to_itself():
    assert not tiny(Corridor(), exploration="random", **RARELY_TRAINED).learn(110).trainer.searching
    assert not tiny(exploration="empow_step").trainer.may_search


def prepared_offline(model, folder):
    model.learn_offline(1, folder)
    model.replay_buffer.reset()


def prepared_by_weights(model, folder):
    model.policy.load_state_dict(tiny(Corridor()).learn(20).policy.state_dict())


def prepared_after_a_start(model, folder):
    model.learn(15).adapt(lambda imagined: imagined.reward, 1)


@pytest.mark.filterwarnings("ignore:The model continues with an empty replay")
@pytest.mark.parametrize("prepare", [None, prepared_offline, prepared_by_weights, prepared_after_a_start])
def test_it_does_not_take_over_from_a_policy_that_was_learned_in_another_way(prepare, tmp_path):
    tiny(Corridor(), train_ratio=0).learn(20).save_episodes(tmp_path)
    model = tiny(Corridor(), schedule_kwargs={"search_after": 10}, **RARELY_TRAINED)
    if prepare is not None:
        prepare(model, tmp_path)
    assert model.learn(55).trainer.searching == (prepare is None)


@pytest.mark.parametrize("paid", [False, True])
@pytest.mark.parametrize("source", ["demonstrations", "callback"])
def test_rewards_from_demonstrations_or_from_a_callback_count_as_found(paid, source, tmp_path):
    def shape(local, _):
        local["rewards"] += paid * (local["self"].num_timesteps == 5)
        return True

    model = tiny(Corridor(), schedule_kwargs={"search_after": 10}, **RARELY_TRAINED)
    if source == "demonstrations":
        tiny(Corridor(), train_ratio=0).learn(20, shape).save_episodes(tmp_path)
        model.load_episodes(tmp_path)
    assert model.learn(55, shape if source == "callback" else None).trainer.searching != paid


@pytest.mark.parametrize(("continuous", "directed"), [(0, True), (5000, True), (5000, False)])
def test_the_regression_stays_small_with_a_wide_action_and_still_knows_a_cost(continuous, directed):
    action, no = np.random.default_rng(0).uniform(-1, 1, (50, 5000)), np.zeros(50, bool)
    cost = -np.square(action[:, :continuous]).sum(1)
    for reward, explained in ((cost, True), (cost + 100 * (np.arange(50) == 7), False)):
        products = add_products(None, action, reward, no, continuous, directed)
        assert products.size < 50
        assert is_explained(products) == explained
