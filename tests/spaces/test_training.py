"""Every kind of space goes through collecting, updating, saving, loading and evaluating."""

import io

import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage

from sb3_dreamer import Dreamer, make_env
from tests.support import Samples, changed, stored, tiny, training_state


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def assert_works(observation_space=None, action_space=None, **arguments):
    model = tiny(Samples(observation_space, action_space), **arguments)
    before = training_state(model)
    moved = changed(before, training_state(model.learn(30)))
    # Running statistics restart only after a jump in the data.
    assert {key for key in before if key[0] == "policy" and "coder" in key[1] and "restart" not in key[1]} <= moved
    model.save(file := io.BytesIO())
    loaded, env = Dreamer.load(file), Samples(observation_space, action_space)
    observation = env.reset(seed=0)[0]
    action, state = loaded.predict(observation, deterministic=True)
    env.step(action)
    np.testing.assert_equal(state, model.predict(observation, deterministic=True)[1])
    assert evaluate_policy(loaded, make_env(lambda: Samples(observation_space, action_space), n_envs=2), 2) == (5, 0)


@pytest.mark.parametrize("network", ["conv", "patch"])
@pytest.mark.parametrize(
    "space",
    [
        image(84, 84, 3),
        image(96, 96, 1),
        image(128, 64, 3),
        image(3, 50, 37),
        image(17, 16),
        image(4, 32, 32, 3),
        spaces.Box(-np.inf, np.inf, (20, 20, 1)),
        spaces.Dict({"a": image(32, 32, 3), "b": image(1, 32, 32), "c": image(20, 40, 2), "d": spaces.Discrete(2)}),
    ],
    ids=str,
)
def test_images(space, network):
    assert_works(space, policy="CnnPolicy", policy_kwargs={"image_network": network, "image_depth": 2})


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (), np.float64),
        image(7, 7, 3),
        spaces.Box(0, 1, (10, 10, 4), np.bool_),
        spaces.Discrete(5, start=-3),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.MultiBinary([2, 3]),
        spaces.Text(6),
        spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
        spaces.Tuple([spaces.Discrete(3), spaces.Dict({"info": spaces.Discrete(2)})]),
        spaces.Dict({"a": spaces.Dict({"b": spaces.Tuple([spaces.Text(3), spaces.MultiBinary(2)])}), "c": image(2)}),
        spaces.Dict({"reward": spaces.Box(-1, 1, ()), "is_first": spaces.Discrete(2), "no": spaces.Box(0, 1, (0,))}),
    ],
    ids=str,
)
def test_observations(space):
    assert_works(space)


@pytest.mark.parametrize("exploration", ["greedy", "random", "disag"])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([[0, -9], [5, 2]]), np.array([[0.4, 100], [6, 2]]), dtype=np.float64),
        spaces.Discrete(3, start=7),
        spaces.MultiDiscrete([3, 2, 3]),
        spaces.MultiBinary(4),
        spaces.Dict(
            {"move": spaces.Box(-3, 3, (2,)), "use": spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)])}
        ),
    ],
    ids=str,
)
def test_actions(space, exploration):
    assert_works(action_space=space, exploration=exploration)


def test_unbounded_actions_work_with_a_warning():
    with pytest.warns(UserWarning, match="lacks bounds"):
        assert_works(action_space=spaces.Box(-np.inf, np.inf, (2,)))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Samples(spaces.Sequence(spaces.Discrete(2))), "observation space has a Sequence"),
        (Samples(spaces.Dict({"map": spaces.Graph(spaces.Discrete(2), None)})), "has a Graph at 'map'"),
        (Samples(spaces.OneOf([spaces.Discrete(2)])), "has a OneOf"),
        (Samples(action_space=spaces.Text(3)), "action space has a Text"),
        (Samples(spaces.Dict({"a/b": image(1), "a": spaces.Dict({"b": image(1)})})), "Two parts .* 'a/b'"),
        (Samples(spaces.Dict()), "is empty"),
    ],
)
def test_what_cannot_be_supported_is_refused_by_name(env, message):
    with pytest.raises(ValueError, match=message):
        tiny(env)


def test_raw_minigrid_is_read_as_symbols_and_its_mission_is_used(capsys):
    env = gym.make("MiniGrid-Fetch-5x5-N2-v0")
    model = tiny(env, "CnnPolicy", verbose=1).learn(20)
    output = capsys.readouterr().out
    assert "'image' (7, 7, 3) is read as 147 symbols" in output
    assert "'mission' (32,) is read as text" in output
    observation = env.reset(seed=0)[0]
    red, blue = (observation | {"mission": mission} for mission in ("get a red key", "get a blue key"))
    encoded = [model.policy.observation_codec.encode(x)[0] for x in (red, blue, make_env(env).observation(red))]
    world = model.policy.agent.world
    embeds = [world.encoder(world.inputs({k: torch.from_numpy(x) for k, x in e.items()})) for e in encoded]
    assert not torch.allclose(embeds[0], embeds[1])
    assert torch.equal(embeds[0], embeds[2])


def test_a_full_view_of_a_large_minigrid_is_symbols_too():
    model = tiny(ImgObsWrapper(FullyObsWrapper(gym.make("MiniGrid-FourRooms-v0"))))
    assert model.policy.observation_codec.specs["observation"].kind == "symbols"


def test_frame_stacking_may_pad_symbols_with_zero():
    model = tiny(VecFrameStack(make_env(lambda: Samples(spaces.Box(6, 6, (1,), np.int64)), n_envs=1), 2)).learn(1)
    assert stored(model, "observation/observation").tolist() == [[0, 6], [6, 6]]


def test_frames_are_stored_once_as_bytes():
    model = tiny(Samples(image(32, 32, 3), length=100), train_ratio=0).learn(10)
    frames = stored(model, "observation/observation")
    assert (frames.shape, frames.dtype) == ((11, 32, 32, 3), np.uint8)


def test_stacked_and_transposed_vec_envs():
    def env():
        return VecFrameStack(make_env(lambda: Samples(image(16, 24, 3)), n_envs=2), 2)

    model = tiny(VecTransposeImage(env(), skip=False), "CnnPolicy").learn(30)
    frames = env().reset()
    np.testing.assert_equal(*(model.predict(x, None, True, True) for x in (frames, frames.transpose(0, 3, 1, 2))))
    model.set_env(env())
    assert model.learn(10).env.observation_space == model.observation_space
