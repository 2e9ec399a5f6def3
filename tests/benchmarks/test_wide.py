"""Each reference against an oracle, and against the simple policies that its task is meant to expose."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks import scores
from sb3_dreamer.benchmarks.evaluation import make_task, model_returns, rule_returns
from sb3_dreamer.benchmarks.suites import SUITES, Trial

OWN = [trial.task.removeprefix("sb3_dreamer/")[:-3] for trial in SUITES["wide"] if trial.reference is None]
DRAWN = [name for name in OWN if name not in ("Battery", "CalmBattery", "Reactor")]


def trial_of(name):
    return scores.wide_trial(f"sb3_dreamer/{name}-v0")


def make(name, seed=1):
    return make_task(trial_of(name).task, seed)


@functools.cache
def anchors(name, seed=1):
    return scores.anchors(trial_of(name), seed)


def score_of(rule, name, seed=1):
    random, reference = anchors(name, seed)
    return (rule_returns(rule, make(name, seed), trial_of(name).episodes).mean() - random) / (reference - random)


def episode(env, seed):
    """What `reset` returns, and then what each step of the reference does, with its action at the end."""
    steps, done = [env.reset(seed=seed)], False
    while not done:
        action = np.asarray(env.unwrapped.reference_action(), env.action_space.dtype)
        assert action in env.action_space
        steps.append((*env.step(action), action))
        done = any(steps[-1][2:4])
    return steps


def test_every_kind_has_both_kinds_of_action():
    found = {(trial.kind, type(make_task(trial.task, 1).action_space)) for trial in SUITES["wide"]}
    kinds = "bodies", "storage", "chance", "memory", "grids", "pixels"
    assert found == {(kind, space) for kind in kinds for space in (gym.spaces.Box, gym.spaces.Discrete)}


@pytest.mark.parametrize("name", OWN)
def test_a_seed_fixes_the_episode_and_draws_the_instance(name):
    env = gym.make(trial_of(name).task).unwrapped
    assert all(step[0] in env.observation_space for step in episode(env, 5))
    first, again, other = (make(name, seed) for seed in (1, 1, 2))
    assert data_equivalence(episode(first, 5), episode(again, 5), exact=True)
    played = [[episode(env, seed) for seed in range(4)] for env in (first, other)]
    assert data_equivalence(*played, exact=True) == (name not in DRAWN)


@pytest.mark.parametrize("name", OWN)
def test_random_actions_score_zero_and_no_constant_action_comes_close_to_the_reference(name):
    space = make(name).action_space
    space.seed(99)
    assert score_of(lambda _: space.sample(), name) == pytest.approx(0, abs=0.2)
    env, (random, reference) = make(name), anchors(name)
    constants = range(space.n) if isinstance(space, gym.spaces.Discrete) else np.linspace(space.low, space.high, 5)
    best = max(rule_returns(lambda _, a=a: a, env, min(36, trial_of(name).episodes)).mean() for a in constants)
    assert (best - random) / (reference - random) < 0.75


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", [name for name in OWN if name.startswith(("Recall", "Rooms", "Catch", "Bounce"))])
def test_the_reference_always_wins(name, seed):
    assert (rule_returns(lambda task: task.reference_action(), make(name, seed), 36) == 1).all()


def by_the_clock(battery):
    hour = battery.t % 24
    sells = hour in (7, 8, 9, 17, 18, 19, 20) or battery.price > 180
    return [25 if hour in (2, 3, 4, 12, 13, 14, 15) else -25 * sells]


def toward(scene, place):
    return [np.clip((place - scene.paddle) / scene.speed, -1, 1)]


@pytest.mark.parametrize(
    ("name", "rule", "most"),
    [
        ("Battery", by_the_clock, 0.9),
        ("CalmBattery", by_the_clock, 0.99),
        ("Reactor", lambda plant: plant.reference_action(target=78), 0.4),
        ("Shop", lambda shop: np.clip(8 - sum(shop.state), 0, 8), 0.9),
        ("Queues", lambda queues: np.argmax(queues.state[:3]), 0.9),
        ("Dam", lambda dam: [dam.inflow], 0.8),
        # These two do what pays more often.
        ("Insurance", lambda _: 0, 0.2),
        ("Lottery", lambda lottery: int(lottery.side[lottery.context] < 0), -0.7),
        ("Newsvendor", lambda stand: [stand.median[stand.context]], 0.85),
        # These three have no memory.
        ("Regime", lambda task: np.argmax(task.signs @ task.reading), 0.7),
        ("DeadTime", lambda task: [0.2 * (task.target - task.position) / task.gain], 0.7),
        ("Bounce", lambda scene: toward(scene, scene.ball(scene.t)), 0.9),
    ],
)
def test_a_plausible_rule_scores_less_than_the_reference(name, rule, most):
    assert score_of(rule, name) < most


@pytest.mark.parametrize("name", ["Battery", "Shop", "Queues", "Dam", "DeadTime", "Reach", "ReachDistracted"])
def test_departing_from_the_reference_at_times_loses(name):
    rng = np.random.default_rng(0)
    assert (
        score_of(lambda task: task.action_space.sample() if rng.random() < 0.1 else task.reference_action(), name) < 1
    )


def test_the_battery_earns_what_its_values_promise():
    battery = make("Battery").unwrapped
    # What follows hour 23 with no drift and no charge is an episode's start, and the sweep spans four days.
    promised = battery.values[23, 30, 0] / 4 * 7
    assert anchors("Battery")[1] == pytest.approx(promised, rel=0.05)


@pytest.mark.parametrize("name", ["Shop", "Queues", "Dam"])
def test_no_shift_of_a_planned_policy_is_better(name):
    def shifted(task, shift):
        if name == "Dam":
            return task.reference_action() + 2 * shift
        state = np.clip(np.add(task.state, shift * (np.arange(len(task.shape)) == 0)), 0, np.subtract(task.shape, 1))
        return task.plan[*state]

    assert max(score_of(functools.partial(shifted, shift=shift), name) for shift in (-2, 2)) < 1


@pytest.mark.parametrize("name", ["Insurance", "Speeding", "Lottery", "Newsvendor", "Offset", "Regime"])
def test_the_expected_reward_is_the_mean_of_the_reward(name):
    env, errors = make(name).unwrapped, []
    env.action_space.seed(0)
    for seed in range(400):
        env.reset(seed=seed)
        for _ in range(env.length):
            action = env.reference_action() if seed % 2 else env.action_space.sample()
            _, reward, *_, info = env.step(action)
            errors.append((seed % 2, reward - info["expected_reward"]))
    group, error = np.transpose(errors)
    for part in (error[group == 0], error[group == 1]):
        assert abs(part.mean()) <= 4 * part.std() / len(part) ** 0.5


def test_the_best_speed_and_order_are_the_textbook_ones():
    road, stand = make("Speeding").unwrapped, make("Newsvendor").unwrapped
    assert np.ravel(road.best) == pytest.approx(np.minimum(1 / (2 * road.loss * road.risk), 1), abs=1e-3)
    demand = np.random.default_rng(0).lognormal(size=200_000)
    fractile = np.quantile(demand, stand.shortage / (stand.shortage + 100))
    assert np.ravel(stand.best) == pytest.approx(stand.median * fractile, rel=0.02)


def test_the_outlier_comes_once_with_its_flag_and_is_not_evaluated():
    env = make("Outlier")
    steps = [step for seed in range(30) for step in episode(env, seed)[1:]]
    assert [(seen[-1], reward) for seen, reward, *_ in steps if seen[-1] or reward != 1] == [(1, -1e6)]
    assert anchors("Outlier")[1] == 25


def test_a_cue_shows_in_the_first_observation_alone():
    first, second = (np.array([step[0] for step in episode(make("Recall"), seed)]) for seed in (0, 1))
    assert (first != second).any(1).tolist() == [True] + [False] * 51


def test_the_goal_is_locked_until_the_key_is_taken():
    rooms = make("RoomsKey").unwrapped
    rooms.reset(seed=0)
    rooms.position = np.array(rooms.goal, float)
    step = next(a for a in range(4) if copy.deepcopy(rooms).step(a)[0][*rooms.goal, 3] == 0)
    assert [rooms.step(action)[1] for action in (step, (step + 2) % 4)] == [0, 0]
    assert rooms.cell == rooms.goal


@pytest.mark.parametrize(("name", "pixels"), [("Catch", 4), ("Bounce", 4), ("Reach", 9), ("ReachDistracted", 9)])
def test_the_object_that_matters_is_small_and_always_whole(name, pixels):
    env = make(name)
    for seed in range(20):
        for image, *_ in episode(env, seed):
            assert (image == env.unwrapped.colours[1].astype(np.uint8)).all(-1).sum() == pixels


def test_frozen_lakes_reference_is_its_optimum():
    trial, value = scores.wide_trial("FrozenLake-v1"), np.zeros(16)
    table = gym.make(trial.task).unwrapped.P
    for _ in range(100):
        value = [max(sum(p * (r + value[s]) for p, s, r, _ in ends) for ends in table[i].values()) for i in range(16)]
    assert value[0] == pytest.approx(trial.reference, abs=0.005)


def test_door_keys_reference_is_that_of_the_shortest_paths():
    def best_return(start):
        queue, seen = [start], set()
        for grid in queue:
            for action in (0, 1, 2, 3, 5):
                after = copy.deepcopy(grid)
                if reward := after.step(action)[1]:
                    return reward
                if (state := after.hash()) not in seen:
                    seen.add(state)
                    queue.append(after)

    trial = scores.wide_trial("MiniGrid-DoorKey-5x5-v0")
    grid, returns = make_task(trial.task, 1).unwrapped, []
    for seed in range(4):
        grid.reset(seed=seed)
        returns.append(best_return(grid))
    assert np.mean(returns) == pytest.approx(trial.reference, abs=0.01)


def test_a_model_meets_the_same_episodes_as_a_rule():
    envs = [make("Reactor") for _ in range(6)]

    class Full:
        def predict(self, observation, state, episode_start, deterministic):
            assert deterministic
            assert (episode_start == (state is None)).all()
            return np.full((len(observation), 1), 100, np.float32), ()

    # At full power, each episode trips at a time of its own.
    assert model_returns(Full(), envs).tolist() == rule_returns(lambda _: [100], envs[0], 6).tolist()


@pytest.mark.parametrize("task", ["Blackjack-v1", "BabyAI-GoToRedBallNoDists-v0", "sb3_dreamer/Bounce-v0"])
def test_tuples_text_and_images_are_batched_as_they_are_predicted_alone(task):
    envs = [make_task(task, 1) for _ in range(2)]
    model = Dreamer("MlpPolicy", envs[0], seed=0, compile=False, device="cpu")
    assert model_returns(model, envs)[0] == model_returns(model, envs[:1])[0]


def test_a_kind_is_the_mean_of_its_tasks_clipped_medians():
    first, second, third = Trial("a", 1, kind="x"), Trial("b", 1, kind="x"), Trial("c", 1, kind="y")
    assert scores.by_kind({first: [0, 0.5, 0.6], second: [3], third: [-9, -2, 1]}) == {"x": 0.75, "y": 0}


def test_an_unknown_task_is_refused_with_a_suggestion():
    with pytest.raises(ValueError, match="sb3_dreamer/Battery-v0"):
        scores.score("sb3_dreamer/Batery-v0", 1)
