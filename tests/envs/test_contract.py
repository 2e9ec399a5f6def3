import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer import make_env
from tests.support import Counter, Samples, tiny

FIELDS = ("observation", "reward", "terminated", "truncated", "info")
FRAME = spaces.Box(0, 255, (16, 16), np.uint8)
PAIR = spaces.Dict({"arm": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])})


class Bent(Counter):
    """Passes each of its results through the function of that name, and all of a call's through `step` or `reset`."""

    def __init__(self, space=None, **bends):
        super().__init__()
        self.observation_space, self.bends = Counter.observation_space if space is None else space, bends

    def bent(self, call, names, results):
        results = tuple(self.bends.get(name, lambda x: x)(x) for name, x in zip(names, results, strict=True))
        return self.bends.get(call, lambda x: x)(results)

    def reset(self, seed=None):
        return self.bent("reset", ("observation", "info"), super().reset())

    def step(self, action):
        return self.bent("step", FIELDS, super().step(action))


def steps_of(env, **options):
    """All that a `VecEnv` gives in two episodes."""
    vec_env = make_env(env, n_envs=1, **options)
    results = [vec_env.reset()]
    for _ in range(6):
        *arrays, (info,) = vec_env.step(np.zeros((1, 1), np.float32))
        last = info.get("terminal_observation")
        results.append((*arrays, last, np.shape(last), info["TimeLimit.truncated"]))
    return results


@pytest.mark.parametrize("options", [{}, {"action_repeat": 2, "time_limit": 9}])
@pytest.mark.parametrize(
    "bends",
    [
        {"observation": np.ndarray.tolist},
        {"observation": lambda x: x[None].astype(float)},
        {"observation": lambda x: x[:, None].astype(int)},
        {"observation": lambda x: x.astype(object)},
        {"observation": lambda x: torch.tensor(x, requires_grad=True), "reward": torch.tensor},
        {"reward": lambda x: np.array([x])},
        {"terminated": int, "truncated": lambda x: np.array([x])},
        {"terminated": lambda x: x or None, "truncated": float},
        {"info": lambda x: None},
        {"info": lambda x: []},
        {"step": list, "reset": list},
    ],
)
def test_a_harmless_departure_gives_the_results_of_a_clean_environment(bends, options):
    np.testing.assert_equal(steps_of(Bent(**bends), **options), steps_of(Counter(), **options))


@pytest.mark.parametrize(
    ("space", "bends", "message"),
    [
        (None, {"reset": lambda x: x[0]}, r"reset\(\) must return \(observation, info\), but returned an array"),
        (spaces.Box(0, 9, (2,)), {"reset": lambda x: (0.0, 1.0)}, r"info that the environment's reset\(\) returns"),
        (None, {"step": lambda x: (*x[:3], x[4])}, r"step\(\) must return .* but returned 4 values"),
        (None, {"step": lambda x: None}, r"step\(\) must return .* but returned None"),
        (None, {"observation": lambda x: x[0]}, r"observation must be numbers of shape \(3,\), .* shape \(\)"),
        (None, {"observation": lambda x: None}, "observation must be numbers .* but is None"),
        (None, {"observation": lambda x: [1, [2, 3], 4]}, r"but is \[1, \[2, 3\], 4\]"),
        (None, {"observation": lambda x: {"x": x}}, "observation must be numbers .* but is {'x'"),
        (spaces.Box(0, 1, (2, 3)), {"observation": lambda x: np.ones((3, 2))}, r"shape \(2, 3\), .* shape \(3, 2\)"),
        (FRAME, {"observation": lambda x: np.full((16, 16), 0.5)}, "from 0.5 to 0.5, which .* uint8 cannot hold"),
        (FRAME, {"observation": lambda x: np.full((16, 16), 256)}, "uint8 cannot hold"),
        (spaces.Discrete(3), {"observation": lambda x: 1.5}, "int64 cannot hold"),
        (spaces.Discrete(3), {"observation": lambda x: np.nan}, "from nan to nan"),
        (spaces.Text(8), {"observation": lambda x: None}, "observation must be a string, but is None"),
        (PAIR, {}, "observation must be a dict"),
        (PAIR, {"observation": lambda x: {"leg": 0}}, r"lacks the keys \['arm'\] of its space. It has \['leg'\]"),
        (PAIR, {"observation": lambda x: {"arm": (0,)}}, r"observation\['arm'\] must be a tuple of 2"),
        (None, {"reward": lambda x: None}, "reward must be one number, but is None"),
        (None, {"reward": lambda x: [x, x]}, "reward must be one number"),
        (None, {"reward": str}, "reward must be one number, but is '1.0'"),
        (None, {"terminated": lambda x: {"agent": x}}, "flag 'terminated' must be one number"),
        (None, {"truncated": lambda x: "False"}, "flag 'truncated' must be one number"),
        (None, {"info": lambda x: {"episode": 3}}, "SB3 keeps that key"),
        ((0, 1), {}, r"observation_space must be one of gymnasium.spaces, but is \(0, 1\)"),
    ],
)
def test_a_mistake_is_named_by_the_first_step(space, bends, message):
    def first_step():
        env = make_env(Bent(space, **bends), n_envs=1)
        env.reset()
        env.step(np.zeros((1, 1), np.float32))

    with pytest.raises((ValueError, TypeError), match=message):
        first_step()


