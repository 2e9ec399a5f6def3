import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure

from sb3_dreamer import Dreamer, make_env
from tests.support import Counter, Samples, changed, tiny, training_state, with_statistics
from tests.test_learning import SEED

FRAME = spaces.Box(0, 255, (16, 16, 3), np.uint8)
NESTED = spaces.Dict({"arm": spaces.Tuple([FRAME, spaces.Discrete(3, start=5)]), "say": spaces.Text(4)})
MIXED = spaces.Dict({"grip": spaces.MultiDiscrete([2, 3]), "move": spaces.Box(2, 6, (2,))})


def episodes(model):
    return list(model.replay_buffer.episodes())


@pytest.mark.parametrize("make", [Counter, Samples, lambda: Samples(NESTED, MIXED)])
def test_episodes_go_to_files_and_back(tmp_path, make):
    model, other = tiny(make_env(make, n_envs=2)).learn(26), tiny(make())
    model.save_episodes(tmp_path)
    other.load_episodes(tmp_path)
    assert other.replay_buffer.size() == 26
    for found, expected in zip(episodes(other), episodes(model), strict=True):
        np.testing.assert_equal(found._replace(action=None), expected._replace(action=None))
        np.testing.assert_allclose(found.action, expected.action, atol=1e-6)
    with pytest.raises(FileExistsError, match="holds episodes already"):
        model.save_episodes(tmp_path)


def test_a_file_holds_the_environments_own_values(tmp_path):
    env = Samples(action_space=spaces.Box(10, 20, (1,)))
    tiny(env).learn(5).save_episodes(tmp_path)
    file = np.load(tmp_path / "0000000.npz")
    np.testing.assert_array_equal(file["actions"], env.actions)
    assert (file["observations"].shape, file["terminations"].tolist()) == ((6, 2), [False] * 4 + [True])


@pytest.mark.parametrize("ends", [{"discount": [1, 1, 0]}, {"is_terminal": [False, False, True], "discount": [1] * 3}])
@pytest.mark.parametrize(
    ("space", "action"), [(spaces.Box(0, 4, (1,)), [[0], [-1], [0.5]]), (spaces.Discrete(2), [[0, 0], [0, 1], [1, 0]])]
)
def test_the_files_of_dreamer_v1_and_v2(tmp_path, ends, space, action):
    """Their first row is the reset, with a zero action and a zero reward."""
    image = np.arange(3, dtype=np.uint8)[:, None, None, None] * np.ones(FRAME.shape, np.uint8)
    np.savez_compressed(tmp_path / "20200101T000000-ab-3.npz", image=image, action=action, reward=[0, 5, 7], **ends)
    model = tiny(Samples(FRAME, space))
    model.load_episodes(tmp_path)
    np.testing.assert_equal(episodes(model)[0][:4], ({"observation": image}, action[1:], [5, 7], True))


