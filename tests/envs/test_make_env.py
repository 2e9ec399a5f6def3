import sys

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_dreamer import make_env
from sb3_dreamer.envs.wrappers import ActionRepeat
from tests.support import Counter, Samples, stored, tiny

CARTPOLE, WALKER = "dm_control/cartpole-swingup-v0", "dm_control/walker-walk-v0"


def test_action_repeat_sums_rewards_and_stops_at_the_end():
    env = ActionRepeat(Counter(length=5), 3)
    env.reset()
    assert [env.step(0)[1:3] for _ in range(2)] == [(1 + 2 + 3, False), (4 + 5, True)]


class InPlace(Counter):
    """Has one array and one dict for all that it returns."""

    def __init__(self):
        super().__init__()
        self.array, self.info = np.zeros(3, np.float32), {}

    def observe(self):
        self.array[:] = super().observe()
        return self.array

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info

    def step(self, action):
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("make", [InPlace, lambda: Monitor(InPlace()), lambda: make_env(InPlace, n_envs=1)])
def test_an_environment_may_reuse_what_it_returns(make):
    model = tiny(make(), train_ratio=0).learn(5)
    assert stored(model, "observation/observation")[:, 2].tolist() == [0, 1, 2, 3, 0, 1, 2]
    model.env.reset()
    model.learn(1, reset_num_timesteps=False)
    assert [len(episode.reward) for episode in model.replay_buffer.episodes()] == [3, 2, 1]


def test_dm_control_is_filmed_at_its_own_pace_by_a_camera_that_follows_the_agent():
    envs = make_env(CARTPOLE), make_env(WALKER, action_repeat=4), make_env(WALKER, render_kwargs={"camera_id": 1})
    # Their simulators step every 10 and 25 ms.
    assert [env.metadata["render_fps"] for env in envs] == pytest.approx([50, 10, 20])
    assert [env.unwrapped.render_kwargs["camera_id"] for env in envs] == [0, 0, 1]


def test_dm_control_repeats_actions_twice_and_truncates():
    short = {"seed": 3, "task_kwargs": {"time_limit": 0.2}}
    twice, once = make_env(CARTPOLE, **short), make_env(CARTPOLE, action_repeat=1, **short)
    for step in range(1, 11):
        observation, reward, terminated, truncated, _ = twice.step(np.ones(1))
        first, second = once.step(np.ones(1)), once.step(np.ones(1))
        np.testing.assert_equal(observation, second[0])
        assert (reward, terminated, truncated) == (first[1] + second[1], False, step == 10)


def test_dm_control_with_scalar_entries_trains():
    model = tiny(WALKER).learn(20)
    assert model.observation_space["height"].shape == ()
    assert stored(model, "observation/height")[0] == pytest.approx(1.3)
    assert model._n_updates == 3


def test_a_raw_dm_control_environment_is_like_its_id():
    by_id = make_env(CARTPOLE, seed=1)
    from dm_control import suite

    raw = make_env(suite.load("cartpole", "swingup"), seed=1)
    np.testing.assert_equal(raw.step(np.ones(1))[:4], by_id.step(np.ones(1))[:4])
    assert make_env(raw) is raw


@pytest.mark.render
def test_dm_control_pixels_follow_size_camera_and_quality():
    # One simulator, since each needs an OpenGL context. The fast quality comes last, as it changes the model.
    walker = make_env(WALKER)
    full, *frames = (
        make_env(walker, pixels=True, **options).reset(seed=0)[0]
        for options in ({"render_quality": "full"}, {}, {}, {"camera": "back"})
    )
    wide = make_env(CARTPOLE, pixels=True, image_size=(32, 700))
    assert (wide.reset()[0].shape, wide.render().shape) == ((32, 700, 3), (240, 320, 3))
    assert (frames[0].shape, frames[0].dtype) == ((64, 64, 3), np.uint8)
    assert frames[0].std() > 10
    assert [np.array_equal(frames[0], frame) for frame in (*frames[1:], full)] == [True, False, False]


@pytest.mark.render
def test_dm_control_gives_both_and_draws_only_the_frames_that_are_seen(monkeypatch):
    env = make_env(CARTPOLE, pixels=True, state=True, action_repeat=4, seed=0)
    camera, calls = sys.modules["dm_control.mujoco"].Camera, []
    render = camera.render
    monkeypatch.setattr(camera, "render", lambda *args, **kwargs: calls.append(1) or render(*args, **kwargs))
    observation = env.step(np.ones(1))[0]
    assert observation.keys() == {"pixels", "position", "velocity"}
    assert env.observation_space.contains(observation)
    assert len(calls) == 1


@pytest.mark.render
def test_dm_control_frames_are_the_simulators_own_after_later_frames_and_a_new_model():
    env = make_env(CARTPOLE, pixels=True, render_quality="full", seed=0)
    physics, frames, expected = env.unwrapped.physics, [], []
    for step in range(12):
        if step == 8:
            xml, assets = sys.modules["dm_control.suite.cartpole"].get_model_and_assets()
            physics.reload_from_xml_string(xml.replace(b'<camera name="fixed" pos="0 -4', b'<camera pos="0 -2'), assets)
        frames.append(env.step(np.ones(1))[0])
        expected.append(physics.render(64, 64, 0).copy())
    assert np.array_equal(frames, expected)
    assert not np.array_equal(frames[0], frames[7])


