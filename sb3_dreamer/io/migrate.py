"""Files of earlier formats, as today's. No other module knows of earlier versions.

Each function takes the plain data of one kind of file, before anything in it is decoded, and changes no argument. A
checkpoint is a model with a replay's header, and needs no step of its own.
"""

import copy
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

Data = dict[str, Any]

# Modules and packages that old pickles name, and where their contents are now. "module:Name" moves one name alone.
MOVED: dict[str, str] = {
    f"sb3_dreamer.{old}": f"sb3_dreamer.{new}"
    for old, new in {
        "algorithm": "training",
        "algorithm.queries": "queries.imagine",
        "configure.arguments": "arguments",
        "data": "io",
        "data.sequences": "queries.sequences",
        "deploy.dream_env": "queries.dream_env",
        "deploy.export": "io.export",
        "reports": "queries",
        "saving": "io",
        "settings": "config",
    }.items()
}

# The settings that a file of format 1 may lack, with the values that it was trained by. These never change.
_SETTINGS_1: Data = {
    "train_freq": {":type:": "tuple", "arguments": [[1, "step"]]},
    "cost_limit": None,
    "policy_kwargs": {
        "features_extractor_class": None,
        "features_extractor_kwargs": {},
        "normalize_images": True,
        "action_limit": 1e30,
        "salience_grid": 0,
        "standardize_symbols": False,
    },
    "model_kwargs": {
        "memory_steps": 1,
        "memory_scale": 0.0,
        "image_warmup": 0,
        "shared_noise": 0,
        "recurrent_decay": 0.0,
        "overfit_decay": 0.0,
        "kl_budget": 0.0,
        "conditional_reward": False,
        "center_rewards": False,
        "outlier_limit": 0.0,
    },
    "actor_critic_kwargs": {
        "continued_share": 0.0,
        "barrier_scale": 0.0,
        "rollout_gradient_clip": 0.0,
        "relative_entropy_scale": 0.0,
        "average_updates": 0,
        "offline_scale": 0.0,
        "explorer_rate": 1.0,
        "explorer_optimizer_kwargs": {},
        "maximize": "every_state",
    },
    "schedule_kwargs": {
        "search_after": 0,
        "pink_noise": False,
        "ratio_falls_after": 0,
        "long_every": 0,
        "long_length": 64,
        "task_every": 1,
        "held_out": 0.0,
        "real_time_hz": None,
        "pipelined": False,
    },
}
_OPTIONS_1: Data = {
    "exploration": {"disag_info": {"relative": False}},
    "representation": {"separation": {"image_weight": 1.0, "reward_weight": 1.0}},
}
# A `dtype` of None rounds to float32 before all else, and has no origin.
_READING_1 = {"dtype": None, "is_goal": False}
# The trainer's counters, which format 1 holds among the attributes with a leading underscore, and may lack.
_COUNTERS_1: Data = {
    **dict.fromkeys(("lifetime_steps", "n_updates", "updates_due", "skipped_in_a_row", "updates_to_check"), 0),
    **{"update_credit": 0.0, "started": False, "rollout_steps": 0, "rollout_episodes": 0, "turns": {}, "search": {}},
}


def _has_dynamics_gradient(data: Data) -> bool:
    gradient = data["settings"]["actor_critic_kwargs"]["gradient"]
    is_discrete = re.search("Discrete|MultiBinary", json.dumps(data["action_space"])) is not None
    return gradient != "reinforce" and not (gradient == "auto" and is_discrete)


# What only steered the training of a `fast` model of format 1: group, key, today's value, and the models that use it.
REPLACED_1: list[tuple[str, str, Any, Callable[[Data], bool]]] = [
    ("actor_critic_kwargs", "maximize", "start", _has_dynamics_gradient),
]