GOOD = {"observations": np.zeros((4, 2)), "actions": [0, 1, 0], "rewards": [1, 2, 3], "terminations": [0, 0, 1]}


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("A data file was unpickled.",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.array([Bomb()] * 3)}, "'rewards' holds Python objects"),
        ({"rewards": [1, np.nan, 3]}, "reward of step 1 is nan"),
        ({"rewards": [1, 2]}, r"4 observations, 3 actions, \(2,\) rewards"),
        ({"rewards": None}, "lacks 'rewards'"),
        ({"observations": np.zeros((4, 3))}, "shape"),
        ({"observations": np.full((4, 2), np.inf)}, "inf"),
        ({"actions": [0, 2, 0]}, "2"),
        ({"terminations": [1, 0, 0]}, "goes on after terminating at step 0"),
        ({"truncations": [0, 1, 0]}, "goes on after being truncated at step 1"),
        (b"not a zip", "not an .npz file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault_and_nothing_is_added(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **GOOD)
    if isinstance(change, bytes):
        (tmp_path / "b.npz").write_bytes(change)
    else:
        np.savez(tmp_path / "b.npz", **{key: x for key, x in (GOOD | change).items() if x is not None})
    model = tiny(Samples())
    with pytest.raises(ValueError, match=rf"b\.npz cannot be used: .*{message}"):
        model.load_episodes(tmp_path)
    assert model.replay_buffer.size() == 0


def test_recorded_actions_are_cut_to_true_bounds_only(tmp_path):
    np.savez(tmp_path / "a.npz", **GOOD | {"actions": [[0.5], [-7], [2]]})
    with pytest.warns(UserWarning, match="lacks bounds"):
        above, below = (tiny(Samples(action_space=spaces.Box(*ends, (1,)))) for ends in ((0, 1e10), (-1e10, 2)))
    above.load_episodes(tmp_path)
    assert episodes(above)[0].action.tolist() == [[-0.5], [-1], [1]]
    with pytest.raises(ValueError, match="recorded actions go beyond that"):
        below.load_episodes(tmp_path)


def test_data_that_is_absent_or_too_large_is_refused(tmp_path):
    model = tiny(Samples(), buffer_size=7)
    with pytest.raises(FileNotFoundError, match=r"no \.npz file"):
        model.learn_offline(1, tmp_path)
    np.savez(tmp_path / "a.npz", **GOOD)
    with pytest.raises(ValueError, match="take 8 rows, but buffer_size is 7"):
        model.learn_offline(1, [tmp_path] * 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_needs_no_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = {"x": np.random.default_rng(0).uniform(size=(7, 2)).astype(np.float32), "n": np.arange(7) % 3}
    ends = {"terminations": [False] * 6, "truncations": [False] * 5 + [True]}
    episode = EpisodeBuffer(observations=seen, actions=np.arange(6) % 2, rewards=[*range(6)], infos={}, **ends)
    space = spaces.Dict({"x": spaces.Box(0, 1, (2,)), "n": spaces.Discrete(3)})
    data = minari.create_dataset_from_buffers(
        "own/walk-v0", [episode], observation_space=space, action_space=spaces.Discrete(2)
    )
    model = tiny(data).learn_offline(3, [data, "minari:own/walk-v0"])
    assert (model._n_updates, model.env) == (3, None)
    np.testing.assert_equal([x[:4] for x in episodes(model)], [(seen, np.eye(2)[[0, 1] * 3], [*range(6)], False)] * 2)


def test_an_online_run_starts_from_demonstrations(tmp_path):
    tiny(Counter(name=9)).learn(12).save_episodes(tmp_path)
    model = tiny(Counter())
    model.load_episodes(tmp_path)
    assert model.learn(8)._n_updates == 2
    names = model.replay_buffer.sample(200).observation["observation"][..., 0]
    assert set(names[0]) == {0, 9}
    assert (names == names[0]).all()


@pytest.mark.slow
@pytest.mark.long
def test_offline_learning_beats_the_recorded_run(tmp_path):
    recorded = tiny(make_env("Pendulum-v1", n_envs=5), exploration="random", train_ratio=0, seed=SEED).learn(4000)
    recorded.save_episodes(tmp_path)
    average = np.mean([np.load(path)["rewards"].sum() for path in tmp_path.iterdir()])
    model = Dreamer("MlpPolicy", gym.make("Pendulum-v1"), seed=SEED, compile=False).learn_offline(1000, tmp_path)
    score = evaluate_policy(model, make_env("Pendulum-v1", n_envs=10, seed=1000))[0]
    print(f"Recorded {average:.0f}, learned {score:.0f}.")
    assert model.num_timesteps == 0
    assert score > average / 2


def recorded(folder, action_space, actions, episodes=60, length=40):
    """A tiny model with episodes in which the reward is the first action number. `actions` draws an episode's."""
    generator = np.random.default_rng(0)
    for number in range(episodes):
        chosen = actions(generator, length)
        seen = np.stack([np.full(length + 1, number), generator.normal(size=length + 1)], 1)
        steps = {"actions": chosen, "rewards": chosen.reshape(length, -1)[:, 0], "terminations": [False] * length}
        np.savez(folder / f"{number:03d}.npz", observations=seen, **steps)
    model = tiny(Samples(spaces.Box(-np.inf, np.inf, (2,)), action_space), batch_size=16, policy_kwargs={"units": 16})
    model.load_episodes(folder)
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "actions", "least", "most"),
    [
        (spaces.Box(-1, 1, (1,)), lambda draw, n: draw.uniform(-1, 1, (n, 1)), 0.4, 1),
        (spaces.Box(-1, 1, (1,)), lambda draw, n: draw.normal(-0.5, 0.05, (n, 1)), -0.55, -0.2),
        (spaces.Discrete(4), lambda draw, n: draw.integers(3, size=n), 2, 2),
    ],
)
def test_the_actor_takes_the_best_action_that_the_data_supports(tmp_path, space, actions, least, most):
    model = recorded(tmp_path, space, actions).learn_offline(300, log_interval=None)
    chosen = model.predict(np.float32([[30, 0], [10, 1]]), episode_start=True, deterministic=True)[0]
    assert least <= chosen.min() <= chosen.max() <= most


