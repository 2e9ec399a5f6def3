"""Dreamer as an SB3 algorithm: collecting, scheduling, logging, callbacks and predicting."""

import functools
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.training.vec_normalize import normalize
from sb3_dreamer.utils.memory import memory_limit
from tests.support import Counter, Samples, changed, stored, tiny, training_state


def counters(*lengths, vec_env=DummyVecEnv, **options):
    return vec_env([functools.partial(Counter, length, name) for name, length in enumerate(lengths)], **options)


def test_rows_tell_termination_from_truncation():
    env = Counter(length=2)
    model = tiny(env, train_ratio=0).learn(5)
    assert stored(model, "observation/observation")[:, 2].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert stored(model, "reward").tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert stored(model, "is_first").tolist() == [1, 0, 0, 1, 0, 0, 1, 0]
    assert stored(model, "is_last").tolist() == [0, 0, 1, 0, 0, 1, 0, 0]
    assert stored(model, "is_terminal").tolist() == [0, 0, 1, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(stored(model, "action")[[0, 1, 3, 4, 6]].clip(-1, 1), env.actions)


@pytest.mark.parametrize("options", [{}, {"vec_env": SubprocVecEnv, "start_method": "fork"}], ids=["dummy", "subproc"])
def test_windows_never_mix_environments(options):
    model = tiny(counters(1, 3, 7, **options)).learn(90)
    model.env.close()
    windows = model.replay_buffer.sample(200)
    name, episode, step = np.moveaxis(windows.observation["observation"], -1, 0)
    assert set(name[0]) == {0, 1, 2}
    assert (name == name[0]).all()
    assert np.array_equal(np.diff(episode, axis=0), windows.is_first[1:])
    assert np.array_equal(step[1:], np.where(windows.is_first[1:], 0, step[:-1] + 1))
    assert np.array_equal(windows.reward, step)


def test_the_collector_forgets_at_each_reset_and_only_then():
    model = tiny(counters(2, 5), train_ratio=0).learn(40)
    deter, acted = stored(model, "state/deter"), ~stored(model, "is_last")
    acted[-2:] = False
    is_fresh = np.isclose(deter, deter[0]).all(1)
    assert np.array_equal(is_fresh[acted], stored(model, "is_first")[acted])


def test_a_new_learn_call_ends_the_episode_unless_it_continues():
    model = tiny(Counter(length=100), train_ratio=0).learn(2).learn(1, reset_num_timesteps=False)
    assert model.num_timesteps == 3
    assert model.learn(1.0).num_timesteps == 1
    assert stored(model, "is_last").tolist() == [0, 0, 0, 1, 0, 0]
    assert not stored(model, "is_terminal").any()


@pytest.mark.parametrize(("n_envs", "ratio", "updates"), [(1, 3, 10), (4, 3, 11), (1, 1, 3), (2, 24, 84), (1, 0, 0)])
def test_the_train_ratio_sets_the_number_of_updates(n_envs, ratio, updates):
    # Steps count from the one at which the replay holds 20, and a batch has 12.
    model = tiny(counters(*[9] * n_envs), learning_starts=20, train_ratio=ratio).learn(60, log_interval=None)
    assert model._n_updates == updates
    assert model.logger.name_to_value.get("train/n_updates", 0) == updates


def test_updates_start_when_the_buffer_is_smaller_than_learning_starts():
    assert tiny(buffer_size=10, learning_starts=1000).learn(30)._n_updates > 0


def test_train_does_not_wait_for_learning_starts_and_refreshes_the_states():
    model = tiny(learning_starts=1000)
    with pytest.raises(RuntimeError, match="holds no window yet"):
        model.train(1)
    before = stored(model.learn(10), "state/deter")
    model.train(3)
    assert model._n_updates == 3
    assert not np.array_equal(before, stored(model, "state/deter"))


def test_every_network_keeps_its_ratio_to_a_scheduled_rate():
    rates = {"actor_rate": 0.5, "critic_rate": 3, "explorer_rate": 2}
    model = tiny(exploration="disag", learning_rate=lambda left: 0.01 * left, actor_critic_kwargs=rates)
    model.learn(100, callback=lambda local, _: local["self"].num_timesteps < 76)
    found = {name: optimizer.learning_rate.item() / 0.0025 for name, optimizer in model.learner.optimizers.items()}
    expected = {"world": 1, "actor": 0.5, "critic": 3, "data_policy": 3}
    assert found == pytest.approx(
        expected | {"exploration_explorer": 2, "exploration_actor": 0.5, "exploration_critic": 3}
    )


@pytest.mark.parametrize("exploration", ["greedy", "random", "disag"])
def test_a_seed_gives_the_same_run_whatever_is_evaluated_meanwhile(exploration):
    def run(seed, callback=None):
        return training_state(
            tiny(make_env("CartPole-v1", n_envs=2), exploration=exploration, seed=seed).learn(60, callback)
        )

    evaluation = EvalCallback(make_env("CartPole-v1", n_envs=1), eval_freq=7, n_eval_episodes=1, deterministic=False)
    assert not changed(run(1), run(1, evaluation))
    assert changed(run(1), run(2))


class Recorder(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events = []

    def _on_training_start(self):
        self.events.append(("start", self.locals["total_timesteps"]))

    def _on_step(self):
        self.events.append(tuple(len(self.locals[key]) for key in ("dones", "new_obs", "rewards", "infos", "actions")))
        return self.n_calls < 2

    def _on_training_end(self):
        self.events.append("end")


def test_callbacks_get_sb3s_locals_and_stopping_loses_no_step():
    model = tiny(counters(3, 3)).learn(1e3, recorder := Recorder())
    assert recorder.events == [("start", 1000), (2,) * 5, (2,) * 5, "end"]
    assert model.replay_buffer.size() == model.num_timesteps == 4


def test_sb3s_own_callbacks(tmp_path):
    callbacks = [
        CheckpointCallback(10, tmp_path, save_replay_buffer=True),
        EvalCallback(make_env(Samples, n_envs=1), eval_freq=10, best_model_save_path=tmp_path),
        StopTrainingOnMaxEpisodes(4),
    ]
    assert tiny(Samples()).learn(100, callbacks, progress_bar=True).num_timesteps == 20
    loaded = Dreamer.load(tmp_path / "rl_model_20_steps")
    loaded.load_replay_buffer(tmp_path / "rl_model_replay_buffer_20_steps")
    assert loaded.num_timesteps == loaded.replay_buffer.size() == 20
    assert Dreamer.load(tmp_path / "best_model").num_timesteps == 10


def test_tensorboard_gets_the_usual_keys(tmp_path):
    tiny(Samples(), exploration="disag", tensorboard_log=str(tmp_path)).learn(40)
    events = EventAccumulator(str(tmp_path / "Dreamer_1")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("rollout/ep_rew_mean")] == [(20, 5), (40, 5)]
    keys = {"rollout/exploring", "time/fps", "train/loss", "train/n_updates", "train/intrinsic_reward"}
    assert keys <= set(events.Tags()["scalars"])


def test_start_up_states_the_device_precision_parameters_and_memory(capsys):
    env = Samples(spaces.Box(-1, 1, (24,)), spaces.Box(-1, 1, (6,)))
    Dreamer("MlpPolicy", env, preset="v3", size="1M", precision="float32", device="cpu", verbose=1)
    output = capsys.readouterr().out
    # A row has 24 + 6 + 512 + 1 floats, 32 classes, 3 flags and a link: 2,215 bytes.
    for expected in ("cpu, 1 thread", "float32", "640,867", "a vector of 24", "11.1 GB when full", "0.0312 per step"):
        assert expected in output


def test_a_replay_that_will_outgrow_the_machine_is_refused_and_one_that_hardly_fits_is_announced(tmp_path):
    model = tiny(buffer_size=1e13, compile=False)
    with pytest.raises(ValueError, match=r"The replay will grow to .* Lower buffer_size"):
        model.learn(np.inf)
    assert model.num_timesteps == 0
    with pytest.warns(UserWarning, match="The replay will grow to"):
        model.learn(0.9 * memory_limit().bytes // model.replay_buffer.row_bytes, lambda *_: False)
    on_disk = tiny(buffer_size=1e13, compile=False, replay_buffer_kwargs={"folder": tmp_path})
    assert on_disk.learn(np.inf, lambda *_: False).num_timesteps == 1


def test_cnn_policy_without_an_image_shows_the_make_env_call():
    with pytest.raises(ValueError, match=r"make_env\(env_id, pixels=True\)"):
        tiny(Samples(), "CnnPolicy")


@pytest.mark.parametrize("space", [spaces.Box(5, 9, (2,)), spaces.Dict({"a": spaces.Box(5, 9, (2,), np.int64)})])
def test_vec_normalize_is_applied_when_sampling(space):
    env = VecNormalize(make_env(lambda: Samples(space), n_envs=2))
    model = tiny(env).learn(200)
    windows = model.replay_buffer.sample(100)
    (raw,), (normalized,) = windows.observation.values(), normalize(windows, env).observation.values()
    assert (raw.min(), raw.max()) == pytest.approx((5, 9), abs=0.2)
    assert set(windows.reward.flat) == {0, 1}
    assert (normalized.mean(), normalized.std()) == pytest.approx((0, 1), abs=0.2)


def test_a_wrapper_outside_vec_normalize_is_not_bypassed():
    with pytest.warns(UserWarning, match="VecFrameStack stands outside VecNormalize"):
        model = tiny(VecFrameStack(VecNormalize(make_env("Pendulum-v1", n_envs=1)), 3)).learn(20)
    assert np.array_equal(stored(model, "observation/observation")[-1], model._last_obs[0])
    with pytest.warns(UserWarning, match="trained with VecNormalize"):
        model.set_env(VecFrameStack(make_env("Pendulum-v1", n_envs=1), 3))


@pytest.mark.filterwarnings("ignore:Evaluation environment")
@pytest.mark.parametrize("options", [{}, {"vec_env": SubprocVecEnv, "start_method": "fork"}], ids=["dummy", "subproc"])
def test_evaluating_on_the_training_environment_joins_no_episodes(options):
    model = tiny(counters(6, **options))
    model.learn(5, EvalCallback(model.env, eval_freq=3, n_eval_episodes=1)).env.close()
    assert stored(model, "observation/observation")[:, 2].tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert stored(model, "is_last").tolist() == [0, 0, 0, 1, 0, 0, 0]


def test_predict_resets_only_the_environments_that_start():
    model, observations = tiny().learn(30), np.random.default_rng(0).normal(size=(2, 3, 3))
    _, state = model.predict(observations[0], deterministic=True)
    kept = [part.copy() for part in state]
    actions, _ = model.predict(observations[1], state, np.array([False, True, False]), deterministic=True)
    fresh, _ = model.predict(observations[1], episode_start=True, deterministic=True)
    assert (actions == fresh)[:, 0].tolist() == [False, True, False]
    np.testing.assert_equal(kept, list(state))
    single, _ = model.predict(observations[1, 2], tuple(part[2:] for part in state), deterministic=True)
    assert single.shape == (1,)
    np.testing.assert_allclose(single, actions[2], atol=1e-6)


def test_predict_samples_unless_deterministic():
    model = tiny()
    assert len(np.unique(model.predict(np.zeros((50, 3)), episode_start=True)[0])) > 20
    assert np.ptp(model.predict(np.zeros((50, 3)), episode_start=True, deterministic=True)[0]) < 1e-6


def test_predict_warns_once_when_the_state_is_dropped():
    model = tiny()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            model.predict(np.zeros(3), model.predict(np.zeros(3))[1])
        assert not caught
        for _ in range(5):
            model.predict(np.zeros(3))
    assert len(caught) == 1
    assert "state=state" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": (np.zeros(3), {})}, "You have passed a tuple"),
        ({"observation": np.array([0, np.nan, 0])}, "holds nan"),
        ({"state": (np.zeros((2, 28)), np.zeros((2, 1)))}, "state must be what predict"),
        ({"episode_start": np.zeros(2)}, "episode_start has 2 entries"),
        ({"explore": True}, "needs an explorer"),
    ],
)
def test_predict_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        tiny().predict(**{"observation": np.zeros(3)} | arguments)