# The tensors that format 1 lacks: the state dict ("policy" or "learner"), a pattern for the whole key of a tensor that
# it has, the new key as `re.Match.expand` takes it, and the new tensor as a function of that one.
NEW_TENSORS_1: list[tuple[str, str, str, Callable[[Tensor], Tensor]]] = [
    ("policy", r"(.*\.inputs\.statistics\.\d+)\.variance", r"\1.restart", torch.zeros_like),
    ("policy", r"(agent\.average)\.count", r"\1.checksum", lambda _: torch.zeros(2, dtype=torch.int64)),
    ("policy", r"(.*\.temperature)\.log_weights", r"\1.excess", lambda _: torch.zeros(())),
]


def policy(data: Data) -> Data:
    if data["format_version"] > 1:
        return data
    settings = _filled(data["settings"], _SETTINGS_1)
    settings["schedule_kwargs"].pop("explorer_epsilon", None)
    for part, options in _OPTIONS_1.items():
        if isinstance(name := settings[part], str):  # A user's own class is a pickle here.
            settings = _filled(settings, {f"{part}_kwargs": options.get(name, {})})
    return data | {"settings": settings, "readings": {key: _READING_1 | x for key, x in data["readings"].items()}}


def model(data: Data, members: Collection[str]) -> Data:
    """`members` are the names in its archive. "replaced" lists the group, key and old value of changed settings."""
    if data["format_version"] > 1:
        return data
    data = policy(data)
    settings, attributes, replaced = dict(data["settings"]), dict(data["attributes"]), []
    trainer = {name: attributes.pop(f"_{name}", start) for name, start in _COUNTERS_1.items()}
    # One record now holds the turns of the search too, and the regression starts again with each turn.
    turns = trainer["turns"] | {"finds_left": trainer.pop("search").get("wanted"), "products": None}
    trainer |= {"turns": turns, "counts": {}, "visits": {}}
    for group, key, value, uses_it in REPLACED_1:
        if settings["preset"] == "fast" and settings[group][key] != value and uses_it(data):
            replaced.append([group, key, settings[group][key]])
            settings[group] = settings[group] | {key: value}
    # The continue head has learned the saved discount, if it learns any.
    head_gamma = (settings["gamma"] or 1.0) if settings["model_kwargs"]["learn_discount"] else 1.0
    lacking = {"head_gamma": head_gamma, "has_replay": "replay/header.json" in members}
    lacking |= {"reward_fn": None, "normalizer": None, "pink_processes": None}
    return lacking | data | {"settings": settings, "attributes": attributes, "trainer": trainer, "replaced": replaced}


def state_dict(state: Data, name: str, version: int) -> Data:
    """The state dict of a model or a policy whose data have that `format_version`."""
    if version > 1:
        return state
    added = {
        match.expand(new_key): make(tensor)
        for owner, pattern, new_key, make in NEW_TENSORS_1
        for key, tensor in state.items()
        if owner == name and (match := re.fullmatch(pattern, key))
    }
    # A copy keeps the `_metadata`, from which torch's own modules read their versions.
    state = copy.copy(state)
    state.update({key: tensor for key, tensor in added.items() if key not in state})
    return state


def replay(header: Data) -> Data:
    if header["format_version"] > 1:
        return header
    names = {"observation/action_masks()": "action_masks"}
    columns = [[names.get(name, name), *form] for name, *form in header["columns"]]
    packed = {names.get(name, name): layout for name, layout in header.get("packed", {}).items()}
    return header | {"columns": columns, "packed": packed, "reward_range": {}}


def run(record: Data) -> Data:
    return record if record["format_version"] > 1 else {"earlier": []} | record


def module_of(module: str, name: str = "") -> str:
    """Today's module for a name that a pickle of any format looks for in `module`."""
    if f"{module}:{name}" in MOVED:
        return MOVED[f"{module}:{name}"]
    old = max((old for old in MOVED if f"{module}.".startswith(f"{old}.")), key=len, default=None)
    return module if old is None else MOVED[old] + module.removeprefix(old)


def _filled(saved: Mapping[str, Any], lacking: Mapping[str, Any]) -> Data:
    """`saved`, with the keys of `lacking` that it or one of its groups does not have."""
    groups = {key: lacking[key] | saved[key] for key in saved.keys() & lacking.keys() if key.endswith("_kwargs")}
    return {**lacking, **saved, **groups}
