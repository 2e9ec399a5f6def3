"""The steps from format 1, on the files that its two releases wrote."""

import base64
import copy
import io
import json
import pickle
import warnings
import zipfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch

from sb3_dreamer import Dreamer, DreamerPolicy, Sampler
from sb3_dreamer.io import migrate
from sb3_dreamer.io.data import from_data, to_data
from sb3_dreamer.replay import samplers

pytestmark = pytest.mark.filterwarnings("ignore:The model was trained with actor_critic_kwargs")
DATA = Path(__file__).parents[1] / "data"
FIRST, SECOND = DATA / "format_1" / "model.zip", DATA / "defaults_1" / "continuous.zip"
each_release = pytest.mark.parametrize("path", [FIRST, SECOND], ids=["0.1.0", "0.2.0"])


def data_of(file):
    return json.loads(zipfile.ZipFile(file).read("data"))


def edited(path, change, without=()):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        change(data := data_of(path))
        for name in set(old.namelist()) - set(without):
            new.writestr(name, json.dumps(data) if name == "data" else old.read(name))
    return file


def keys(settings):
    return {(group, key) for group, x in settings.items() for key in (x if group.endswith("_kwargs") else [None])}


@each_release
def test_an_old_model_gets_every_entry_and_setting_so_that_no_default_of_today_decides(path):
    Dreamer.load(path, device="cpu").save(again := io.BytesIO())
    old, today = data_of(path), data_of(again)
    untouched = copy.deepcopy(old)
    migrated = migrate.model(old, ())
    assert old == untouched
    assert (old["format_version"], today["format_version"]) == (1, 2)
    assert keys(migrated["settings"]) == keys(today["settings"])
    assert migrated.keys() - {"replaced"} == today.keys()
    assert migrated["trainer"].keys() == today["trainer"].keys()
    assert migrated["readings"] == today["readings"]


@each_release
def test_an_old_policy_acts_as_its_model(path):
    def as_policy(data):
        for key in data.keys() - {"format_version", "observation_space", "action_space", "settings", "readings"}:
            del data[key]
        data["format"] = "sb3-dreamer policy"

    model = Dreamer.load(path, device="cpu")
    policy = DreamerPolicy.load(edited(path, as_policy, without=["learner.pth"]), "cpu")
    seen = model.observation_space.sample()
    np.testing.assert_equal(policy.predict(seen, deterministic=True), model.predict(seen, deterministic=True))


def test_options_that_came_later_get_the_values_that_change_nothing():
    data = data_of(FIRST)
    data["settings"] |= {"exploration": "disag_info", "representation": "separation"}
    settings = migrate.policy(data)["settings"]
    assert settings["exploration_kwargs"]["relative"] is False
    assert settings["representation_kwargs"] == {"image_weight": 1, "reward_weight": 1}


@pytest.mark.parametrize(("learns", "learned"), [(True, 0.99), (False, 1.0)])
def test_the_continue_head_keeps_the_discount_that_it_has_learned(learns, learned):
    file = edited(SECOND, lambda data: data["settings"]["model_kwargs"].update(learn_discount=learns))
    assert Dreamer.load(file, device="cpu", gamma=0.3).policy.agent.world.head_gamma == learned


@pytest.mark.parametrize("wanted", [0, 2])
def test_a_search_that_has_ended_stays_so(wanted):
    file = edited(SECOND, lambda data: data["attributes"]["_search"].update(wanted=wanted, products=to_data(np.eye(5))))
    assert Dreamer.load(file, device="cpu").trainer.turns.finds_left == wanted


def test_a_replaced_setting_is_named_unless_it_is_given_or_has_no_effect():
    with pytest.warns(UserWarning, match=r"\['maximize'\]='every_state', and trains on with today's 'start'"):
        model = Dreamer.load(SECOND, device="cpu")
    model.save(again := io.BytesIO())
    with warnings.catch_warnings(action="error"):
        kept = Dreamer.load(SECOND, device="cpu", actor_critic_kwargs={"maximize": "every_state"})
        models = Dreamer.load(again, device="cpu"), kept, Dreamer.load(SECOND.with_stem("discrete"), device="cpu")
    assert [x.settings.actor_critic_kwargs.maximize for x in models] == ["start", "every_state", "every_state"]


def test_a_new_tensor_is_made_from_the_one_beside_it(monkeypatch):
    monkeypatch.setattr(migrate, "NEW_TENSORS_1", [("policy", r"(.*)\.mean", r"\1.scale", torch.ones_like)])
    state = {"a.mean": torch.zeros(2), "b.mean": torch.zeros(1), "b.scale": torch.zeros(1)}
    found = migrate.state_dict(state, "policy", 1)
    assert {key: x.tolist() for key, x in found.items() if "scale" in key} == {"a.scale": [1, 1], "b.scale": [0]}
    assert (
        len(state) == len(migrate.state_dict(state, "learner", 1)) == len(migrate.state_dict(state, "policy", 2)) == 3
    )


def test_a_pickle_finds_a_class_and_a_module_that_have_moved(monkeypatch):
    home = samplers.__name__
    monkeypatch.setattr(migrate, "MOVED", {"was": home.rpartition(".")[0], "was.here": "no", "was.here:Sampler": home})
    for value, old in [(Sampler, "was.samplers"), (Sampler, "was.here"), (samplers, "was.samplers")]:
        raw = cloudpickle.dumps(value, protocol=0).replace(home.encode(), old.encode())
        with pytest.raises(ModuleNotFoundError):
            pickle.loads(raw)
        data = {":type:": "pickle", "module": old, "name": "Sampler", "bytes": base64.b64encode(raw).decode()}
        assert from_data(data, "replay_buffer_kwargs", allow_pickle=True) is value
        assert from_data(data, "replay_buffer_kwargs", allow_pickle=False) is Sampler
