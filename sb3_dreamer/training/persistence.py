"""What of a `Dreamer` goes into its file, and how it comes back."""

import dataclasses
import inspect
import json
import zipfile
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_system_info

from sb3_dreamer.arguments import NO_NOISE, changed_names, from_plain, revise
from sb3_dreamer.config import Settings
from sb3_dreamer.config.validation import NonNegativeInt, SettingError, check_keys, checked, suggestion
from sb3_dreamer.io.archive import read_contents, write_contents
from sb3_dreamer.io.data import is_data
from sb3_dreamer.io.files import Damaged, File, read_member, reading
from sb3_dreamer.io.hub import is_downloaded, local_file
from sb3_dreamer.io.schedules import schedule_from_data, schedule_to_data
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.policies import DreamerPolicy, saved_specs
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.replay.file import describe, read_replay, write_replay, write_rows
from sb3_dreamer.replay.hindsight import HindsightReplayBuffer
from sb3_dreamer.training import setup
from sb3_dreamer.training.action_noise import NoiseProcess
from sb3_dreamer.training.env_setup import as_vec_env
from sb3_dreamer.training.own_reward import own_reward, saved_reward
from sb3_dreamer.training.replay_setup import new_buffer
from sb3_dreamer.training.trainer import Trainer
from sb3_dreamer.training.vec_normalize import find_normalizer, normalizer_to_data, with_statistics
from sb3_dreamer.utils.user_warnings import warn
from sb3_dreamer.world.model import WorldModel

if TYPE_CHECKING:
    from sb3_dreamer.dreamer import Dreamer

SETTINGS = [field.name for field in dataclasses.fields(Settings)]
# The other arguments of Dreamer that loading may change, and the attribute that holds each.
OPTIONS = {
    "replay_buffer_class": "replay_buffer_class",
    "replay_buffer_kwargs": "replay_buffer_kwargs",
    "stats_window_size": "_stats_window_size",
    "tensorboard_log": "tensorboard_log",
    "verbose": "verbose",
    "seed": "seed",
}
# Attributes that have a form of their own in the file, or that are built from those that do.
_REBUILT = {
    *("policy", "policy_class", "learner", "trainer", "_collector", "replay_buffer", "settings", "_specs"),
    *("observation_space", "action_space", "_learning_rate", "lr_schedule", "n_envs"),
    *("replay_normalizer", "action_noise", "after_learning", "_saved_starts"),
}
# Attributes that may hold anything, and that a loaded model can do without.
_OPTIONAL_ATTRIBUTES = {"policy_kwargs", "ep_info_buffer", "ep_success_buffer", "_last_obs", "_last_original_obs"}
# The trainer's counters that a new run starts again.
_RUN_COUNTERS = ("lifetime_steps", "n_updates", "update_credit", "updates_due", "rollout_steps", "rollout_episodes")
# Start states are the newest rows that fit into this many bytes, and at least this many windows of each environment.
_START_BYTES, _START_WINDOWS = 2**24, 4


