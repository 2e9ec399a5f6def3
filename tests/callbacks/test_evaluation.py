import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer import Dreamer, MaskableEvalCallback, evaluate_policy, make_env
from tests.behavior.test_masks import Rules
from tests.support import Samples, tiny

SPACE = spaces.MultiDiscrete([3, 2, 3])


class Telling(gym.Env):
    """`Rules` without its method. As in Gymnasium the info has a tuple of masks, and a last step has none."""

    action_space = SPACE

    def __init__(self, where="info"):
        self.rules, self.where = Rules(SPACE), where
        self.observation_space = Rules.observation_space if where == "info" else spaces.Dict(mask=spaces.MultiBinary(8))

    def tell(self, observation, done):
        if self.where == "info":
            return observation, {} if done else {"mask": tuple(x.astype(np.int8) for x in self.rules.legal)}
        return {"mask": self.rules.action_masks().astype(np.int8)}, {}

    def reset(self, seed=None, options=None):
        return self.tell(self.rules.reset(seed)[0], False)

    def step(self, action):
        observation, reward, done, *_ = self.rules.step(action)
        observation, info = self.tell(observation, done)
        return observation, reward, done, False, info


@pytest.mark.parametrize("where", ["info", "observation"])
def test_masks_under_a_key_are_obeyed(where):
    model = tiny(make_env(env := Telling(where), mask_key="mask")).learn(60)
    assert len(env.rules.taken) == 8
    assert evaluate_policy(model, make_env(lambda: Telling(where), n_envs=2, mask_key="mask"), 4) == (0, 0)


def test_missing_masks_are_named():
    with pytest.raises(ValueError, match=r"mask_key='legal' is in neither .* \['mask'\]"):
        tiny(make_env(Telling(), mask_key="legal")).learn(1)
    with pytest.raises(ValueError, match="mask_key"):
        evaluate_policy(tiny(Rules(SPACE)), Samples(action_space=SPACE))


@pytest.mark.parametrize("vector", [False, True])
def test_evaluation_keeps_the_masks_and_the_state(vector, monkeypatch):
    model, calls = tiny(Rules(SPACE)), []
    predict = model.predict

    def watched(observation, state=None, **options):
        calls.append((state, *predict(observation, state, **options)))
        return calls[-1][1:]

    monkeypatch.setattr(model, "predict", watched)
    env = gym.vector.SyncVectorEnv([lambda: Rules(SPACE)] * 2) if vector else Rules(SPACE)
    assert evaluate_policy(model, env, 4, return_episode_rewards=True) == ([0] * 4, [5] * 4)
    assert all(call[0] is before[2] for before, call in itertools.pairwise(calls))


def test_the_callback_evaluates_with_masks_and_saves_the_model(tmp_path):
    env = make_env(lambda: Rules(SPACE), n_envs=1)
    callback = MaskableEvalCallback(env, eval_freq=10, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0)
    model = tiny(Rules(SPACE)).learn(20, callback)
    assert callback.model is model
    assert callback.evaluations_timesteps == [10, 20]
    assert Dreamer.load(tmp_path / "best_model").num_timesteps == 10