def test_a_frame_may_have_fractions():
    env = make_env(Bent(FRAME, observation=lambda x: np.full((16, 16), 127.5)), n_envs=1)
    assert (env.reset() == 127).all()


def test_a_missing_last_observation_is_the_one_before():
    env = Bent(step=lambda x: (None, *x[1:]) if x[2] else x, reward=lambda x: [x], info=lambda x: None)
    episode = next(tiny(env, train_ratio=0).learn(4).replay_buffer.episodes())
    assert (episode.observation["observation"][:, 2].tolist(), episode.reward.tolist()) == ([0, 1, 2, 2], [1, 2, 3])


def test_a_reset_that_takes_no_seed_is_named_when_it_is_given_one():
    class Seedless(Counter):
        def reset(self):
            return super().reset()

    assert make_env(Seedless(), time_limit=2).reset()[0].tolist() == [0, 0, 0]
    with pytest.raises(TypeError, match=r"reset\(\) takes no seed"):
        tiny(Seedless()).learn(1)


def test_an_environment_may_be_a_module_without_metadata_that_changes_its_action():
    class Learned(Counter, torch.nn.Module):
        metadata = None

        def step(self, action):
            results = super().step(action.copy())
            action[:] = 0
            return results

    env = Learned()
    assert make_env(env, action_repeat=2).unwrapped is env
    episode = next(tiny(env, train_ratio=0).learn(3).replay_buffer.episodes())
    np.testing.assert_allclose(episode.action, env.actions, atol=1e-6)
    assert episode.action.all()


def test_a_missing_space_is_named():
    with pytest.raises(TypeError, match=r"observation_space must be one of gymnasium\.spaces, but is None"):
        tiny(gym.Env())


def drawing(frame):
    env = Samples()
    env.render_mode, env.render = "rgb_array", lambda: frame
    return make_env(env, pixels=True, image_size=4)


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1), (4, 4, 4), (8, 8, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, int, float])
def test_grey_and_transparent_frames_become_rgb(shape, dtype):
    frame = drawing(np.full(shape, 200, dtype)).reset()[0]
    np.testing.assert_array_equal(frame, np.full((4, 4, 3), 200, np.uint8), strict=True)


@pytest.mark.parametrize("frame", [None, np.ones((8, 8, 3)), np.ones((3, 8, 8), np.uint8)])
def test_what_is_no_frame_is_named(frame):
    with pytest.raises(ValueError, match=r"render\(\) must return uint8"):
        drawing(frame).reset()
