"""From `Dreamer`'s arguments to `Settings`."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

from sb3_dreamer.behavior.imagination import dynamics_share
from sb3_dreamer.config import PolicySettings, ScheduleSettings, Settings
from sb3_dreamer.config.options import options_of
from sb3_dreamer.config.presets import PRESETS, SIZES
from sb3_dreamer.config.schema import Network
from sb3_dreamer.config.validation import (
    FIXED,
    Group,
    SettingError,
    as_mapping,
    checked,
    merged,
    suggestion,
)
from sb3_dreamer.exploration import EXPLORATIONS, Explorer
from sb3_dreamer.exploration.options import exploration_options
from sb3_dreamer.world.model import REPRESENTATIONS
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.specs import ActionSpec

# What an SB3 `ActionNoise` leaves of a preset's own noise.
NO_NOISE = {"amount": 0, "floor": 0, "evaluation": 0}
_WEIGHTS = ("intrinsic_weight", "task_weight")


def readings(arguments: Mapping[str, Any]) -> PolicySettings:
    """The settings that say how observations are read. They are needed first, because the others follow the spaces."""
    given = _given(arguments)
    policy = merged(_defaults(given, ()), given)["policy_kwargs"]
    return checked(
        {k: policy[k] for k in ("observations", "bernoulli") if k in policy}, PolicySettings, "policy_kwargs"
    )


def resolve(arguments: Mapping[str, Any], traits: Collection[str] = ()) -> Settings:
    """The preset for these traits, overridden by the size and then by the other arguments. None means "not given"."""
    given = _given(arguments)
    defaults = _defaults(given, traits)
    settings = from_plain(_without_auto(merged(defaults, given), traits))
    _check_long_length(settings, defaults.get("schedule_kwargs", {}).get("long_length", ScheduleSettings.long_length))
    return settings


def _defaults(given: Mapping[str, Any], traits: Collection[str]) -> dict[str, Any]:
    """Of the arguments, this reads only the preset, the size, and the names of the explorer and the representation."""
    exploration = given.get("exploration", "greedy")
    conditions = ["", *traits, exploration, given.get("representation")]
    if exploration not in ("greedy", "random"):
        conditions.append("explorer")
    values = {"preset": given.get("preset", "fast"), "policy_kwargs": {"action_masks": "masked" in traits}}
    for name, layer in _choose(PRESETS, values["preset"], "preset").items():
        if name in conditions:
            values = merged(values, layer)
    return merged(values, _choose(SIZES, given["size"], "size")) if "size" in given else values


def _without_auto(values: dict[str, Any], traits: Collection[str]) -> dict[str, Any]:
    """Replaces each "auto" that follows the environment by its value."""
    model = dict(as_mapping(values.get("model_kwargs", {}), "model_kwargs"))
    if model.get("latent") == "auto":
        model["latent"] = _auto_latent(values, traits)
    if model.get("kl_budget") == "auto":
        # The state has no room for many noisy numbers. With few, a budget gains nothing.
        model["kl_budget"] = 16 if "flat" in traits and "wide" in traits else 0
    if values.get("gamma") == "auto":
        # At 0.99 it pays to sprint and then fall, if the fall is 200 steps away.
        values = values | {"gamma": 0.995 if "long" in traits else 0.99}
    return values | {"model_kwargs": model}


def _auto_latent(values: Mapping[str, Any], traits: Collection[str]) -> str:
    """Normal variables model numbers and chance better, but blur the discrete events of an image or a grid."""
    policy = values["policy_kwargs"]
    has_extractor = policy.get("features_extractor_class") or policy.get("features_extractor_kwargs")
    reconstructs = values.get("representation", "reconstruction") == "reconstruction"
    if "tabular" in traits and reconstructs and not has_extractor:
        return "observation"
    return "categorical" if "discrete" in traits and "flat" not in traits else "normal"


def _check_long_length(settings: Settings, before: int) -> None:
    """Refuses a new `long_length` that no batch has room for. The agent would silently get no long windows at all."""
    schedule, steps = settings.schedule_kwargs, settings.batch_size * settings.batch_length
    length = schedule.long_length
    if schedule.long_every and length != before and length > max(settings.batch_length, steps // 2):
        raise SettingError(
            f"schedule_kwargs['long_length']={length} must be at most half of a batch's {steps} steps. Lower it, or "
            "raise batch_size.",
            ("schedule_kwargs", "long_length"),
        )


def check_actions(settings: Settings, action: ActionSpec) -> None:
    """Refuses the settings that would silently fail with this kind of action."""
    noise = settings.action_noise
    if noise.kind == "normal" and not action.continuous and (noise.amount or noise.floor or noise.evaluation):
        message = "Normal action_noise would be ignored, because no action is continuous. Use kind='epsilon'."
        raise SettingError(message, "action_noise")
    if settings.policy_kwargs.action_masks and not action.groups:
        message = "policy_kwargs['action_masks'] needs discrete actions, but all are continuous. Leave it out."
        raise SettingError(message, ("policy_kwargs", "action_masks"))
    if settings.actor_critic_kwargs.mean_actions and not dynamics_share(action, settings):
        message = "actor_critic_kwargs['mean_actions'] needs gradient='dynamics': REINFORCE learns from samples."
        raise SettingError(message, ("actor_critic_kwargs", "mean_actions"))


def from_plain(values: Mapping[str, Any]) -> Settings:
    """Settings from nested dicts, with every option of the explorer and the representation filled in."""
    settings = checked(values, Settings)
    representation = _choose(REPRESENTATIONS, settings.representation, "representation", Representation)
    exploration = _choose(EXPLORATIONS, settings.exploration, "exploration", Explorer)
    given = settings.representation_kwargs
    options = {
        "representation_kwargs": options_of(representation, Representation, given, "representation_kwargs"),
        "exploration_kwargs": exploration_options(exploration, settings),
    }
    return checked({**values, **options, **_real_time_options(settings)}, Settings)


def to_plain(settings: Any) -> dict[str, Any]:
    """The inverse of `from_plain`."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {
        key: dict(value) if isinstance(value, Mapping) else to_plain(value) if isinstance(value, Group) else value
        for key, value in values.items()
    }