@pytest.mark.render
def test_cnn_policy_asks_an_id_for_pixels():
    model = tiny(CARTPOLE, "CnnPolicy", exploration="disag").learn(12)
    assert model.observation_space == spaces.Box(0, 255, (64, 64, 3), np.uint8)
    assert model._n_updates == 1


@pytest.mark.filterwarnings("ignore:.*(unconventional|minimal resolution)")
@pytest.mark.parametrize(("pixels", "key", "shape"), [(False, "image", (7, 7, 3)), (True, "pixels", (64, 64, 3))])
def test_minigrid_works_with_sb3s_helpers(pixels, key, shape):
    env = make_env("MiniGrid-Empty-5x5-v0", pixels=pixels)
    check_env(env, skip_render_check=True)
    first = env.reset(seed=0)[0]
    assert {name: np.shape(x) for name, x in first.items()} == {key: shape, "direction": (), "mission": (32,)}
    assert not np.array_equal(first[key], env.step(1)[0][key])
    lengths = evaluate_policy(tiny(env), env, 1, return_episode_rewards=True, warn=False)[1]
    assert 5 <= lengths[0] <= 100


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("with_spec", [True, False])
def test_minaris_minigrid_data_fits_a_model_of_minigrid(with_spec, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    task = "MiniGrid-Empty-5x5-v0"
    env = make_env(task)
    tokens, raw = env.reset()[0]["mission"], env.unwrapped
    rows = [raw.reset(seed=0)[0], *(raw.step(1)[0] for _ in range(5))]
    seen = {key: np.array([row[key] for row in rows]) for key in ("image", "direction")}
    steps = {"actions": np.ones(5, int), "rewards": [0] * 5, "terminations": [False] * 5, "truncations": [False] * 5}
    episode = EpisodeBuffer(observations=seen | {"mission": [row["mission"] for row in rows]}, infos={}, **steps)
    # As in D4RL/minigrid, since Minari cannot store a MissionSpace.
    space = spaces.Dict({**raw.observation_space, "mission": spaces.Text(40, charset=set(raw.mission))})
    data = minari.create_dataset_from_buffers(
        "own/grid-v0", [episode], task if with_spec else None, observation_space=space, action_space=raw.action_space
    )
    from_data, from_env = tiny(data), tiny(task)
    assert from_data.sizes == from_env.sizes
    for model in (from_data, from_env):
        model.load_episodes(data)
        assert (stored(model, "observation/mission") == tokens).all()
    from_data.set_env(env)
    assert from_data.learn(2).num_timesteps == 2


class Unfilmable(Counter):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    def __init__(self, refusal=None, render_mode=None):
        super().__init__()
        if render_mode is not None:
            raise refusal("No pictures here.")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("refusal", [AssertionError, ImportError, KeyError, NotImplementedError, TypeError, ValueError])
def test_an_id_that_cannot_render_is_made_without_frames_unless_they_are_asked_for(refusal, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Plain-v0", Unfilmable, kwargs={"refusal": refusal}, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert make_env(spec.id).render_mode is None
    with pytest.raises(refusal, match="No pictures here"):
        make_env(spec.id, render_mode="ansi")
    with pytest.raises(ValueError, match="needs an environment with render_mode='rgb_array'"):
        make_env(spec.id, pixels=True)


def test_any_environment_that_renders_gives_pixels():
    env = make_env("CartPole-v1", pixels=True, state=True, image_size=(40, 60))
    observation = env.reset(seed=0)[0]
    assert {key: x.shape for key, x in observation.items()} == {"pixels": (40, 60, 3), "state": (4,)}
    assert observation["pixels"].std() > 5


def test_an_environment_with_images_keeps_them():
    env = Samples(spaces.Box(0, 255, (96, 96, 3), np.uint8))
    assert make_env(env, pixels=True) is env


def test_copies_are_monitored_and_seeded_apart():
    env = make_env("CartPole-v1", n_envs=2, seed=5, max_episode_steps=1)
    np.testing.assert_equal(env.reset(), [gym.make("CartPole-v1").reset(seed=seed)[0] for seed in (5, 6)])
    assert env.step(np.zeros(2, int))[3][1]["episode"]["l"] == 1


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {"image_size": 32}, "would be ignored, because pixels is False"),
        ("CartPole-v1", {"pixels": True, "camera": 1}, "not from dm-control"),
        ("CartPole-v1", {"pixels": True, "image_size": 0}, "image_size must be at least 1"),
        ("CartPole-v1", {"action_repeat": 0}, "action_repeat must be at least 1"),
        (CARTPOLE, {"pixels": True, "camera": "top"}, r"no camera 'top'.*\['fixed', 'lookatcart'\]"),
        (Samples(), {"pixels": True}, "render_mode='rgb_array'"),
        (Samples(), {"n_envs": 2}, "needs an id or a function"),
        (Samples(), {"gravity": 1}, "gravity=1 would be ignored"),
        (3, {}, "Expected an id"),
    ],
)
def test_a_bad_argument_is_named(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_env(env, **options)
