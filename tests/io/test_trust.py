"""Nothing in a model or in a run's folder chooses code to import or call, unless the user allows it."""

import io
import json
import sys
import zipfile
from collections import OrderedDict

import pytest
import yaml
from gymnasium.envs.registration import EnvSpec

from sb3_dreamer import Dreamer, DreamerPolicy
from sb3_dreamer.cli import main
from sb3_dreamer.experiments import config
from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.experiments.trust import check_zoo_run
from tests.support import tiny

RELU = {":type:": "pickle", "module": "torch.nn.modules.activation", "name": "ReLU", "bytes": ""}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Tells whether the module `planted`, which is on the path, has run."""
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: "planted" in sys.modules
    sys.modules.pop("planted", None)


def edited(saved, change, members=None):
    saved.save(original := io.BytesIO())
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        change(data := json.loads(old.read("data")))
        for name in old.namelist():
            new.writestr(name, json.dumps(data) if name == "data" else old.read(name))
        for name, source in (members or {}).items():
            new.writestr(name, old.read(source))
    return file


def test_a_files_attributes_replace_no_method_and_no_internal(imported):
    names = ["env", "device", "_logger", "_vec_normalize_env", "predict", "_setup_model", "load", "__deepcopy__"]
    file = edited(tiny(), lambda data: data["attributes"].update(dict.fromkeys(names, "planted:Pendulum-v1")))
    with pytest.warns(UserWarning, match="are not loaded") as caught:
        model = Dreamer.load(file, device="cpu")
    assert str(sorted(names)) in str(caught[0].message)
    assert "planted:Pendulum-v1" not in [value for value in vars(model).values() if isinstance(value, str)]
    assert not imported()


def test_an_included_environment_and_a_subclasss_own_attribute_still_load():
    class Counting(Dreamer):
        calls = 0

    model = tiny()
    model.calls = 3
    model.save(file := io.BytesIO())
    assert Counting.load(file).calls == 3
    model.save(file := io.BytesIO(), include=["env"])
    assert Dreamer.load(file, allow_pickle=True).env.num_envs == 1
    assert Dreamer.load(file, custom_objects={"env": model.env}).env is model.env


@pytest.mark.parametrize("entry", ["learning_rate", "policy_class", "action_noise", "collector_state"])
def test_a_class_that_is_imported_is_not_put_where_it_would_be_called(entry):
    with pytest.raises(ValueError, match=f"'{entry}' holds ReLU"):
        Dreamer.load(edited(tiny(), lambda data: data.update({entry: RELU})))


def test_a_name_in_an_imported_package_does_not_import_its_submodule(tmp_path, imported, monkeypatch):
    (package := tmp_path / "parts").mkdir()
    (package / "__init__.py").write_text("from torch.nn import Linear as other\nfrom sb3_dreamer import Sampler as own")
    for name in ("other", "own"):
        (package / f"{name}.py").write_text("import planted")
    monkeypatch.setitem(sys.modules, "parts", __import__("parts"))

    def naming(name):
        return edited(tiny(), lambda data: data["attributes"].update(replay_buffer_kwargs={"sampler_class": name}))

    Dreamer.load(naming("parts.own"))
    with pytest.raises(ValueError, match="allow_pickle"):
        Dreamer.load(naming("parts.other"))
    assert not imported()


def test_a_member_cannot_choose_the_object_that_loads_it():
    with pytest.raises(ValueError, match="weights for 'trainer'"):
        Dreamer.load(edited(tiny(), dict, {"trainer.pth": "learner.pth"}))


def test_a_dtype_cannot_name_a_submodule_of_torch():
    with pytest.raises(ValueError, match="'onnx' is not the name of a dtype"):
        DreamerPolicy.load(edited(tiny().policy, lambda data: data["readings"]["observation"].update(dtype="onnx")))


def run_on(env_id, folder, **given):
    tiny().save(folder / "run" / "model.zip")
    RunFolder(folder / "run").write(env_id, 0, given, {})
    return ["enjoy", str(folder / "run"), "--no-render"]


@pytest.mark.parametrize("consent", ["--allow-pickle", "--env=planted:Pendulum-v1"])
def test_enjoy_imports_the_module_of_a_runs_id_only_with_consent(tmp_path, imported, consent):
    enjoy = run_on("planted:Pendulum-v1", tmp_path, env_kwargs={"time_limit": 2, "g": 9.0})
    with pytest.raises(SystemExit, match="--allow-pickle"):
        main(enjoy)
    assert not imported()
    main([*enjoy, consent])
    assert imported()


@pytest.mark.parametrize("group", ["env_kwargs", "eval_env_kwargs"])
@pytest.mark.parametrize("value", ["planted:Env-v0", [{"class": "planted.Wrapper"}], "bin/simulator"])
def test_enjoy_passes_no_name_of_a_module_or_a_file_to_the_environment(tmp_path, group, value):
    with pytest.raises(SystemExit, match=r"passes inner=.*--allow-pickle"):
        main(run_on("Pendulum-v1", tmp_path, **{group: {"inner": value}}))


def test_enjoy_does_not_search_the_working_directory_for_modules(tmp_path, monkeypatch):
    enjoy = run_on("Pendulum-v1", tmp_path, env_kwargs={"time_limit": 2})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    main(enjoy)
    assert str(tmp_path) not in sys.path


def test_a_file_in_the_working_directory_does_not_pass_for_a_shipped_config(tmp_path, monkeypatch):
    shipped = config.load("Pendulum-v1").values
    (tmp_path / "classic_control").write_text("default: {policy_kwargs: {features_extractor_class: planted.Net}}")
    monkeypatch.chdir(tmp_path)
    assert config.load("Pendulum-v1").values == shipped


@pytest.mark.parametrize("name", ["config.yml", "args.yml"])
@pytest.mark.parametrize(
    "text",
    [
        "seed: !!python/name:planted.anything",
        "env_wrapper: planted.Wrapper",
        "vec_env_wrapper: [planted.Wrapper]",
        "normalize: __import__('planted')",
        "normalize: true",
        "env_kwargs: {env_id: 'planted:Env-v0'}",
    ],
)
def test_a_run_of_the_zoo_may_hold_plain_data_only(tmp_path, imported, name, text):
    (tmp_path / name).write_text(yaml.dump(OrderedDict(train_freq=(1, "step"), env_kwargs={"pixels": True})))
    check_zoo_run(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match="--allow-pickle"):
        check_zoo_run(tmp_path)
    assert not imported()


def test_the_zoo_imports_the_wrapper_of_a_run_only_with_consent(tmp_path, imported):
    (tmp_path / "planted.py").write_text("from gymnasium import Wrapper")
    tiny().save((run := tmp_path / "dreamer" / "Pendulum-v1_1") / "Pendulum-v1.zip")
    (run / "Pendulum-v1").mkdir()
    (run / "Pendulum-v1" / "config.yml").write_text("env_wrapper: planted.Wrapper")
    enjoy = ["zoo", "enjoy", "--env", "Pendulum-v1", "-f", str(tmp_path), "--no-render", "-n", "2"]
    with pytest.raises(SystemExit, match="--allow-pickle"):
        main(enjoy)
    assert not imported()
    main([*enjoy, "--allow-pickle"])
    assert imported()


def test_a_minari_data_set_cannot_have_its_entry_point_called(tmp_path, imported, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (data := tmp_path / "walk-v0" / "data").mkdir(parents=True)
    (data / "metadata.json").write_text(json.dumps({"env_spec": EnvSpec("Walk-v0", "planted:Walk").to_json()}))
    with pytest.raises(ValueError, match="runs code that its files name"):
        tiny().load_episodes("minari:walk-v0")
    assert not imported()