def without_paths(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """New values for the attributes that say where a model writes."""
    options = dict(attributes.get("replay_buffer_kwargs") or {})
    return {"tensorboard_log": None, "replay_buffer_kwargs": {key: x for key, x in options.items() if key != "folder"}}


def write(archive: zipfile.ZipFile, model: "Dreamer", exclude: set[str], include: set[str]) -> None:
    """Writes the model into an open archive. It does not communicate with other ranks."""
    attachments, noise = model.learner.attachments, model._collector.noise_process(model.action_noise)
    data = model.policy.description() | {
        "policy_class": None if model.policy_class is DreamerPolicy else model.policy_class,
        "learning_rate": schedule_to_data(model.lr_schedule, model.policy.settings.learning_rate),
        "head_gamma": model.policy.agent.world.head_gamma,
        "n_envs": model.n_envs,
        "attached": {name: attachment.snapshot() for name, attachment in attachments.items()},
        "detached": [name for name, attachment in attachments.items() if attachment.detach],
        "action_noise": noise and noise.to_data(),
        "normalizer": normalizer_to_data(model.replay_normalizer),
        "attributes": _attributes(model, exclude, include),
        "trainer": model.trainer.state_dict(),
        "reward_fn": model.trainer.own_reward and model.trainer.own_reward.name,
        "collector_state": model._collector.state,
        "pink_processes": model._collector.pink_processes,
        "generators": {name: runtime.state_dict() for name, runtime in setup.runtimes(model).items()},
        "rank": ranks.rank(),
        "replay_generator": model.replay_buffer.generator.bit_generator.state,
        "has_replay": "replay_buffer" in include,
    }
    write_contents(archive, "model", data, model.get_parameters())
    if "replay_buffer" in include:
        write_replay(model.replay_buffer, archive, "replay/")
    starts = model.start_states
    wanted = "start_states" in include or (starts is not model.replay_buffer and "start_states" not in exclude)
    if wanted and starts.can_sample():
        _write_newest_rows(starts, archive, "starts/")


def _write_newest_rows(buffer: SequenceReplayBuffer, archive: zipfile.ZipFile, folder: str) -> None:
    """Writes the replay as it would be if it had dropped all older rows."""
    fitting = _START_BYTES // sum(column.bytes for column in buffer.packed_columns.values())
    rows = buffer.rows[-max(fitting, _START_WINDOWS * buffer.n_envs * (buffer.batch_length + 1)) :]
    archive.writestr(f"{folder}header.json", json.dumps(describe(buffer) | {"rows": [rows.start, rows.stop]}))
    write_rows(buffer, archive, np.array(rows), buffer.columns, folder)


def _attributes(model: BaseAlgorithm, exclude: set[str], include: set[str]) -> dict[str, Any]:
    attributes = vars(model)
    if unknown := include - {*dir(model), *attributes}:
        raise ValueError(f"The model has no {min(unknown)!r} to include. {suggestion(min(unknown), attributes)}")
    left_out = ({*exclude, *model._excluded_save_params()} - include) | _REBUILT
    always = include | set(OPTIONS.values())
    kept = {k: v for k, v in attributes.items() if k not in left_out and (k in always or is_data(v))}
    if dropped := sorted(attributes.keys() - kept.keys() - left_out - _OPTIONAL_ATTRIBUTES):
        warn(
            f"The attributes {dropped} are not plain data, and are not saved. Name them in save(include=...) to "
            "pickle them, or in save(exclude=...) to leave them out."
        )
    if kept.get("replay_buffer_class") is SequenceReplayBuffer:
        kept["replay_buffer_class"] = None
    if (episodes := model.ep_info_buffer) is not None and "ep_info_buffer" not in left_out:
        # A Monitor may have been told to copy anything into these.
        plain = ({key: value for key, value in info.items() if is_data(value)} for info in episodes)
        kept["ep_info_buffer"] = type(episodes)(plain, episodes.maxlen)
    return kept


class SavedModel:
    """A model's file, with the changes that `Dreamer.load` was given."""

    def __init__(
        self,
        path: File,
        custom_objects: Mapping[str, Any],
        arguments: Mapping[str, Any],
        allow_pickle: bool,
        keep_paths: bool,
        new_run: bool,
    ) -> None:
        check_keys(arguments, [*SETTINGS, *OPTIONS, "reward_fn"], "the arguments of Dreamer.load")
        self.path, given = local_file(path), {**custom_objects, **arguments}
        self._allow_pickle, self._supplied = allow_pickle, set(custom_objects)
        self._changes = {key: value for key, value in given.items() if key in SETTINGS}
        self._options = {OPTIONS[key]: value for key, value in given.items() if key in OPTIONS}
        self._given = given
        self._new_seed: int | None = checked(given.get("seed"), NonNegativeInt | None, "seed")
        self._rate, noise = self._changes.pop("learning_rate", None), self._changes.get("action_noise")
        self._noise = noise if isinstance(noise, ActionNoise) else None
        if self._noise is not None or ("action_noise" in given and noise is None):
            self._changes["action_noise"] = NO_NOISE
        replaced = {**custom_objects, **self._options} | ({"action_noise": None} if "action_noise" in given else {})
        replaced.pop("reward_fn", None)
        with default_modes(), reading(self.path, ".zip", "model") as archive:
            self._data, self._params = read_contents(archive, "model", replaced, allow_pickle)
            self._system_info = read_member(archive, "system_info.txt").decode()
            self._has_starts = "starts/header.json" in archive.namelist()
        attributes = self._data["attributes"]
        if new_run or not keep_paths or is_downloaded(self.path):
            attributes |= {key: x for key, x in without_paths(attributes).items() if key not in replaced}
        if new_run:
            attributes |= {"num_timesteps": 0, "_episode_num": 0, "_current_progress_remaining": 1.0}
            attributes |= dict.fromkeys(("ep_info_buffer", "ep_success_buffer", "_last_obs"))
            self._data["trainer"] |= dict.fromkeys(_RUN_COUNTERS, 0)
            self._data["has_replay"] = False
        if "_n_updates" in custom_objects:
            self._data["trainer"]["n_updates"] = custom_objects["_n_updates"]
        # The zoo replaces the last two in the files of every algorithm.
        known = {*self._data, *self._data["attributes"], *SETTINGS, *OPTIONS, "_n_updates", "lr_schedule", "clip_range"}
        for key in custom_objects.keys() - known:
            warn(f"custom_objects[{key!r}] replaces nothing in the file.")
        for group, key, old in self._data.get("replaced", ()):
            if key not in (self._changes.get(group) or {}):
                warn(
                    f"The model was trained with {group}[{key!r}]={old!r}, and trains on with today's "
                    f"{self._data['settings'][group][key]!r}. It acts and predicts as it did."
                )

    def print_system_info(self) -> None:
        print("== CURRENT SYSTEM INFO ==")
        get_system_info()
        print("== SAVED MODEL SYSTEM INFO ==", self._system_info, sep="\n")

    def load_into(self, model: "Dreamer", env: GymEnv | str | None, force_reset: bool) -> None:
        """Sets up a model that has no environment and no parts yet."""
        self._describe(model)
        if (saved := self._data.get("normalizer")) is not None:
            # It serves a model without an environment, and `fitted_env` takes the statistics from it.
            spaces = SimpleNamespace(observation_space=model.observation_space, action_space=model.action_space)
            normalizer = find_normalizer(with_statistics(as_vec_env(spaces), saved))
            model.replay_normalizer = model._vec_normalize_env = normalizer
        if (env := model.env if env is None else env) is not None:
            setup.use_env(model, model.fitted_env(env))
        continues = not (env is not None and force_reset) and model.n_envs == self._data["n_envs"]
        if not continues:
            model._last_obs = None
        # The first weights are about to be replaced, so the process's generators need be neither seeded nor moved.
        seed, model.seed = model.seed, None
        with torch.random.fork_rng(devices=[]):
            model._setup_model()
        model.trainer.load_state_dict(self._data["trainer"])
        model.seed = seed
        if seed is not None:
            # The offset keeps a resumed run from meeting its first episodes again.
            setup.seed_model(model, seed, model.trainer.lifetime_steps)
        self._restore(model, continues)
        model.set_random_seed(self._new_seed)

    def _describe(self, model: BaseAlgorithm) -> None:
        """Gives a model that is not set up yet the attributes from which it builds its parts."""
        data = self._data
        attributes = data["attributes"] | self._options
        untrusted = set() if self._allow_pickle else attributes.keys() - self._supplied
        if taken := sorted(attributes.keys() & _REBUILT | {name for name in untrusted if _is_internal(model, name)}):
            warn(f"The file's attributes {taken} are not loaded: Dreamer has those names.")
        vars(model).update({key: value for key, value in attributes.items() if key not in taken})
        model.learning_rate = schedule_from_data(data["learning_rate"] if self._rate is None else self._rate)
        saved = from_plain(data["settings"])
        settings = revise(saved, self._changes | {"learning_rate": model.lr_schedule(1.0)})
        self._changed = changed_names(saved, settings, self._changes)
        vars(model).update(
            settings=settings,
            policy_class=data["policy_class"] or DreamerPolicy,
            observation_space=data["observation_space"],
            action_space=data["action_space"],
            _specs=saved_specs(data),
            n_envs=data["n_envs"],
            action_noise=self._noise,
        )

    @default_modes()
    def _restore(self, model: "Dreamer", continues: bool) -> None:
        """Fills the parts. `continues` says whether the environments go on with the episodes that were under way."""
        data, action = self._data, model.policy.action_codec.spec
        self._refuse_late_schedule_changes(model.trainer)
        for name, module in data["attached"].items():
            model.learner.attach(name, module, name in data["detached"])
        if self._changed and _shapes(model.policy.state_dict()) != _shapes(self._params["policy"]):
            raise ValueError(
                f"{' or '.join(self._changed)} cannot change in this way when loading: that adds or removes a "
                "network, so the saved weights would not fit."
            )
        # SB3 would follow any dotted name from the model, and call `load_state_dict` on what it finds.
        if unknown := self._params.keys() - set(model._get_torch_save_params()[0]):
            raise Damaged(f"{self.path} is damaged: it holds weights for {min(unknown)!r}, which the model lacks.")
        model.set_parameters(self._params)
        for world in model.policy.modules():
            if isinstance(world, WorldModel):
                world.head_gamma = data["head_gamma"]
        if "reward_fn" in self._given:
            reward = own_reward(self._given["reward_fn"], model.policy.observation_codec)
        else:
            reward = saved_reward(data["reward_fn"], model.policy.observation_codec, self._allow_pickle)
        model.trainer.resume_reward(reward, data["reward_fn"])
        model._collector.state, model._collector.pink_processes = data["collector_state"], data["pink_processes"]
        if data["action_noise"] is not None:
            model._collector.noise = NoiseProcess.from_data(data["action_noise"], action.continuous)
            model.action_noise = model._collector.noise.noise
        # Ranks that load one file must not draw the same numbers.
        if ranks.count() == 1 or data["rank"] == ranks.rank():
            model.replay_buffer.generator.bit_generator.state = data["replay_generator"]
            for name, runtime in setup.runtimes(model).items():
                runtime.load_state_dict(data["generators"][name])
        if data["has_replay"]:
            with reading(self.path, ".zip", "model") as archive:
                read_replay(model.replay_buffer, archive, continues, "replay/")
        if self._has_starts:
            # Relabelling goals would need an environment, and the replay's folder may be on another machine.
            kind, options = model.replay_buffer_class, without_paths(vars(model))["replay_buffer_kwargs"]
            if isinstance(model.replay_buffer, HindsightReplayBuffer):
                kind, options = None, {}
            model._saved_starts = new_buffer(model.policy, model.n_envs, kind, options)
            with reading(self.path, ".zip", "model") as archive:
                read_replay(model._saved_starts, archive, False, "starts/")

    def _refuse_late_schedule_changes(self, trainer: Trainer) -> None:
        schedule = trainer.settings.schedule_kwargs
        wanted = {
            "initial_updates": schedule.initial_updates and trainer.started,
            "random_start": schedule.random_start and trainer.n_updates,
        }
        for key, too_late in wanted.items():
            if too_late and (name := f"schedule_kwargs[{key!r}]") in self._changed:
                raise SettingError(f"{name} would be ignored: the model has begun to train. Leave it out.", name)


def _is_internal(model: BaseAlgorithm, name: str) -> bool:
    """Whether it names a method, a property, or what SB3 never saves, such as `env`, whose id can import a module."""
    shadowed = inspect.getattr_static(type(model), name, None)
    is_code = callable(shadowed) or hasattr(shadowed, "__get__") or name.startswith("__")
    return is_code or name in ("policy_aliases", *BaseAlgorithm._excluded_save_params(model))


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in state.items()}
