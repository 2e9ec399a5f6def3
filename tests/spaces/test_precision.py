"""Observations keep their information, whatever their offset, scale and type."""

import dataclasses
import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.config import PolicySettings
from sb3_dreamer.replay.store import Column
from sb3_dreamer.spaces.observations import ObservationCodec, observation_specs
from sb3_dreamer.world.inputs import Inputs
from tests.replay.test_buffer import copy_through_file
from tests.support import tiny

# A type, an offset, and a move that the type holds there.
SIGNALS = [
    (np.float32, 1e6, 1),
    (np.float32, 0, 2**-30),
    (np.float32, 2.0**100, 2.0**80),
    (np.float64, 1.7e9, 2**-10),
    (np.float64, 1, 2**-35),
    (np.int32, 2**30, 1),
    (np.int64, 2**60, 1),
]


def unbounded(dtype, shape=(1,)):
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).kind == "i" else (-np.inf, np.inf)
    return spaces.Box(*ends, shape, dtype)


def readers(space, **settings):
    codec = ObservationCodec(space, observation_specs(space, {}))
    return codec, Inputs(codec.specs, PolicySettings(standardize=True, **settings))


@given(st.sampled_from(SIGNALS), st.sampled_from([-1, 1]), st.sampled_from([(), (2, 3), (16, 16, 1)]), st.booleans())
def test_the_networks_see_the_moves_and_their_view_can_be_undone(signal, side, shape, symlog):
    dtype, offset, move = signal
    if not symlog and move > 1e15:
        return  # Its square is beyond float32.
    moves = np.random.default_rng(0).integers(-4, 5, (32, *shape))
    values = (dtype(side * offset) + moves.astype(dtype) * dtype(move)).astype(dtype)
    codec, inputs = readers(unbounded(dtype, shape), symlog=symlog)
    tensors = {key: torch.from_numpy(x) for key, x in codec.encode(values)[0].items()}
    inputs.adapt(tensors)
    seen, centred = inputs(tensors)["observation"], moves - moves.mean(0)
    standard = centred / centred.std() if len(shape) == 3 else 5 * np.arcsinh(centred / centred.std(0) / 5)
    np.testing.assert_allclose(seen.reshape(moves.shape), standard, atol=1e-3)
    restored = codec.decode({"observation": inputs.restore("observation", seen, exact=True).numpy()})["observation"]
    assert restored.dtype == dtype
    assert np.abs(restored - values).max() < move / 100


def test_what_float32_holds_is_read_as_without_an_origin():
    """One entry is ordinary, one is steady at first and then crosses zero, and one starts at a stand-in for "far"."""
    codec, inputs = readers(spaces.Box(-1e10, 1e10, (3,)))
    spec = dataclasses.replace(codec.specs["observation"], dtype=None)
    plain = Inputs({"observation": spec}, PolicySettings(standardize=True))
    first, later = torch.randn(9, 3) + torch.tensor([0, 1e4, 1e10]), 3 * torch.randn(9, 3)
    for x in (first, later):
        inputs.adapt({"observation": x})
        plain.adapt({"observation": x})
    seen, expected = (each({"observation": later})["observation"] for each in (inputs, plain))
    assert torch.equal(seen[:, 0], expected[:, 0])
    torch.testing.assert_close(seen, expected)
    torch.testing.assert_close(inputs.restore("observation", seen), later, atol=1e-4, rtol=1e-4)


class Ticker(gym.Env):
    """Shows every signal one move above or below its offset, and then pays that sign."""

    observation_space = spaces.Dict({str(i): unbounded(dtype) for i, (dtype, _, _) in enumerate(SIGNALS)})
    action_space = spaces.Box(-1, 1, (1,))

    @staticmethod
    def shown(sign):
        return {str(i): np.array([offset + sign * move], dtype) for i, (dtype, offset, move) in enumerate(SIGNALS)}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.choice([-1, 1]))
        return self.shown(self.sign), {}

    def step(self, action):
        return self.shown(self.sign), float(self.sign), True, False, {}


@pytest.fixture(scope="module")
def model():
    model = tiny(Ticker(), batch_size=16, batch_length=2, train_ratio=0, policy_kwargs={"units": 16}).learn(60)
    model.freeze("behavior")
    model.train(200)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return Dreamer.load(file)


def test_the_replay_and_its_files_hold_the_very_values(model, tmp_path):
    model.save_episodes(tmp_path)
    other = tiny(Ticker())
    other.load_episodes(tmp_path)
    for episode in other.replay_buffer.episodes():
        for key, x in Ticker.shown(int(episode.reward[0])).items():
            assert episode.observation[key][0].tolist() == x.tolist()


def test_imagination_tells_the_two_cases_apart(model):
    low, high = (model.imagine([Ticker.shown(sign)], [np.float32([0])]) for sign in (-1, 1))
    assert high.reward[0] - low.reward[0] > 1
    for key, (_, _, move) in enumerate(SIGNALS):
        assert move / 2 < high.observation[str(key)][0] - low.observation[str(key)][0] < 3 * move


def test_a_dream_shows_both_cases(model):
    assert {2**60 - 1, 2**60 + 1} <= set(model.dream_env(32).reset()["6"].ravel().tolist())


@pytest.mark.slow
@pytest.mark.medium
def test_acting_and_the_exported_policy_see_each_signal(model, tmp_path):
    import onnxruntime

    cases = [Ticker.shown(1), *(Ticker.shown(1) | {key: x} for key, x in Ticker.shown(-1).items())]
    batch = {key: np.stack([case[key] for case in cases]) for key in cases[0]}
    state = np.concatenate(model.predict(batch, episode_start=True, deterministic=True)[1], -1)
    assert np.abs(state[1:] - state[0]).max(1).min() > 0.01
    model.export(tmp_path / "policy.onnx")
    inputs = {f"observation/{key}": x for key, x in batch.items()}
    inputs |= {"state": 0 * state, "episode_start": np.ones(len(cases), bool)}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)[1], state, atol=1e-4
    )


def test_a_users_module_and_reward_get_float32():
    class Head(torch.nn.Linear):
        def forward(self, observed):
            return super().forward(observed.batch.observation["3"]).tanh().mean()

    model = tiny(Ticker())
    model.attach("head", head := Head(1, 1))
    model.learn(12).adapt(lambda imagined: (imagined.observation["6"] @ head.weight.detach())[..., 0].tanh(), 1)
    assert model._n_updates == 2


def test_a_replay_of_float32_loads_into_a_model_that_stores_more():
    old, new = (tiny(Ticker(), train_ratio=0) for _ in range(2))
    old.replay_buffer.columns |= {f"observation/{key}": Column((1,), np.dtype(np.float32)) for key in "3456"}
    episode = next(copy_through_file(old.learn(4).replay_buffer, new.replay_buffer).episodes())
    assert (episode.observation["3"].dtype, episode.observation["6"][0, 0]) == (np.float64, 2**60)


def test_vec_normalize_may_turn_wide_integers_into_floats():
    model = tiny(VecNormalize(make_env(Ticker, n_envs=1), norm_obs_keys=["3", "5", "6"])).learn(12)
    episode = next(model.replay_buffer.episodes())
    assert (model._n_updates, episode.observation["5"][0, 0]) == (1, 2**30 + int(episode.reward[0]))
