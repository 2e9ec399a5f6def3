"""The suites that install with pip, on the real packages."""

import sys

import numpy as np
import psutil
import pytest

from sb3_dreamer import make_env
from tests.support import tiny

# Generating Crafter's usual world takes a second or two.
SMALL_WORLD = (20, 20)


def until_the_end(env, action, seed=0):
    """The steps of an episode, and what its last one returned."""
    env.reset(seed=seed)
    for steps in range(1, 10_001):
        if any((last := env.step(action))[2:4]):
            return steps, *last
    raise AssertionError("It did not end.")


@pytest.mark.parametrize(
    ("env_id", "options", "shape", "kind"),
    [
        ("ALE/Pong-v5", {}, (64, 64, 3), "image"),
        ("PongNoFrameskip-v4", {"grayscale": True, "image_size": (84, 48)}, (84, 48, 1), "image"),
        ("MinAtar/Breakout-v1", {}, (10, 10, 4), "symbols"),
        ("CrafterReward-v1", {"image_size": (36, 45), "area": SMALL_WORLD}, (36, 45, 3), "image"),
        ("vizdoom/PredictPosition-v1", {"image_size": (24, 32), "action_repeat": 2}, (24, 32, 3), "image"),
    ],
)
def test_a_suite_is_seeded_and_trains(env_id, options, shape, kind):
    env = make_env(env_id, **options)

    def frames(seed):
        return np.array([env.reset(seed=seed)[0], *(env.step(i % 3)[0] for i in range(20))])

    assert (first := frames(1)).shape == (21, *shape)
    assert (first == frames(1)).all()
    assert any((first != frames(seed)).any() for seed in (2, 3, 4))
    assert env.render().dtype == np.uint8
    model = tiny(env, "CnnPolicy").learn(12)
    assert (model.sizes.observations["observation"].kind, model._n_updates) == (kind, 1)
    env.close()


@pytest.mark.parametrize(
    ("options", "chance", "frames"), [({}, 0.25, 4), ({"sticky": False, "action_repeat": 2}, 0, 2)]
)
def test_atari_skips_frames_once_and_may_be_sticky(options, chance, frames):
    env = make_env("ALE/Pong-v5", noop_max=0, **options)
    env.reset(seed=0)
    assert env.step(0)[4]["episode_frame_number"] == frames
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == chance


def test_atari_waits_at_the_start_where_it_can():
    def waits(env_id, **options):
        env = make_env(env_id, **options)
        return len({env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(2)}) > 1

    assert waits("ALE/Pong-v5")
    assert not waits("ALE/Pong-v5", continuous=True)
    assert not waits("ALE/Backgammon-v5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "grayscale"}, "Pass grayscale=True"),
        ({"obs_type": "ram", "image_size": 32}, "would be ignored"),
        ({"continuous": True, "noop_max": 5}, "needs the discrete action NOOP"),
        ({"continuous": True, "fire_on_reset": True}, "presses a button"),
    ],
)
def test_atari_refuses_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        make_env("ALE/Pong-v5", **options)


def test_atari_lives_and_fire():
    def ending(action, **options):
        _, _, _, terminated, _, info = until_the_end(make_env("ALE/Breakout-v5", time_limit=400, **options), action)
        return terminated, info["lives"]

    # Breakout waits for FIRE, which is action 1.
    assert ending(0, terminal_on_life_loss=True) == (False, 5)
    assert ending(0, terminal_on_life_loss=True, fire_on_reset=True, sticky=False) == (True, 4)
    assert ending(1) == (True, 0)


def test_crafter_terminates_on_death_alone():
    assert until_the_end(make_env("CrafterReward-v1", length=5, area=SMALL_WORLD), 0)[3:5] == (False, True)
    _, _, _, terminated, truncated, info = until_the_end(make_env("CrafterNoReward-v1", area=SMALL_WORLD), 0)
    assert (terminated, truncated, info["inventory"]["health"]) == (True, False, 0)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("ALE/Pong-v5", {"frameskip": 4}, "skip frames twice"),
        ("ALE/Pong-v5", {"camera": 1}, "has images already"),
        ("MinAtar/Breakout-v1", {"image_size": 64}, "10×10"),
        ("vizdoom/Basic-v1", {"frame_skip": 2}, "called action_repeat"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        make_env(env_id, **options)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "crafter", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs crafter.*\[crafter\]"):
        make_env("CrafterReward-v1")


def test_crafters_seed_gives_the_same_episode_whether_it_is_filmed_or_not():
    def episode(filmed):
        env = make_env("CrafterReward-v1", area=(36, 36), image_size=18, seed=1)
        player, maps = env.unwrapped.game._player, []
        # Creatures come and go by day and night, so the player has to outlive both.
        for step in range(220):
            player.health = 9
            maps.append(env.step(0)[4]["semantic"])
            if filmed and step == 190:
                env.render()
        return np.array(maps)

    np.testing.assert_array_equal(episode(filmed=False), episode(filmed=True))


def test_minatars_seed_does_not_depend_on_the_episode_before():
    env, frames = make_env("MinAtar/Breakout-v1", sticky_action_prob=0.5), []
    for last_action in (1, 2):
        frames.append([])
        for seed in range(8):
            env.reset(seed=seed)
            frames[-1].append(env.step(0)[0])
            for _ in range(4):
                env.step(last_action)
    np.testing.assert_equal(*frames)


def test_vizdoom_tells_a_timeout_from_an_end_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make_env("vizdoom/Basic-v1") as env:
        steps, seen, reward, terminated, truncated, _ = until_the_end(env, 0)
        # The scenario lasts 300 tics, each of which costs 1.
        assert (steps, reward, terminated, truncated) == (75, -4, False, True)
        assert env.observation_space.contains(seen)
        assert (seen["pixels"].shape, seen["gamevariables"].tolist()) == ((64, 64, 3), [50])
        assert seen["pixels"].std() > 5
        assert env.render().shape == (120, 160, 3)
        # Action 2 moves and does not shoot, also in the form that `predict` gives.
        env.reset(seed=0)
        assert [env.step(np.array(2))[0]["gamevariables"][0] for _ in range(5)] == [50] * 5
    with make_env("vizdoom/HealthGathering-v1") as env:
        assert until_the_end(env, 0)[3:5] == (True, False)
    assert list(tmp_path.iterdir()) == []


def test_an_engine_that_has_ended_is_a_lost_connection():
    before = set(psutil.Process().children())
    with make_env("vizdoom/Basic-v1", seed=0) as env:
        (engine,) = set(psutil.Process().children()) - before
        engine.terminate()
        with pytest.raises(ConnectionError, match="process of the ViZDoom environment has ended"):
            until_the_end(env, 0)


def test_vizdooms_further_buffers_are_made_small_too():
    buffers = {"depth_buffer_enabled": True, "labels_buffer_enabled": True, "screen_format": "GRAY8"}
    with make_env("vizdoom/BasicNotifications-v1", image_size=(30, 40), **buffers) as env:
        seen = [env.reset(seed=0)[0], env.step(0)[0]]
        assert all(map(env.observation_space.contains, seen))
        assert {key: x.shape for key, x in seen[0].items()} == dict.fromkeys(
            ("pixels", "depth", "labels"), (30, 40, 1)
        ) | {"notifications": (32,), "gamevariables": (1,)}
        assert seen[0]["notifications"].any() or seen[1]["notifications"].any()
        assert set(seen[1]["labels"].flat) <= set(env.unwrapped.state.labels_buffer.flat)
