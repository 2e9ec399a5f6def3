"""What of a `Dreamer` goes into its file, and how it comes back."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import get_system_info

from sb3_dreamer.algorithm.action_noise import NoiseProcess
from sb3_dreamer.configure.arguments import NO_NOISE, from_plain, revise
from sb3_dreamer.configure.ignored import refuse_ignored
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import DreamerPolicy, saved_specs
from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.replay.file import read_replay, write_replay
from sb3_dreamer.saving.archive import read_contents, write_contents
from sb3_dreamer.saving.data import to_data
from sb3_dreamer.saving.files import File, read_member, reading, writing
from sb3_dreamer.saving.schedules import schedule_from_data, schedule_to_data
from sb3_dreamer.settings import Settings
from sb3_dreamer.settings.validation import check_keys, suggestion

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
    *("policy", "policy_class", "learner", "_collector", "replay_buffer", "settings", "_specs"),
    *("observation_space", "action_space", "_learning_rate", "lr_schedule", "ep_info_buffer", "n_envs"),
    *("_normalizer", "_feeder", "_noise", "action_noise"),
}


def runtimes(model: "Dreamer") -> dict[str, Runtime]:
    return {"update": model.learner.runtime, "collect": model._collector.draws, "predict": model.policy.draws}


def save(
    model: "Dreamer", path: File, exclude: Iterable[str] = (), include: Iterable[str] = (), **members: str
) -> None:
    """`members` are further files for the archive."""
    if isinstance(exclude, str) or isinstance(include, str):
        raise TypeError("exclude and include must be lists of names, such as include=['replay_buffer'].")
    exclude, include = set(exclude), set(include)
    for name in include - set(dir(model)):
        raise ValueError(f"The model has no {name!r} to include. {suggestion(name, vars(model))}")
    left_out = ((exclude | set(model._excluded_save_params())) - include) | _REBUILT
    always = include | set(OPTIONS.values())
    attributes = {k: v for k, v in vars(model).items() if k not in left_out and (k in always or _is_data(v))}
    if attributes.get("replay_buffer_class") is SequenceReplayBuffer:
        attributes["replay_buffer_class"] = None
    if (episodes := model.ep_info_buffer) is not None:
        # A Monitor may have been told to copy anything into these.
        kept = ({key: value for key, value in info.items() if _is_data(value)} for info in episodes)
        attributes["ep_info_buffer"] = type(episodes)(kept, episodes.maxlen)
    noise = model._acting().noise
    data = model.policy.description() | {
        "policy_class": None if model.policy_class is DreamerPolicy else model.policy_class,
        "learning_rate": schedule_to_data(model.lr_schedule),
        "n_envs": model.n_envs,
        "attached": {name: attachment.snapshot() for name, attachment in model.learner.attachments.items()},
        "detached": [name for name, attachment in model.learner.attachments.items() if attachment.detach],
        "action_noise": noise and noise.to_data(),
        "attributes": attributes,
        "collector_state": model._collector.state,
        "generators": {name: runtime.state_dict() for name, runtime in runtimes(model).items()},
        "rank": ranks.rank(),
        "replay_generator": model.replay_buffer.generator.bit_generator.state,
    }
    with writing(path, ".zip") as archive:
        write_contents(archive, "model", data, model.get_parameters())
        for name, text in members.items():
            archive.writestr(name, text)
        if "replay_buffer" in include:
            write_replay(model.replay_buffer, archive, "replay/")


def load(
    model: "Dreamer",
    path: File,
    env: Any,
    custom_objects: dict[str, Any],
    print_system_info: bool,
    force_reset: bool,
    allow_pickle: bool,
    arguments: dict[str, Any],
) -> None:
    """Fills a model that has not been set up."""
    check_keys(arguments, [*SETTINGS, *OPTIONS], "the arguments of Dreamer.load")
    changes = {key: value for key, value in (custom_objects | arguments).items() if key in SETTINGS}
    options = {OPTIONS[key]: value for key, value in (custom_objects | arguments).items() if key in OPTIONS}
    rate, noise = changes.pop("learning_rate", None), changes.get("action_noise")
    if isinstance(noise, ActionNoise):
        changes["action_noise"] = NO_NOISE
    replaced = {"action_noise": None} if "action_noise" in changes else {}
    with reading(path, ".zip", "model") as archive:
        data, params = read_contents(archive, "model", custom_objects | options | replaced, allow_pickle)
        has_replay = "replay/header.json" in archive.namelist()
        if print_system_info:
            print("== CURRENT SYSTEM INFO ==")
            get_system_info()
            print("== SAVED MODEL SYSTEM INFO ==", read_member(archive, "system_info.txt").decode(), sep="\n")
    # The zoo replaces the last two in the files of every algorithm.
    for key in custom_objects.keys() - {*data, *data["attributes"], *SETTINGS, *OPTIONS, "lr_schedule", "clip_range"}:
        warnings.warn(f"custom_objects[{key!r}] replaces nothing in the file.", stacklevel=3)

    vars(model).update(data["attributes"] | options)
    model.replay_buffer_kwargs = dict(model.replay_buffer_kwargs or {})
    model.learning_rate = schedule_from_data(data["learning_rate"] if rate is None else rate)
    model.settings = revise(from_plain(data["settings"]), changes | {"learning_rate": model.lr_schedule(1.0)})
    model.policy_class = data["policy_class"] or DreamerPolicy
    model.observation_space, model.action_space = data["observation_space"], data["action_space"]
    model._specs, model.n_envs = saved_specs(data), data["n_envs"]
    env = model.env if env is None else env
    if env is not None:
        model._use_env(model._fitted_env(env))
    continues = not (env is not None and force_reset) and model.n_envs == data["n_envs"]
    if not continues:
        model._last_obs = None

    model.action_noise = noise if isinstance(noise, ActionNoise) else None
    model._setup_model()
    if data["action_noise"] is not None:
        model._noise = NoiseProcess.from_data(data["action_noise"], model.policy.action_codec.spec.continuous)
        model.action_noise = model._noise.noise
    refuse_ignored(changes, model.settings, model._specs, model.policy.action_codec.spec)
    for name, module in data["attached"].items():
        model.attach(name, module, name in data["detached"])
    model.set_parameters(params)
    model._collector.state = data["collector_state"]
    # Ranks that load one file must not draw the same numbers.
    if ranks.count() == 1 or data["rank"] == ranks.rank():
        model.replay_buffer.generator.bit_generator.state = data["replay_generator"]
        for name, runtime in runtimes(model).items():
            runtime.load_state_dict(data["generators"][name])
    if has_replay:
        with reading(path, ".zip", "model") as archive:
            read_replay(model.replay_buffer, archive, continues, "replay/")
    model.set_random_seed(options.get("seed"))


def _is_data(value: Any) -> bool:
    try:
        to_data(value, may_pickle=False)
    except TypeError:
        return False
    return True