@pytest.mark.parametrize("discrete", [False, True])
def test_observations_are_blurred_as_far_as_they_foretell_the_actions(discrete):
    action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
    model = tiny(Samples(spaces.Box(-50, 50, (1,)), action_space), batch_size=200, train_ratio=0).learn(300)
    clone, inputs, draws = model.policy.agent.data_policy, model.policy.agent.world.inputs, model.learner.runtime
    batch = model.learner.batch(model.replay_buffer.sample(200))
    seen = batch.observation["observation"]
    inputs.adapt({"observation": seen.flatten(0, 1)})
    optimizer = torch.optim.Adam(clone.parameters(), 0.02)

    def blur_after_cloning(sign):
        action = torch.cat([sign > 0, sign <= 0], -1).float() if discrete else 0.8 * sign
        for _ in range(250):
            optimizer.zero_grad()
            with_statistics(clone.cloning_loss, batch._replace(previous_action=action), inputs, None).mean().backward()
            optimizer.step()
        blurred = clone.with_observation_noise(batch, inputs, draws).observation["observation"]
        before, after = (inputs.encode("observation", x.flatten(0, 1)) for x in (seen, blurred))
        return float((after - before).std())

    assert blur_after_cloning(torch.randn_like(seen).sign()) < 0.01
    assert blur_after_cloning(seen.roll(1, 0).sign()) == pytest.approx(0.19, abs=0.03)


def test_held_out_episodes_are_reported_on_and_trained_on_only_online(tmp_path):
    model, trained = recorded(tmp_path, spaces.Discrete(2), lambda draw, n: draw.integers(2, size=n)), set()
    model.set_logger(configure(str(tmp_path / "logs"), ["csv"]))
    batch = model.learner.batch

    def watched(windows):
        if torch.is_grad_enabled():
            trained.update(windows.observation["observation"][..., 0].ravel().tolist())
        return batch(windows)

    model.learner.batch, model.batch_size = watched, 200
    model.learn_offline(4).learn_offline(4)
    assert set(range(60)) - trained == {18, 19, 58, 59}
    assert model.policy.agent.world.overfitting.gap != 0
    logged = pd.read_csv(tmp_path / "logs" / "progress.csv")
    assert (logged[["held_out/relative_error", "held_out/open_loop/reward/error_10"]] > 0).all(axis=None)
    clone = training_state(model)
    model.learn(20).train(4)
    assert trained >= set(range(60))
    assert not any("data_policy" in key for _, key in changed(clone, training_state(model)))


def test_short_episodes_of_several_environments_are_held_out_in_whole_windows():
    model = tiny(make_env(lambda: Counter(10), n_envs=8), train_ratio=0).learn(1600)
    with model.trainer.offline_mode(model.replay_buffer) as held_out:
        windows = model.replay_buffer.ending_at(held_out.ends, 25)
    assert len(held_out.rows) == 66
    assert np.isin(windows.rows, held_out.rows).all()