def revise(settings: Settings, arguments: Mapping[str, Any]) -> Settings:
    """Saved settings with some changed. A change that the saved weights would not fit is refused."""
    given = {key: x for key, x in arguments.items() if x is not None or key in ("explore_until", "cost_limit")}
    values = merged(to_plain(settings), _with_plain_groups(given))
    if change := next(_fixed_changes(settings, checked(values, Settings), ""), None):
        name, old, new = change
        advice = " To stop exploring, pass explore_until=0." if name == "exploration" else ""
        raise SettingError(
            f"{name} cannot change when loading: the model was built with {old!r}, not {new!r}.{advice}", name
        )
    revised = from_plain(values)
    _check_long_length(revised, settings.schedule_kwargs.long_length)
    return revised


def changed_names(old: Settings, new: Settings, arguments: Collection[str]) -> list[str]:
    """The names of the settings that differ, among these arguments and their keys."""
    before, after, names = to_plain(old), to_plain(new), []
    for name in arguments:
        if isinstance(after[name], dict):
            names += [f"{name}[{key!r}]" for key, value in after[name].items() if value != before[name].get(key)]
        elif after[name] != before[name]:
            names.append(name)
    return names


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    given = _with_plain_groups({key: value for key, value in arguments.items() if value is not None})
    # None is the default for these, here or in SB3's policies.
    unset = [(key, None) for key in ("optimizer_kwargs", "features_extractor_class", "features_extractor_kwargs")]
    policy = as_mapping(given.get("policy_kwargs", {}), "policy_kwargs")
    return given | {"policy_kwargs": {key: x for key, x in policy.items() if (key, x) not in unset}}


def _with_plain_groups(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An argument may be a group of another model's settings, as in `model_kwargs=other.settings.model_kwargs`."""
    return {key: to_plain(value) if isinstance(value, Group) else value for key, value in arguments.items()}


def _real_time_options(settings: Settings) -> dict[str, Any]:
    if settings.schedule_kwargs.real_time_hz is None:
        return {}
    if settings.compile is True:
        raise SettingError("compile=True does not go with real_time_hz: no action comes while it compiles.", "compile")
    if settings.train_freq != (1, "step"):
        raise SettingError("train_freq would be ignored: with real_time_hz, updates go on beside acting.", "train_freq")
    return {"compile": False}


def _choose(known: Mapping[str, Any], choice: Any, name: str, base: type | None = None) -> Any:
    if base is not None and not isinstance(choice, str):
        if isinstance(choice, type) and issubclass(choice, base):
            return choice
        raise TypeError(f"{name} must be a name or a subclass of {base.__name__}, but is {choice!r}.")
    if not isinstance(choice, str) or choice not in known:
        raise SettingError(f"Unknown {name} {choice!r}. {suggestion(choice, known)}", name)
    return known[choice]


def _needs_critic(weight: Any) -> bool:
    return weight not in (0, "auto")


def _fixed_changes(old: Any, new: Any, prefix: str) -> Iterator[tuple[str, Any, Any]]:
    for key, annotation in type(old).__annotations__.items():
        name, before, after = f"{prefix}[{key!r}]" if prefix else key, getattr(old, key), getattr(new, key)
        if isinstance(before, Group):
            yield from _fixed_changes(before, after, name)
        elif FIXED in get_args(annotation) and isinstance(before, Mapping):
            for option in (k for k in after if before.get(k) != after[k]):
                # A weight may change, unless that calls for a critic that the model lacks, or drops one that it has.
                is_weight = key == "exploration_kwargs" and option in _WEIGHTS
                if not is_weight or _needs_critic(before.get(option, 0)) != _needs_critic(after[option]):
                    yield f"{name}[{option!r}]", before.get(option), after[option]
        elif FIXED in get_args(annotation) and before != after:
            yield name, before, after
    if isinstance(old, Settings):
        for network in get_args(Network):
            name = f"actor_critic_kwargs['{network}_optimizer_kwargs']"
            yield from _fixed_changes(old.optimizer(network), new.optimizer(network), name)
