import pytest
from gymnasium.utils.env_checker import data_equivalence

from sb3_dreamer.benchmarks import scores
from sb3_dreamer.benchmarks.evaluation import make_task
from sb3_dreamer.benchmarks.suites import SUITES
from tests.benchmarks.test_wide import episode

OWN = [trial for trial in SUITES["exploration"] if trial.reference is None]


@pytest.mark.parametrize("trial", OWN, ids=lambda trial: trial.task)
def test_the_reference_wins_a_layout_of_the_seed_and_random_actions_do_not(trial):
    envs = [make_task(trial.task, seed, trial.pixels) for seed in (1, 1, 2)]
    first, again, other = (episode(env, 5) for env in envs)
    assert all(step[0] in envs[0].observation_space for step in first)
    assert data_equivalence(first, again, exact=True)
    assert not data_equivalence(first, other, exact=True)
    assert scores.anchors(trial._replace(episodes=10), 2) == pytest.approx((0, 1), abs=0.011)


@pytest.mark.parametrize("name", ["Maze", "MazeContinuous", "MazePixels"])
@pytest.mark.parametrize("tv", ["", "TV"])
def test_only_the_cell_above_the_start_shows_noise(name, tv):
    env = make_task(f"sb3_dreamer/{name}{tv}-v0", 1)
    starts = {env.reset(seed=seed)[0].tobytes() for seed in range(5)}
    above = {env.step([-1, 0] if "Continuous" in name else 0)[0].tobytes() for _ in range(5)}
    assert (len(starts), len(above) > 1) == (1, bool(tv))
