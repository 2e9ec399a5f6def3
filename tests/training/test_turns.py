"""Who collects under `task_weight="auto"`, for scripted rewards and in a model."""

import io

import numpy as np
import pytest

from sb3_dreamer import Dreamer
from sb3_dreamer.replay import Steps
from sb3_dreamer.training.turns import Turns
from tests.support import Counter, changed, tiny, training_state

AUTO = {"exploration": "disag", "exploration_kwargs": {"task_weight": "auto"}, "schedule_kwargs": {"search_after": 1}}


def played(reward, episodes, terminates=False, length=30, turns=None):
    """Whether each episode was the explorer's. `reward` takes the action, the step, and whether the explorer acts."""
    turns, generator, owners = turns or Turns(), np.random.default_rng(0), []
    for _ in range(episodes):
        owners.append(turns.explorers)
        for t in range(length):
            action, done = generator.uniform(-1, 1, (1, 2)).astype(np.float32), np.array([t == length - 1])
            paid = np.float32([reward(action[0], t, turns.explorers)])
            turns.record(Steps({}, np.array([t == 0]), {}, action, {}, paid, done, done & terminates), 2, 0, True)
    return owners


@pytest.mark.parametrize(
    "reward",
    [lambda a: 0, lambda a: -1, lambda a: 1000 - 0.1 * a[0] ** 2 - a[1] ** 2, lambda a: -1e-3 * np.linalg.norm(a)],
)
def test_the_explorer_keeps_every_turn_while_only_acting_costs(reward):
    assert all(played(lambda action, *_: reward(action), 30))


def test_an_end_is_a_find_only_if_it_changes_the_return():
    assert all(played(lambda *_: 0, 10, terminates=True))
    assert played(lambda *_: -1, 5, terminates=True) == [True, False, True, False, True]


def test_the_explorer_gives_way_to_a_better_actor_and_comes_back_if_that_fails():
    turns = Turns()
    assert all(played(lambda action, *_: -(action[0] ** 2), 20, turns=turns))
    assert np.mean(played(lambda _, t, explores: (t == 5) * (10 if explores else 20), 200, turns=turns)[8:]) == 1 / 16
    assert np.mean(played(lambda _, t, explores: (t == 5) * explores * 10, 48, turns=turns)[8:]) == 1 / 2


def test_turns_change_in_an_episode_that_never_ends():
    turns = Turns()
    played(lambda _, t, explores: t % 7, 1, length=1500, turns=turns)
    assert (turns.explorers, turns.explorer_totals) == (True, [sum(t % 7 for t in range(1000))])


def test_the_explorer_trains_in_its_own_turns_alone_and_a_saved_model_goes_on_in_the_same_one():
    model, seen = tiny(Counter(length=9), **AUTO).learn(12), set()
    for _ in range(6):
        before = training_state(model)
        model.train(1)
        explorer_moved = ("learner", "exploration_explorer.steps") in changed(before, training_state(model))
        assert explorer_moved == model.trainer.exploring
        seen.add(explorer_moved)
        model.save(file := io.BytesIO())
        np.testing.assert_equal(vars(Dreamer.load(file).trainer.turns), vars(model.trainer.turns))
        model.learn(5, reset_num_timesteps=False)
    assert seen == {True, False}


def test_a_reward_free_model_can_be_loaded_to_take_turns():
    tiny(Counter(), exploration="disag").learn(12).save(file := io.BytesIO(), include=["replay_buffer"])
    model = Dreamer.load(file, Counter(), exploration_kwargs={"task_weight": "auto"})
    assert model.learn(120).trainer.turns.share < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task_weight": "auto", "shared_behavior": True}, "of its own"), ({"task_weight": "automatic"}, "'auto'")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(exploration="disag", exploration_kwargs=options)
