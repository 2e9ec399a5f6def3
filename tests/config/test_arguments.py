"""An argument changes only itself."""

import dataclasses
import functools
import itertools

import pytest
from gymnasium import spaces

from sb3_dreamer import Dreamer
from sb3_dreamer.arguments import resolve, revise, to_plain
from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.exploration import EXPLORATIONS
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.support import Samples, changed, tiny, training_state

KINDS = [
    f"{action} {observation}".split()
    for action, observation in itertools.product(("continuous", "discrete"), ("", "flat", "flat wide", "flat long"))
] + [["discrete", "flat", "tabular"], ["discrete", "masked"]]
# These do nothing without an explorer.
OF_EXPLORERS = {"exploration", "exploration_kwargs", "explorer_rate", "explorer_optimizer_kwargs"}
OF_EXPLORERS |= {"task_every"}


def leaves(values, path=()):
    found = {}
    for key, value in values.items():
        found |= leaves(value, (*path, key)) if isinstance(value, dict) and value else {(*path, key): value}
    return found


def nested(path, value):
    return functools.reduce(lambda inner, key: {key: inner}, reversed(path), value)


def differing(first, second):
    first, second = leaves(to_plain(first)), leaves(to_plain(second))
    return {path for path in first | second if first.get(path) != second.get(path)}


@pytest.mark.parametrize("traits", KINDS, ids=" ".join)
@pytest.mark.parametrize("chosen", [{}, {"exploration": "disag", "representation": "inverse"}], ids=["bare", "chosen"])
def test_a_setting_at_its_default_changes_nothing(traits, chosen):
    default = resolve(chosen, traits)
    for path, value in leaves(to_plain(default)).items():
        assert resolve(chosen | nested(path, value), traits) == default, path


@pytest.mark.parametrize("traits", KINDS, ids=" ".join)
def test_another_number_changes_no_other_setting(traits):
    default = resolve({}, traits)
    others = {"bins": 65, "reward_momentum": 1.0, "amount": 0.1}
    for path, value in leaves(to_plain(default)).items():
        if type(value) in (int, float):
            other = others.get(path[-1], value + 1 if isinstance(value, int) else value * 0.9 or 0.1)
            assert differing(resolve(nested(path, other), traits), default) <= {path}


def test_a_change_to_saved_settings_changes_only_itself():
    saved = resolve({}, ["continuous", "flat"])
    revised = revise(saved, {"train_ratio": 16, "action_noise": {"amount": 0.1}})
    assert differing(revised, saved) == {("train_ratio",), ("action_noise", "amount")}


@pytest.mark.parametrize("preset", PRESETS)
def test_an_explorer_or_a_representation_changes_only_its_own_options(preset):
    for traits in KINDS:
        default = resolve({"preset": preset}, traits)
        for name in EXPLORATIONS:
            paths = differing(resolve({"preset": preset, "exploration": name}, traits), default)
            assert all(OF_EXPLORERS.intersection(path) for path in paths), (name, paths)
        for name in REPRESENTATIONS:
            paths = differing(resolve({"preset": preset, "representation": name}, traits), default)
            if "tabular" in traits:
                paths -= {("model_kwargs", "latent")}  # Its default is "auto".
            assert all(path[0].startswith("representation") for path in paths), (name, paths)


@pytest.mark.parametrize(
    ("traits", "gamma", "latent"),
    [
        ("continuous", 0.99, "normal"),
        ("continuous flat long", 0.995, "normal"),
        ("discrete flat", 0.99, "normal"),
        ("discrete", 0.99, "categorical"),
        ("discrete flat tabular", 0.99, "observation"),
    ],
)
def test_auto_is_the_default_discount_and_latent_and_follows_the_environment(traits, gamma, latent):
    settings = resolve({"gamma": "auto", "model_kwargs": {"latent": "auto"}}, traits.split())
    assert (settings.gamma, settings.model_kwargs.latent) == (gamma, latent)
    assert settings == resolve({}, traits.split())


def test_apart_from_auto_the_default_has_one_agent_for_each_kind_of_actions():
    fixed = {
        "gamma": 0.9,
        "model_kwargs": {"latent": "normal", "kl_budget": 0},
        "policy_kwargs": {"action_masks": False},
    }
    assert len({repr(resolve(fixed, traits)) for traits in KINDS}) == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_all_settings_passed_back_resolve_to_themselves(preset):
    for traits, exploration in itertools.product(KINDS, ("greedy", "disag")):
        settings = resolve({"preset": preset, "exploration": exploration}, traits)
        assert resolve(to_plain(settings), traits) == settings


@pytest.mark.parametrize(
    ("seen", "acted"),
    [
        (spaces.Box(-1, 1, (40,)), spaces.Box(-1, 1, (2,))),
        (spaces.Box(-1, 1, (3,)), spaces.Discrete(2)),
        (spaces.Discrete(5), spaces.Discrete(2)),
        (spaces.Box(0, 255, (16, 16, 3), "uint8"), spaces.Discrete(2)),
    ],
)
def test_a_models_settings_passed_back_build_the_same_model(seen, acted):
    model = Dreamer("MlpPolicy", Samples(seen, acted), seed=0)
    for arguments in (dataclasses.asdict(model.settings), vars(model.settings)):
        again = Dreamer("MlpPolicy", Samples(seen, acted), seed=0, **arguments)
        assert again.settings == model.settings
        assert not changed(training_state(model), training_state(again))


@pytest.mark.parametrize("name", EXPLORATIONS)
def test_every_explorer_trains_on_the_observed_symbol(name):
    model = tiny(Samples(spaces.Discrete(5)), exploration=name).learn(24)
    assert model.settings.model_kwargs.latent == "observation"
    assert model._n_updates == 4


@pytest.mark.parametrize(
    ("seen", "of_the_model"),
    [
        (spaces.Box(-1, 1, (3,)), {"classes": 4, "unimix": 0.5, "evaluate_mean": True, "blocks": 3}),
        (spaces.Discrete(5), {"variables": 7, "priors": 2, "free_nats": 9, "kl_budget": 1, "latent_min_std": 1}),
    ],
)
def test_a_setting_that_does_not_apply_has_no_effect(seen, of_the_model):
    others = {"policy_kwargs": {"image_depth": 3, "min_std": 0.5}, "schedule_kwargs": {"task_every": 5}}
    plain = tiny(Samples(seen)).learn(24)
    model = tiny(Samples(seen), model_kwargs=of_the_model, **others).learn(24)
    assert not changed(training_state(plain), training_state(model))
