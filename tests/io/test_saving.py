import copy
import errno
import functools
import io
import json
import os
import pickle
import shutil
import time
import zipfile
from contextlib import nullcontext

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_dreamer import Dreamer, DreamerPolicy, Explorer, Representation, ResumeCallback, SequenceReplayBuffer, make_env
from sb3_dreamer.config.presets import PRESETS
from tests.support import Counter, Samples, changed, stored, tiny, training_state


@pytest.fixture(scope="module")
def trained():
    return tiny(exploration="disag").learn(30)


@pytest.fixture
def saved(trained, tmp_path):
    model = copy.deepcopy(trained)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    return model, tmp_path / "model.zip", tmp_path / "replay.pkl"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)


def test_a_model_from_before_an_explorers_option_does_not_get_todays_value(tmp_path):
    def without_it(content):
        return content.replace(b'"relative": true,', b"")

    tiny(exploration="disag_info").save(path := tmp_path / "model.zip")
    assert Dreamer.load(path).policy.agent.exploration.explorer.relative
    rewrite(path, "data", without_it)
    assert not Dreamer.load(path).policy.agent.exploration.explorer.relative


@pytest.mark.parametrize("one_file", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"exploration": "random", "explore_until": 50},
        {"exploration": "disag", "exploration_kwargs": {"task_weight": 1}, "buffer_size": 25},
        {"exploration": "disag", "exploration_kwargs": {"shared_behavior": True}, "seed": None},
    ],
    ids=str,
)
def test_a_loaded_model_continues_as_if_never_stopped(tmp_path, arguments, one_file):
    model = tiny(make_env(Samples, n_envs=2), **arguments).learn(34)
    model.save(tmp_path / "a" / "model", include=["replay_buffer"] if one_file else None)
    model.save_replay_buffer(tmp_path / "a" / "replay")
    folder = shutil.move(tmp_path / "a", tmp_path / "moved")
    loaded = Dreamer.load(folder / "model", copy.deepcopy(model.env), force_reset=False)
    if not one_file:
        loaded.load_replay_buffer(folder / "replay", truncate_last_traj=False)
    for each in (model, loaded):
        each.learn(40, reset_num_timesteps=False)
    assert not changed(training_state(model), training_state(loaded))
    assert (loaded.num_timesteps, loaded._n_updates, loaded.settings) == (74, model._n_updates, model.settings)
    np.testing.assert_equal(*(each.predict(np.zeros((9, 2))) for each in (model, loaded)))


