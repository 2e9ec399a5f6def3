"""When updates are made, and what disturbs the actions."""

import io

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise

from sb3_dreamer import Dreamer, make_env
from tests.support import Counter, Samples, changed, stored, tiny, training_state

BOX = spaces.Box(-1, 1, (1,))
STILL = {"min_std": 1e-6, "max_std": 1e-6}


def test_updates_start_with_a_burst_and_then_come_in_bursts():
    counts = []
    model = tiny(schedule_kwargs={"initial_updates": 5, "burst": 3})
    model.learn(36, lambda *_: counts.append(model._n_updates) or True)
    # Each step from the eighth on earns a quarter of an update, and a callback runs before its step's updates.
    assert counts == [0] * 8 + [5] * 11 + [8] * 12 + [11] * 5


def test_a_burst_that_was_interrupted_is_finished_after_loading():
    model = tiny(schedule_kwargs={"initial_updates": 5})
    real = model.train
    model.train = lambda n: real(n) if model._n_updates < 2 else (_ for _ in ()).throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.learn(20)
    model.save(file := io.BytesIO(), exclude=["train"], include=["replay_buffer"])
    assert Dreamer.load(file, "Pendulum-v1").learn(0)._n_updates == 5


class Rollouts(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events, self.updates = [], []

    def _on_rollout_start(self):
        self.events.append(("start", self.model.num_timesteps))

    def _on_step(self):
        self.events.append((self.locals["num_collected_steps"], self.locals["num_collected_episodes"]))
        self.updates.append(self.model._n_updates)
        return True

    def _on_rollout_end(self):
        self.events.append(("end", self.model.num_timesteps))


@pytest.mark.parametrize(
    ("train_freq", "length"), [(4, 4), ((7, "step"), 7), ((1, "episode"), 5), ((2, "episode"), 10)]
)
def test_train_freq_makes_sacs_rollouts_with_the_earned_updates_between_them(train_freq, length):
    sac = SAC("MlpPolicy", Counter(5), train_freq=train_freq, buffer_size=99, policy_kwargs={"net_arch": [1]})
    sac.learn(18, expected := Rollouts())
    model = tiny(Counter(5), train_freq=train_freq).learn(18, found := Rollouts())
    assert (found.events, model.train_freq) == (expected.events, sac.train_freq)
    assert found.updates == [max(0, step // length * length - 7) // 4 for step in range(sac.num_timesteps)]
    assert model._n_updates == (sac.num_timesteps - 7) // 4


def test_no_update_falls_inside_an_episode_that_a_save_has_cut():
    model = tiny(Counter(20), train_freq=[1, "episode"]).learn(99, lambda local, _: local["self"].num_timesteps < 15)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file, model.env, force_reset=False).learn(1, found := Rollouts(), reset_num_timesteps=False)
    assert (found.updates, loaded._n_updates) == ([0] * 5, 3)


@pytest.mark.parametrize("train_freq", [0, 1.5, "episode", (1, "episodes"), (1,), (1, "episode")])
def test_a_train_freq_that_cannot_be_kept_is_refused(train_freq):
    with pytest.raises((ValueError, TypeError), match="train_freq"):
        tiny(make_env(Counter, n_envs=2), train_freq=train_freq)


def test_the_updates_of_a_loaded_models_past_count_towards_compiling(monkeypatch):
    tiny().learn(20).save(file := io.BytesIO(), include=["replay_buffer"])
    model, planned = Dreamer.load(file), []
    monkeypatch.setattr(model.learner, "plan", planned.append)
    model.train(2)
    assert planned == [3 + 2]


def taken(steps, actions=BOX, **arguments):
    """(steps, 50): the actions that an actor which always chooses about 0 ends up taking."""
    env = make_env(lambda: Samples(action_space=actions, length=99), n_envs=50)
    still = {"policy_kwargs": STILL} if actions is BOX else {}
    model = tiny(env, train_ratio=0, **still, **arguments)
    if actions is not BOX:
        model.policy.agent.actor.online.logits[0].bias.data[0] = 50
    model.learn(50 * steps)
    found = np.array([each.unwrapped.actions for each in env.envs]).reshape(50, steps).T
    replayed = stored(model, "action")[: 50 * steps]
    np.testing.assert_allclose(replayed[:, 0] if actions is BOX else replayed.argmax(1), found.ravel(), atol=1e-6)
    return found


def test_a_random_start_is_uniform_until_learning_starts():
    actions = taken(20, learning_starts=500, schedule_kwargs={"random_start": True})
    assert actions[:10].std() == pytest.approx(3**-0.5, rel=0.1)
    assert abs(actions[10:]).max() < 0.05


def test_normal_noise_halves_down_to_its_floor():
    noise = {"amount": 0.3, "half_life": 500, "floor": 0.075}
    actions = taken(40, action_noise=noise, schedule_kwargs={"search_after": 0})
    assert actions[:2].std() == pytest.approx(0.29, rel=0.25)
    assert actions[8:12].std() == pytest.approx(0.15, rel=0.2)
    assert actions[30:].std() == pytest.approx(0.075, rel=0.15)


@pytest.mark.parametrize(("kind", "share"), [("epsilon", 0.4 * 0.75), ("random", 0.75)])
def test_each_environment_draws_its_own_epsilon(kind, share):
    others = (taken(20, spaces.Discrete(4), action_noise={"kind": kind, "amount": 0.4}) != 0).mean(1)
    assert others.mean() == pytest.approx(share, abs=0.05)
    assert abs(others - share).max() < 0.28


def test_predict_has_its_own_amount():
    quiet, noisy = (tiny(Samples(action_space=BOX), action_noise={"amount": 1, "evaluation": x}) for x in (0, 0.2))
    observations = np.zeros((500, 2))
    assert quiet.predict(observations, deterministic=True)[0].std() < 1e-6
    actions, state = noisy.predict(observations, deterministic=True)
    assert actions.std() == pytest.approx(0.2, rel=0.15)
    np.testing.assert_allclose(state[1], actions, atol=1e-6)


@pytest.mark.parametrize("vectorized", [False, True])
def test_sb3s_noise_is_added_for_each_environment(vectorized):
    noise = NormalActionNoise(np.full(1, 0.5), np.full(1, 0.1))
    actions = taken(10, action_noise=VectorizedActionNoise(noise, 50) if vectorized else noise)
    assert (actions.mean(), actions.std(1).mean()) == pytest.approx((0.5, 0.1), abs=0.03)


def test_a_noise_process_restarts_with_its_episode_and_survives_saving_without_a_pickle():
    drift = OrnsteinUhlenbeckActionNoise(np.ones(1), np.zeros(1), theta=0.5, dt=1)
    env = Samples(action_space=BOX, length=3)
    model = tiny(env, train_ratio=0, policy_kwargs=STILL, action_noise=drift).learn(4)
    model.save(file := io.BytesIO())
    Dreamer.load(file, model.get_env(), force_reset=False).learn(2, reset_num_timesteps=False)
    assert np.ravel(env.actions) == pytest.approx([0.5, 0.75, 0.875] * 2, abs=0.04)
    assert Dreamer.load(file, action_noise={"amount": 0.1}).action_noise is None


@pytest.mark.parametrize(
    ("env", "noise", "message"),
    [
        ("CartPole-v1", {"amount": 0.1}, "no action is continuous"),
        ("CartPole-v1", NormalActionNoise(np.zeros(1), np.ones(1)), "needs continuous actions"),
        ("Pendulum-v1", NormalActionNoise(np.zeros(2), np.ones(2)), "must give 1 finite numbers"),
        ("Pendulum-v1", {"kind": "epsilon", "amount": 2}, "are probabilities"),
        ("Pendulum-v1", 0.1, "action_noise must be a dict"),
    ],
)
def test_noise_that_does_not_fit_is_refused(env, noise, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(env, action_noise=noise).learn(1)


@pytest.mark.parametrize("stored_states", [True, False])
def test_windows_start_from_the_stored_state_or_from_zero(stored_states):
    model = tiny(schedule_kwargs={"stored_states": stored_states}).learn(20)
    assert model.learner.batch(model.replay_buffer.sample(3)).start.any() == stored_states
    assert any(name.startswith("state/") for name in model.replay_buffer.columns) == stored_states


@pytest.mark.parametrize("clip", ["sign", "tanh"])
def test_clipping_is_as_if_the_environment_had_clipped(clip):
    class Paying(Samples):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.pay(torch.tensor(3.0 * self.t - 7)).item(), *rest

    raw, clipped = Paying(), Paying()
    raw.pay, clipped.pay = torch.clone, getattr(torch, clip)
    models = tiny(raw, model_kwargs={"reward_clip": clip}).learn(24), tiny(clipped).learn(24)
    assert not changed(*map(training_state, models))


def test_a_termination_that_is_not_predicted_is_warned_of():
    with pytest.warns(UserWarning, match="'continue_head': True"):
        tiny(Samples(), model_kwargs={"continue_head": False}).learn(5)
