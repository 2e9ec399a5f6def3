"""`reward_fn`"""

import json

import gymnasium as gym
import pytest
import torch

from sb3_dreamer import Dreamer, cli
from sb3_dreamer.experiments.folder import read_lines
from tests.support import TINY, changed, tiny, training_state

NAME = f"{__name__}.push"


def push(imagined):
    return imagined.action[..., 0]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"preset": "v3"}, {"exploration": "disag", "exploration_kwargs": {"task_weight": 1, "intrinsic_weight": 0}}],
)
def test_the_environments_reward_reaches_no_actor_or_critic(arguments):
    def trained(sign):
        env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: sign * reward)
        # The reward head shapes the state, and so would have an effect of its own.
        model = tiny(
            env, reward_fn=push, model_kwargs={"reward_scale": 0, "center_rewards": False, "blocks": 2}, **arguments
        )
        return dict(model.learn(40).policy.named_parameters())

    assert not changed(trained(1), trained(-1))


def test_learn_keeps_the_reward_of_adapt_only_if_asked():
    model, calls = tiny().learn(16), []

    def counted(imagined):
        calls.append(1)
        return push(imagined)

    model.adapt(counted, 1)
    model.learn(8)
    assert len(calls) == 1
    model.adapt(counted, 1, keep=True)
    updates, world = model._n_updates, model.policy.agent.world.reward_head.output.weight.clone()
    model.learn(160)  # Long enough for passes to be taped.
    assert len(calls) == 2 + model._n_updates - updates
    assert not torch.equal(world, model.policy.agent.world.reward_head.output.weight)
    model.reward_fn, before = None, len(calls)
    model.learn(8)
    assert len(calls) == before


@pytest.mark.parametrize("how", [{"reward_fn": push}, {"custom_objects": {"reward_fn": NAME}}, {"allow_pickle": True}])
def test_a_loaded_model_continues_as_if_never_stopped(tmp_path, how):
    model = tiny(reward_fn=push).learn(24)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = Dreamer.load(tmp_path / "model", **how)
    for each in (model, loaded):
        each.train(3)
    assert not changed(training_state(model), training_state(loaded))


def test_without_its_function_a_loaded_model_predicts_and_refuses_to_train(tmp_path):
    model = tiny(reward_fn=push).learn(16)
    model.save(tmp_path / "model", include=["replay_buffer"])
    Dreamer.load(tmp_path / "model").save(tmp_path / "again", include=["replay_buffer"])
    loaded, seen = Dreamer.load(tmp_path / "again"), model.observation_space.sample()
    assert loaded.predict(seen, deterministic=True)[0] == model.predict(seen, deterministic=True)[0]
    with pytest.raises(ValueError, match=f"trains on reward_fn='{NAME}'"):
        loaded.train(1)
    Dreamer.load(tmp_path / "again", reward_fn=None).train(1)


@pytest.mark.parametrize(("given", "message"), [("nowhere.reward", "cannot be imported"), (3, "must be a function")])
def test_a_bad_reward_fn_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        tiny(reward_fn=given)


def test_a_run_from_a_config_resumes_with_its_reward(tmp_path):
    words = ["train", "--env=Pendulum-v1", f"--run-dir={tmp_path}", "--eval-episodes=0", "--quiet"]
    words += ["--set", f"reward_fn={NAME}", "--set", "learning_starts=40"]
    for steps in (44, 52):
        cli.main([*words, f"--steps={steps}"])
    model = Dreamer.load(tmp_path / "model")
    assert (model.reward_fn, model._n_updates) == (NAME, 3)


class Tempting(gym.Env):
    """In its three evaluations, each of two steps pays 9, 1 and 5, and shows the symbols 3, 7 and 5."""

    observation_space, action_space = gym.spaces.Discrete(9, start=1), gym.spaces.Discrete(2)
    amounts = iter(())

    def reset(self, seed=None, options=None):
        self.t, self.amount = 0, next(self.amounts, 5) if (seed or 0) >= 2**30 else 5
        return 1, {}

    def step(self, action):
        self.t += 1
        return (15 - self.amount) // 2, self.amount, False, self.t == 2, {}


gym.register("TemptingReward-v0", Tempting)


def frugal(imagined):
    return imagined.observation["observation"].view_as(imagined.reward) - 0.5 * imagined.reward


def test_a_runs_best_model_is_the_best_under_its_reward_fn_also_after_resuming(tmp_path, monkeypatch):
    monkeypatch.setattr(Tempting, "amounts", iter([9, 5, 1]))  # The second is for the baseline.
    words = ["train", "--env=TemptingReward-v0", f"--run-dir={tmp_path}", "--eval-every=6", "--eval-episodes=1"]
    words += ["--quiet", "--videos=none", "--set", f"reward_fn={__name__}.frugal"]
    for steps in (12, 18):
        cli.main([*words, *(f"{key}={json.dumps(x)}" for key, x in TINY.items()), f"--steps={steps}"])
        assert Dreamer.load(tmp_path / "best_model").num_timesteps == 12
    rows = read_lines(tmp_path / "evaluations.jsonl")
    assert [(row["mean_return"], row["mean_own_return"]) for row in rows] == [(18, -3), (2, 13), (10, 5)]