@settings(max_examples=8)
@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    steps=st.integers(0, 22),
    buffer_size=st.sampled_from([15, 99]),
    train_freq=st.integers(1, 3),
    schedule=st.fixed_dictionaries(
        {"burst": st.integers(1, 2), "stored_states": st.booleans(), "random_start": st.booleans()}
    ),
)
def test_a_save_at_any_step_changes_nothing_about_the_run(lengths, steps, buffer_size, train_freq, schedule):
    env = DummyVecEnv([functools.partial(Counter, length) for length in lengths])
    model = tiny(env, buffer_size=buffer_size, train_freq=train_freq, schedule_kwargs=schedule)
    model.learn(99, lambda *_: model.num_timesteps < steps)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded = Dreamer.load(file, copy.deepcopy(env), force_reset=False)
    for each in (model, loaded):
        each.learn(9, reset_num_timesteps=False)
    assert not changed(training_state(model), training_state(loaded))
    np.testing.assert_equal(model.trainer.state_dict(), loaded.trainer.state_dict())
    np.testing.assert_equal(*(list(each.replay_buffer.episodes()) for each in (model, loaded)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_copy_made_in_a_callback_learns_as_the_original_does(duplicate, on_disk, tmp_path):
    def copy_once(*_):
        if model.num_timesteps == 15:
            twins.append(duplicate(model))
        return True

    twins, options = [], {"folder": tmp_path} if on_disk else {}
    model = tiny(Samples(), exploration="disag", verbose=1, replay_buffer_kwargs=options)
    model.learn(24, [ResumeCallback(tmp_path), ConvertCallback(copy_once)])
    assert changed(training_state(model), training_state(twins[0]))
    assert not changed(training_state(model), training_state(twins[0].learn(9, reset_num_timesteps=False)))


def test_resuming_with_other_environments_brings_no_flood_of_updates(saved):
    model, path, replay = saved
    loaded = Dreamer.load(path, make_env("Pendulum-v1", n_envs=4))
    loaded.load_replay_buffer(replay)
    assert loaded.learn(8)._n_updates == model._n_updates + 2
    assert np.array_equal(stored(loaded, "reward")[:31], stored(model, "reward"))


def test_resuming_without_the_replay_warns_and_waits_for_new_steps(saved):
    model, path, _ = saved
    with pytest.warns(UserWarning, match="empty replay"):
        assert Dreamer.load(path, "Pendulum-v1").learn(7, reset_num_timesteps=False)._n_updates == model._n_updates


def test_a_file_does_not_depend_on_todays_presets(saved, monkeypatch):
    model, path, _ = saved
    monkeypatch.setitem(PRESETS, "fast", {})
    assert Dreamer.load(path).settings == model.settings


def test_a_changed_setting_is_applied(saved):
    changes = {"gamma": 0.5, "batch_length": 7, "learning_rate": 0.0, "model_kwargs": {"free_nats": 99}, "verbose": 1}
    loaded = Dreamer.load(saved[1], **changes)
    loaded.load_replay_buffer(saved[2])
    before = loaded.policy.parameters_to_vector()
    loaded.train(1)
    assert (loaded.gamma, loaded.verbose, loaded.logger.name_to_value["train/prior_loss"]) == (0.5, 1, 99)
    assert len(loaded.replay_buffer.sample(1).reward) == 7
    assert np.array_equal(before[:1000], loaded.policy.parameters_to_vector()[:1000])


@pytest.mark.parametrize("preset", ["fast", "v3"])
@pytest.mark.parametrize("how", ["load", "attribute"])
def test_a_changed_gamma_discounts_at_once_and_after_the_next_save(tmp_path, preset, how):
    """Under `v3` the continue head has learned the old discount."""

    def mean_discount(model):
        seen = []
        copy.deepcopy(model).adapt(lambda imagined: seen.append(imagined.discount[0].mean()) or imagined.reward, 1)
        return seen[0].item()

    model = tiny(preset=preset, gamma=0.9, compile=False).learn(20)
    model.save(path := tmp_path / "model.zip", include=["replay_buffer"])
    before = mean_discount(model)
    if how == "attribute":
        model.gamma = 0.3
    else:
        model = Dreamer.load(path, gamma=0.3)
    model.save(path, include=["replay_buffer"])
    assert [mean_discount(model), mean_discount(Dreamer.load(path))] == pytest.approx([before / 3] * 2, rel=1e-4)


def test_no_action_noise_given_to_load_means_none():
    tiny(action_noise={"amount": 0.3, "evaluation": 0.1}).save(file := io.BytesIO())
    noise = Dreamer.load(file, action_noise=None).settings.action_noise
    assert (noise.amount, noise.evaluation) == (0, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"size": "12M"}, "size cannot change"),
        ({"preset": "v3"}, "preset cannot change"),
        ({"model_kwargs": {"deter": 32}}, r"model_kwargs\['deter'\] cannot change .* 16, not 32"),
        ({"policy_kwargs": {"observations": {"observation": "symbols"}}}, r"\['observations'\].* cannot change"),
        ({"exploration": "greedy"}, "exploration cannot change.*explore_until=0"),
        ({"exploration_kwargs": {"task_weight": 1}}, r"\['task_weight'\] cannot change"),
        ({"exploration_kwargs": {"members": 3}}, "exploration_kwargs.* cannot change"),
        *(
            (
                {"actor_critic_kwargs": {f"{network}_optimizer_kwargs": {key: value}}},
                f"{network}.*{key}.* cannot change",
            )
            for network, key, value in [("actor", "method", "adam"), ("explorer", "precondition_every", 77)]
        ),
        ({"actor_critic_kwargs": {"slow_scale": 0}, "horizon": 3}, r"^actor_critic_kwargs\['slow_scale'\] cannot"),
        ({"schedule_kwargs": {"initial_updates": 5}}, "initial_updates.* would be ignored: the model has begun"),
        ({"schedule_kwargs": {"random_start": True}}, "random_start.* would be ignored: the model has begun"),
        ({"gama": 0.5}, "Did you mean 'gamma'"),
        ({"env": "CartPole-v1"}, "Observation spaces do not match"),
        ({"env": Samples(spaces.Box(-np.array([1, 1, 8], "f"), np.array([1, 1, 8], "f")))}, "Action spaces do not"),
    ],
)
def test_a_change_that_cannot_be_applied_is_refused_by_name(saved, changes, message):
    with pytest.raises(ValueError, match=message):
        Dreamer.load(saved[1], **changes)


