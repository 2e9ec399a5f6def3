"""Nothing is lost to a NaN or to Ctrl-C."""

import io
import signal

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer
from tests.support import DISAG_IN_STEP, Samples, changed, stored, tiny, training_state


class Faulty(gym.Wrapper):
    """Changes the result of its nth step."""

    def __init__(self, nth, change):
        super().__init__(Samples(spaces.Dict({"arm": spaces.Box(-1, 1, (2,)), "leg": spaces.Box(-1, 1, (2,))})))
        self.left, self.change = nth, change

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.left -= 1
        return *(self.change(observation, reward) if self.left == 0 else (observation, reward)), *rest


@pytest.mark.parametrize("step", [13, 15], ids=["within", "final"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("key", ["leg", "reward"])
def test_a_value_that_is_not_finite_is_named_and_never_stored(key, value, step):
    def spoil(observation, reward):
        return (observation, value) if key == "reward" else (observation | {key: np.array([0, value])}, reward)

    model = tiny(Faulty(step, spoil))
    with pytest.raises(ValueError, match=f"timestep {step}: .*'{key}'.* {value}"):
        model.learn(30)
    assert model.replay_buffer.size() == step - 1
    model.learn(10, reset_num_timesteps=False)
    assert np.isfinite(stored(model, "observation/leg")).all()
    assert np.isfinite(stored(model, "reward")).all()


def test_a_gradient_that_is_not_finite_is_skipped_and_raises_if_it_persists():
    model = tiny(exploration="disag", compile=False).learn(30)
    before, states, updates = training_state(model), stored(model, "state/deter"), model._n_updates
    hook = model.policy.agent.world.encoder.register_forward_hook(lambda module, inputs, output: output * torch.nan)
    model.train(3)
    with pytest.raises(FloatingPointError, match=r"10 updates in a row were skipped.*world_grad_norm"):
        model.train(100)
    # The observations and the replayed rewards were finite, so their statistics go on.
    going_on = ".inputs.statistics.", ".reward_output."
    assert not {name for _, name in changed(before, training_state(model)) if not any(x in name for x in going_on)}
    assert np.array_equal(states, stored(model, "state/deter"))
    hook.remove()
    model.train(1)
    assert model._n_updates == updates + 1
    assert all(x.isfinite().all() for x in training_state(model).values())


@pytest.mark.parametrize("scale", [1e6, 1e-6, 0])
def test_extreme_rewards_and_constant_observations_train(scale):
    env = gym.wrappers.TransformReward(Samples(spaces.Box(3, 3, (2,)), spaces.Box(-1, 1, (1,))), lambda r: r * scale)
    model = tiny(env, exploration="disag", learning_starts=4, train_ratio=12).learn(43, log_interval=None)
    assert model._n_updates == 40


def test_an_endless_episode_trains_after_its_start_has_left_the_replay():
    model = tiny(Samples(length=None), buffer_size=10, learning_starts=4, train_ratio=12).learn(33)
    assert model._n_updates == 30
    assert not stored(model, "is_first").any()
    assert all(x.isfinite().all() for x in training_state(model).values())


@pytest.mark.parametrize(
    "moment",
    ["env.step", "replay_buffer._append", "learner.agent.world.rssm.imagine", "learner.agent.critic.slow.follow"],
)
def test_ctrl_c_leaves_a_model_that_saves_and_continues(moment):
    model = owner = tiny(Samples(), compile=False, **DISAG_IN_STEP).learn(20)
    *path, name = moment.split(".")
    for part in path:
        owner = getattr(owner, part)
    original = getattr(owner, name)

    def interrupted(*args):
        result = original(*args)
        delattr(owner, name)
        signal.raise_signal(signal.SIGINT)
        return result

    setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, reset_num_timesteps=False, progress_bar=True)
    assert model.replay_buffer.size() == model.num_timesteps
    steps = {name: int(optimizer.steps) for name, optimizer in model.learner.optimizers.items()}
    assert steps == dict.fromkeys(steps, model._n_updates) | {"data_policy": 0}
    assert all(p.requires_grad for optimizer in model.learner.optimizers.values() for p in optimizer.moving)

    model.save(file := io.BytesIO(), include=["replay_buffer"])
    for each in (model, Dreamer.load(file, Samples())):
        each.learn(20, reset_num_timesteps=False, progress_bar=True)
        assert each._n_updates - (each.num_timesteps - 7) // 4 in (0, 1)
        assert np.array_equal(stored(each, "is_first")[1:], stored(each, "is_last")[:-1])
