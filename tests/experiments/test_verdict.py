"""The verdict finds the part of a run that was broken on purpose."""

import json
import os
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer.cli import main
from sb3_dreamer.experiments.playing import baseline_returns
from sb3_dreamer.experiments.verdict import find_verdict
from tests.support import Samples, Target, tiny, tiny_arguments

SEED = int(os.environ.get("LEARNING_SEED", 0))


class Slide(gym.Env):
    """Pushes a point towards 0. If `sparse`, it pays only at a place that is out of reach."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, sparse=False):
        self.sparse = sparse

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-3, 3, 1)
        return np.float32(self.place), {}

    def step(self, action):
        self.place = np.clip(self.place + 0.5 * action, -4, 4)
        reward = self.place[0] > 8 if self.sparse else -abs(self.place[0])
        return np.float32(self.place), float(reward), False, False, {}


gym.register("Slide-v0", Slide, max_episode_steps=20)
SMALL = {"batch_size": 8, "batch_length": 8, "horizon": 5, "learning_starts": 200, "train_ratio": 32, "compile": False}
SMALL |= {"policy_kwargs": {"units": 32}, "model_kwargs": {"deter": 32, "hidden": 32}}
SMALL |= {"schedule_kwargs": {"long_every": 0}}
BREAKS = {
    "The run has learned.": [],
    "The likely cause is the data.": ["env_kwargs.sparse=true"],
    "The likely cause is the model.": [
        "learning_rate=3e-9",
        *(f"actor_critic_kwargs.{x}_rate=5e5" for x in ("actor", "critic")),
    ],
    "The likely cause is the actor.": ["actor_critic_kwargs.actor_rate=1e-9"],
}


@pytest.mark.medium
@pytest.mark.parametrize("expected", BREAKS, ids=["whole", "data", "model", "actor"])
def test_the_page_opens_with_the_part_that_is_broken(expected, tmp_path):
    settings = [f"{key}={json.dumps(value)}" for key, value in tiny_arguments(**SMALL).items()]
    options = ["--steps=900", "--eval-episodes=10", "--videos=none", "--quiet", f"--seed={SEED}"]
    main(["train", "--env=Slide-v0", f"--run-dir={tmp_path}", *options, "--set", *settings, *BREAKS[expected]])
    main(["report", str(tmp_path)])
    assert re.findall("<h2>(.*?)</h2>", (tmp_path / "report.html").read_text("utf-8"))[0].endswith(expected)


HEALTHY = {
    "train/n_updates": 5000,
    "train/skipped": 0,
    "replay/reward_found": 1,
    "replay/unusual_rewards": 500,
    "replay/reward_explained": 0.9,
    "replay/reward_spread": 1,
    "replay/continue_where_terminal": 0.3,
    "replay/continue_where_going_on": 0.99,
    "replay/obs_x_spread": 2,
    "held_out/real_return": 8,
    "held_out/imagined_return": 9,
    "held_out/imagined_random_return": 2,
    "held_out/return_steps": 10,
} | {f"{source}/open_loop/obs_x/{kind}_5": 0.5 for source in ("replay", "held_out") for kind in ("error", "baseline")}


def evaluations(*returns, idle=(0, 1, 2)):
    baselines = {"random": [-1, 0, 1], "idle": idle}
    return [{"steps": 10, "mean_return": np.mean(x), "returns": x, "baselines": baselines} for x in returns]


@pytest.mark.parametrize(
    ("changes", "cause", "words"),
    [
        ({}, "actor", "No check fails"),
        ({"replay/reward_found": 0, "replay/reward_explained": 0}, "data", "only a cost of acting"),
        ({"replay/unusual_rewards": 2}, "data", "2 steps"),
        ({"train/n_updates": 30}, "data", "30 updates"),
        ({"train/skipped": 1}, "model", "not finite"),
        ({"replay/reward_explained": -3, "held_out/imagined_return": 0}, "model", "explains 0%"),
        ({"replay/continue_where_terminal": 0.95}, "model", "5% at real ones"),
        ({"replay/continue_where_going_on": 0.3}, "model", "70% elsewhere"),
        ({"held_out/imagined_return": 1}, "model", "to earn 1. It earns 8"),
        ({"replay/open_loop/obs_x/error_5": 2}, "model", "On replayed steps"),
        ({"held_out/open_loop/obs_x/error_5": 2}, "model", "overfitted"),
        ({"held_out/imagined_return": 20}, "model", "exploits"),
        ({"held_out/imagined_return": 13, "replay/reward_spread": 0}, "model", "exploits"),
        ({"held_out/imagined_random_return": 9}, "actor", "random actions earn 9"),
    ],
)
def test_the_first_fault_is_the_cause(changes, cause, words):
    verdict = find_verdict(evaluations([-1, 0, 1]), HEALTHY | changes, {})
    assert (verdict.learned, verdict.cause) == (False, cause)
    assert words in verdict.explanation


@pytest.mark.parametrize(
    ("rows", "settings", "words"),
    [
        (evaluations([9, 10, 11]), {}, "has learned"),
        (evaluations([9, 10, 11], idle=[10, 11, 12]), {}, "has not learned"),
        (evaluations([-9, 2, 16]), {}, "not clearly"),
        (evaluations([99, 100, 101], [9, 10, 11]), {}, "got worse"),
        (evaluations([99, 100, 101], [89, 90, 91]), {}, "has learned"),
        (evaluations([-1, 0, 1]), {"cost_limit": 0}, "no verdict"),
        ([evaluations([9, 10, 11])[0] | {"mean_cost": 8, "costs": [7, 8, 9]}], {"cost_limit": 5}, "exceeds"),
        ([evaluations([9, 10, 11])[0] | {"mean_cost": 8, "costs": [7, 8, 9]}], {"cost_limit": 8}, "has learned"),
        (evaluations([9, 10, 11]), {"reward_fn": "own.reward"}, "no verdict"),
        ([{"steps": 10, "mean_return": 1, "returns": [1]}], {}, "no verdict"),
        ([evaluations([9, 10, 11])[0] | {"baselines": {}}], {}, "no verdict"),
        (evaluations([9]), {}, "no verdict"),
        ([], {}, "no verdict"),
    ],
)
def test_learning_is_a_clear_lead_over_both_baselines(rows, settings, words):
    assert words in find_verdict(rows, HEALTHY, settings).headline


def test_blind_returns_are_those_of_uniform_and_of_central_actions():
    found = baseline_returns(tiny(Target()), Target(), range(200))
    assert {name: np.mean(x) for name, x in found.items()} == pytest.approx({"random": 5 / 3}, abs=0.25)
    env = Samples(action_space=spaces.Box(2, 6, ()), length=300)
    assert list(baseline_returns(tiny(Samples(action_space=env.action_space)), env, [0])) == ["random", "idle"]
    assert np.quantile(env.actions[:300], [0, 0.25, 0.75, 1]) == pytest.approx([2, 3, 5, 6], abs=0.3)
    assert np.array_equal(env.actions[300:], [4] * 300)


def test_no_random_actions_are_played_on_a_robot():
    env = Samples()
    assert not baseline_returns(tiny(Samples(), schedule_kwargs={"real_time_hz": 50}), env, [0])
    assert not env.actions