@pytest.mark.parametrize("schedule", [LinearSchedule(1e-3, 1e-5, 0.5), lambda left: np.float64(1e-3) * left**2])
def test_loading_unpickles_nothing_even_with_a_schedule_and_minigrid(tmp_path, monkeypatch, schedule):
    model = tiny("MiniGrid-Empty-5x5-v0", exploration="disag", learning_rate=schedule).learn(20)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    for module in (pickle, cloudpickle):
        monkeypatch.delattr(module, "load")
        monkeypatch.delattr(module, "loads")
    loaded = Dreamer.load(tmp_path / "model", "MiniGrid-Empty-5x5-v0")
    loaded.load_replay_buffer(tmp_path / "replay")
    assert [loaded.lr_schedule(p) for p in (1, 0.777, 0)] == pytest.approx([schedule(p) for p in (1, 0.777, 0)])


class Bonus(Explorer):
    def reward(self, imagined, runtime):
        return imagined.feature[1:, :, 0]


class Compact(Representation):
    def losses(self, observed, runtime):
        return {"compact": observed.feature.square().mean()}


class OwnPolicy(DreamerPolicy):
    pass


class OwnBuffer(SequenceReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("argument", "key", "cls"),
    [
        ("exploration", "exploration", Bonus),
        ("representation", "representation", Compact),
        ("policy", "policy_class", OwnPolicy),
        ("replay_buffer_class", "replay_buffer_class", OwnBuffer),
    ],
)
def test_a_users_class_needs_consent_or_a_replacement(argument, key, cls):
    model = tiny(**{argument: cls}).learn(20)
    model.save(file := io.BytesIO())
    with pytest.raises(ValueError, match=f"'{key}' holds {cls.__name__}.*allow_pickle=True"):
        Dreamer.load(file)
    for options in ({"allow_pickle": True}, {"custom_objects": {key: cls}}):
        assert not changed(training_state(model), training_state(Dreamer.load(file, **options)))


def test_weights_that_hold_code_are_refused(saved, tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Marks(), content := io.BytesIO())
    rewrite(saved[1], "policy.pth", lambda _: content.getvalue())
    with pytest.raises(ValueError, match="is damaged"):
        Dreamer.load(saved[1])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch, error):
    model, path, replay = saved
    before = {file: file.read_bytes() for file in path.parent.iterdir()}

    def fail(*args):
        raise error

    model.learn(10)
    monkeypatch.setattr(os, "fsync", fail)
    for save, file in ((model.save, path), (model.save_replay_buffer, replay)):
        with pytest.raises(type(error)):
            save(file)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.parametrize("damage", ["cut", "flipped", "foreign", "newer", "swapped", "missing"])
def test_a_bad_file_gets_a_clear_error_and_the_model_keeps_its_replay(saved, damage):
    model, *paths = saved
    contents = [path.read_bytes() for path in paths]
    for path, content, other, member in zip(paths, contents, contents[::-1], ("data", "header.json"), strict=True):
        if damage == "newer":
            rewrite(path, member, lambda text: json.dumps(json.loads(text) | {"format_version": 99}))
        elif damage == "missing":
            path.unlink()
        else:
            flipped = content[:200] + bytes([content[200] ^ 1]) + content[201:]
            path.write_bytes({"cut": content[:-99], "flipped": flipped, "foreign": b"text", "swapped": other}[damage])
    message = {"newer": "format version 99.*Upgrade", "missing": "There is no"}.get(damage, "not an sb3-dreamer")
    for load, path in zip((Dreamer.load, model.load_replay_buffer), paths, strict=True):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            load(path)
    assert model.replay_buffer.size() == 30


def test_a_replay_fits_another_size_of_model_but_not_other_spaces(saved):
    larger = tiny(model_kwargs={"deter": 32})
    larger.load_replay_buffer(saved[2])
    larger.train(1)
    assert np.array_equal(stored(larger, "action"), stored(saved[0], "action"))
    with pytest.raises(ValueError, match="collected with other spaces"):
        tiny("CartPole-v1").load_replay_buffer(saved[2])


def test_only_the_filled_part_of_the_replay_is_saved(saved):
    assert saved[2].stat().st_size < 10_000


def test_parameters_move_between_models(saved):
    model, path, _ = saved
    for source in (model.get_parameters(), str(path)):
        other = tiny(exploration="disag", seed=5)
        other.set_parameters(source)
        assert not changed(training_state(model), training_state(other))


def test_attributes_can_be_added_and_left_out(saved):
    model, path, _ = saved
    model.note, model.other = {"shape": (1, 2)}, 5
    model.save(path, exclude=["other"])
    loaded = Dreamer.load(path)
    assert loaded.note == {"shape": (1, 2)}
    assert not hasattr(loaded, "other")


