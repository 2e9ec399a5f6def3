"""With a small learned model, explorers find what is true of a grid. `LEARNING_SEED` runs this on another seed."""

import os

import numpy as np
import pytest

from examples.own_explorer import PredictionError
from sb3_dreamer import Dreamer
from tests.exploration import grids

SEED = int(os.environ.get("LEARNING_SEED", 0))
SMALL = {
    "batch_size": 16,
    "horizon": 6,
    "compile": False,
    "policy_kwargs": {"units": 64},
    "model_kwargs": {"deter": 64, "hidden": 64, "variables": 8},
}


def test_the_exact_values_are_those_counted_by_hand():
    env = grids.yard()
    cells = [env.cells.index(cell) for cell in [(0, 0), (1, 0), (1, 1), *env.of_kind("T")]]
    assert np.exp(env.exact(1, capacity=True)[cells]) == pytest.approx([3, 4, 5, 1])
    assert np.exp(env.exact(2, capacity=True)[cells]) == pytest.approx([6, 8, 11, 1])
    assert env.exact(1)[cells[0]] == pytest.approx(-0.6 * np.log(0.6) - 0.4 * np.log(0.2))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "size", "updates"),
    # With the small model, an explorer with a planner finds the open floor on some seeds only.
    [("empow_step", SMALL, 1200), ("empow_step_action", {"compile": False}, 1500)],
)
def test_empowerment_follows_its_exact_value_and_leads_from_traps_to_the_open_floor(name, size, updates):
    model = grids.yard_model(SEED, name, **size)
    model.train(updates)
    scores = grids.scores(grids.estimated(model), grids.exact_for(model))
    shares, random = grids.shares(model), grids.shares()
    print(scores, shares, random)
    assert scores["correlation"] > 0.8
    assert max(scores["trap"], scores["noisy trap"]) < 0.2
    assert scores["noise source"] < 1.2
    assert shares["trap"] < random["trap"] / 4
    assert shares["floor"] > 1.5 * random["floor"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exploration", "held"),
    [
        pytest.param(PredictionError, True, marks=pytest.mark.long),
        pytest.param("disag", False, marks=pytest.mark.medium),
    ],
)
def test_a_noisy_tv_holds_prediction_error_and_not_disagreement(exploration, held):
    env = grids.Grid(grids.MAZE, 100)
    model = Dreamer("MlpPolicy", env, exploration=exploration, train_ratio=32, seed=SEED, **SMALL).learn(2000)
    before = env.visits[0, 0]
    model.learn(1000, reset_num_timesteps=False)
    print(share := (env.visits[0, 0] - before) / 1000)
    assert (share > 0.5) == held


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("relative", [True, False])
def test_noise_pays_about_as_other_places_do_only_with_the_relative_information_gain(relative):
    model = grids.yard_model(SEED, "disag_info", exploration_kwargs={"relative": relative}, **SMALL)
    model.train(1000)
    estimate, env = grids.estimated(model), grids.yard()
    level, share = estimate[env.cells.index(env.of_kind("n")[0])] / np.median(estimate), grids.shares(model)["source"]
    print(level, share)
    assert (level < 1.4 and share < 0.3) if relative else level > 1.4


@pytest.mark.slow
@pytest.mark.medium
def test_disag_keeps_pushing_the_frontier_of_a_maze_past_a_noisy_tv():
    env = grids.Grid(grids.MAZE, 100)
    Dreamer("MlpPolicy", env, exploration="disag", seed=SEED).learn(4500)
    assert sum(map(bool, env.visits.values())) >= 58
    assert env.visits[env.of_kind("n")[0]] < 0.15 * 4500