def test_the_policy_saves_alone(saved, tmp_path):
    saved[0].policy.save(tmp_path / "policy.pth")
    loaded = DreamerPolicy.load(tmp_path / "policy.pth")
    np.testing.assert_equal(*(each.predict(np.ones(3), deterministic=True) for each in (saved[0], loaded)))


def test_custom_objects_change_settings_as_arguments_do(saved):
    changes = {"actor_critic_kwargs": {"entropy_scale": 0.01}, "exploration_kwargs": {"intrinsic_weight": 2}}
    loaded = Dreamer.load(saved[1], custom_objects=changes | {"learning_rate": 0.0, "lr_schedule": None})
    assert loaded.settings == Dreamer.load(saved[1], learning_rate=0, **changes).settings
    assert (loaded.settings.actor_critic_kwargs.gradient, loaded.policy.agent.exploration.intrinsic_weight) == (
        "auto",
        2,
    )
    with pytest.raises(ValueError, match="size cannot change"):
        Dreamer.load(saved[1], custom_objects={"size": "12M"})
    with pytest.warns(UserWarning, match="'gama'.* replaces nothing"):
        Dreamer.load(saved[1], custom_objects={"gama": 0.5})


def test_a_seeded_resume_meets_new_episodes_and_leaves_numpy_alone(saved):
    np.random.seed(7)
    first, second = (Dreamer.load(saved[1], "Pendulum-v1").env.reset() for _ in range(2))
    assert np.random.random() == np.random.RandomState(7).random()
    assert np.array_equal(first, second)
    assert not np.array_equal(first[0], stored(saved[0], "observation/observation")[0])


def test_a_checkpoint_from_a_callback_loses_no_update_or_episode(tmp_path):
    def checkpoint(local, _):
        if local["self"].num_timesteps == 20:
            local["self"].save(tmp_path / "model", include=["replay_buffer"])
            environments.append(copy.deepcopy(local["env"]))
        return True

    environments = []
    model = tiny(Samples(), train_ratio=18).learn(30, checkpoint)
    loaded = Dreamer.load(tmp_path / "model", environments[0], force_reset=False).learn(10, reset_num_timesteps=False)
    assert (loaded._n_updates, loaded._episode_num) == (model._n_updates, 6)
    assert not changed(training_state(model), training_state(loaded))


def test_a_users_own_error_is_not_blamed_on_the_file(saved):
    with pytest.raises(KeyError, match="mine"):
        Dreamer.load(saved[1], lambda: {}["mine"])


def test_a_rate_that_is_set_takes_effect_and_is_saved(saved):
    model, path, _ = saved
    model.learning_rate = lambda left: 1e-3 / left
    model.save(path)
    assert Dreamer.load(path).lr_schedule(0.5) == model.lr_schedule(0.5) == 2e-3
    assert Dreamer.load(path, stats_window_size=3).ep_info_buffer.maxlen == 3


@pytest.mark.parametrize(("include", "message"), [("replay_buffer", "lists"), (["replaybuffer"], "'replay_buffer'")])
def test_a_mistaken_include_is_refused(saved, include, message):
    with pytest.raises((TypeError, ValueError), match=message):
        saved[0].save(saved[1], include=include)


def test_a_bare_name_loads_what_it_saved(saved):
    saved[1].with_suffix("").write_text("notes")
    assert Dreamer.load(saved[1].with_suffix("")).num_timesteps == 30


def test_an_attribute_that_is_not_saved_or_not_loaded_is_named(saved):
    model, path, _ = saved
    model.probe = torch.nn.Linear(1, 1)
    with pytest.warns(UserWarning, match=r"\['probe'\] are not plain data"):
        model.save(path)
    rewrite(path, "data", lambda text: text.replace(b'"attributes": {', b'"attributes": {"trainer": "mine",'))
    with pytest.warns(UserWarning, match=r"\['trainer'\] are not loaded"):
        assert Dreamer.load(path)._n_updates == model._n_updates


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_program_holds_open_is_waited_for_and_neither_is_lost(saved, monkeypatch, refusals):
    def replace(source, target, left=iter(range(refusals)), real=os.replace):  # noqa: B008
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        real(source, target)

    model, path, _ = saved
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    model.num_timesteps = 31
    with pytest.raises(PermissionError, match=r"The new one is .*model-") if refusals == 99 else nullcontext():
        model.save(path)
    found = sorted(Dreamer.load(each).num_timesteps for each in path.parent.glob("*.zip"))
    assert found == ([30, 31] if refusals == 99 else [31])
