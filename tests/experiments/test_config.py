import inspect
import math

import pytest
import stable_baselines3 as sb3
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sb3_dreamer import Dreamer
from sb3_dreamer.cli import main
from sb3_dreamer.config.foreign import FOREIGN
from sb3_dreamer.experiments import config
from sb3_dreamer.experiments.document import ConfigError, Document
from tests.support import tiny

TYPED = """\
# Größe
base: &base
  policy: 'MlpPolicy'
  n_timesteps: !!float 2e4
  gamma: .9
Pendulum-v1:
  <<: *base
  n_timesteps: 1e6
  buffer_size: 1_000
  batch_size: 010
  learning_rate: lin_3e-4
  explore_until: None
  actor_critic_kwargs: {entropy_scale: 1E-4, slow_targets: yes}
  policy_kwargs: "dict(units=64, observations={'observation': 'vector'},
                       optimizer_kwargs=dict(eps=1e-7, clip=+0.5))"
"""
READ = {
    "policy": "MlpPolicy",
    "n_timesteps": 1_000_000,
    "gamma": 0.9,
    "buffer_size": 1000,
    "batch_size": 10,
    "learning_rate": "lin_3e-4",
    "explore_until": None,
    "actor_critic_kwargs": {"entropy_scale": 1e-4, "slow_targets": True},
    "policy_kwargs": {
        "units": 64,
        "observations": {"observation": "vector"},
        "optimizer_kwargs": {"eps": 1e-7, "clip": 0.5},
    },
}


def parse(text, name):
    return Document(text, name).read()


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "my.yml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_read_as_people_type_it(file, encoding, newline):
    file.write_bytes(TYPED.replace("\n", newline).encode(encoding))
    chosen = config.load("Pendulum-v1", "my.yml")
    assert chosen.values == READ
    assert [chosen.arguments()["learning_rate"](left) for left in (1, 0.5, 0)] == pytest.approx([3e-4, 1.5e-4, 0])


def test_changes_reach_nested_keys_and_leave_their_neighbours(file):
    file.write_text(TYPED, "utf-8")
    changes = ["policy_kwargs.optimizer_kwargs.eps=1e-3", "size=1M", "env_kwargs=dict(g=9.81)"]
    values = config.load("Pendulum-v1", "my.yml", changes).values
    assert values["policy_kwargs"] == READ["policy_kwargs"] | {"optimizer_kwargs": {"eps": 1e-3, "clip": 0.5}}
    assert (values["size"], values["env_kwargs"]) == ("1M", {"g": 9.81})


@pytest.mark.parametrize(
    ("env_id", "gamma"),
    [("A-v0", 0.1), ("A-v1", 0.2), ("Ab-v0", 0.3), ("ALE/Pong-v5", 0.3), ("PongNoFrameskip-v4", 0.4), ("B-v0", 0.5)],
)
def test_the_most_specific_entry_is_taken(file, env_id, gamma):
    gammas = {"default": 0.5, "A*": 0.3, "A-v0": 0.1, "A-*": 0.2, "atari": 0.4}
    file.write_text(yaml.safe_dump({key: {"gamma": x} for key, x in gammas.items()}))
    assert config.load(env_id, "my.yml").values == {"gamma": gamma}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("gama: 0.9", "my.yml:3: Unknown key 'gama'. Did you mean 'gamma'"),
        ("gamma: 1.5", "my.yml:3: gamma must be at most 1"),
        ("gamma: 0,9", "my.yml:3: gamma must be a number, but is '0,9'"),
        ("horizon: 6", "my.yml:3: 'horizon' is given twice, first on line 2"),
        ("preset: fats", "my.yml:3: Unknown preset 'fats'. Did you mean 'fast'"),
        ("policy: MLPPolicy", "my.yml:3: policy cannot be 'MLPPolicy'. Did you mean 'MlpPolicy'"),
        ("n_timesteps: 1:30", "my.yml:3: n_timesteps must be a number"),
        ("learning_rate: linear", "my.yml:3: learning_rate must be a number, or a schedule"),
        (
            "policy_kwargs:\n    units: 8\n    unit: 8",
            "my.yml:5: Unknown key 'unit' in policy_kwargs. Did you mean 'units'",
        ),
        ("policy_kwargs: dict(units=0)", r"my.yml:3: policy_kwargs\['units'\] must be at least 1"),
        ("policy_kwargs: dict(units=1, units=2)", "my.yml:3: .* 'units' is given twice"),
        ("policy_kwargs: dict(units=8", "my.yml:3: .* cannot be read"),
        ("policy_kwargs: dict(units=open('made', 'w'))", "my.yml:3: .* is code"),
        ("gamma: !!python/object/apply:os.mkdir [made]", "my.yml:3: The tag .* is not supported"),
        ("schedule_kwargs:\n    burst: 2\n    long_length: 999", r"my.yml:5: .*'long_length'.* at most half"),
        ("env_kwargs:\n    gravity: 3", "my.yml:3: .*'gravity'"),
        ("env_kwargs:\n    time_limit: 0", "my.yml:4: time_limit must be at least 1"),
        ("env_kwargs:\n    gamma: 0.9", "my.yml:4: .*'gamma' belongs directly under the environment's id"),
        ("eval_env_kwargs:\n    time_limit: 0", "my.yml:4: time_limit must be at least 1"),
        ("units: 8", "my.yml:3: Misplaced key 'units'. It belongs in policy_kwargs"),
        ("time_limit: 8", "my.yml:3: Misplaced key 'time_limit'. It belongs in env_kwargs"),
        (
            "policy_kwargs:\n    deter: 8",
            "my.yml:4: Misplaced key 'deter' in policy_kwargs. It belongs in model_kwargs",
        ),
        ("model_kwargs:\n    n_envs: 8", "my.yml:4: .* It belongs directly under the environment's id"),
        ("policy_kwargs: dict(eps=1)", r"my.yml:3: .* It belongs in policy_kwargs\['optimizer_kwargs'\]"),
        ("exploration: disag\n  exploration_kwargs:\n    task_weight: -1", "my.yml:5: .* must be at least 0"),
        ("gradient_steps: 8", "my.yml:3: Unknown key 'gradient_steps'. Set train_ratio"),
        ("normalize: true", "my.yml:3: normalize is read by `sb3-dreamer zoo` only"),
        ("seed: 3", "my.yml:3: .* Pass --seed"),
        ("\tgamma: 0.9", "my.yml:3: .* Indent with spaces"),
        ("gamma: *nothing", "my.yml:3: .* undefined alias"),
        ("gamma: &a [*a]", "my.yml:3: .* nested 20 deep"),
    ],
)
def test_a_fault_is_named_with_its_line_and_nothing_is_run_or_written(file, lines, message):
    file.write_text(f"Pendulum-v1:\n  horizon: 5\n  {lines}\n")
    with pytest.raises(SystemExit, match=message):
        main(["train", "--env", "Pendulum-v1", "--config", "my.yml"])
    assert not list(file.parent.glob("**/*.json*"))
    assert not (file.parent / "made").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "gama=1"], "--set gama=1: Unknown key 'gama'"),
        (["--set", "policy_kwargs.units=many"], r"--set policy_kwargs.units=many: policy_kwargs\['units'\] must be a"),
        (["--set", "gamma"], "Write key=value"),
        (["--config", "dm_contrl"], "Did you mean 'dm_control'"),
        (["--config", "crafter"], "no entry for Pendulum-v1"),
    ],
)
def test_a_fault_on_the_command_line_is_named(file, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["train", "--env", "Pendulum-v1", *arguments])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"#" * 2**20 + b"\n", "bytes at most"),
        (b"[" * 5000, "nested 20 deep"),
        (
            b"a0: &a0 [1]\n" + b"".join(b"a%d: &a%d [%s]\n" % (i + 1, i + 1, b"*a%d," % i * 9) for i in range(9)),
            "values at",
        ),
        ("# Größe".encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=["size", "depth", "anchors", "encoding"],
)
def test_limits(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text, "f")


NAMES = st.text("abc_", min_size=1)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)


@given(DATA)
def test_plain_data_comes_back_from_yaml_and_from_a_dict_string(data):
    assert parse(yaml.safe_dump(data), "f") == data
    assert parse(yaml.safe_dump(f"dict(x={data!r})"), "f") == {"x": data}


def test_infinity_and_nan_are_numbers():
    """An environment would otherwise get the text ".inf" for a bound."""
    high, low, missing = parse(yaml.safe_dump([math.inf, -math.inf, math.nan]), "f")
    assert (high, low) == (math.inf, -math.inf)
    assert math.isnan(missing)


@given(st.lists(st.sampled_from([*"a1:-,[]{}&*!?'\"\n <.e", "dict(", ")", "!!int ", "!!bool ", "<<: "])).map("".join))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        parse(text, "f")
    except ConfigError as error:
        assert str(error).startswith("f:")  # noqa: PT017


def faults(file, text, env_id="Pendulum-v1"):
    file.write_text(text, "utf-8")
    with pytest.raises(ConfigError) as caught:
        config.load(env_id, "my.yml")
    return str(caught.value).splitlines()


def test_all_faults_of_an_entry_are_named_at_once(file):
    lines = ["tau: 0.02", "normalize: true", "use_sde: true", "gamma: 2", "n_envs: 0", "units: 8", "seed: 1"]
    lines += ["policy_kwargs: dict(log_std_init=-3)", "model_kwargs: {detr: 8}"]
    found = sorted(
        faults(file, "Pendulum-v1:" + "".join(f"\n  {line}" for line in lines)), key=lambda x: (x[8] != ":", x)
    )
    named = ["slow_rate", "zoo", "gSDE", "at most 1", "at least 1", "policy_kwargs", "--seed", "min_std", "'deter'"]
    for number, (fault, word) in enumerate(zip(found, named, strict=True), 2):
        assert fault.startswith(f"my.yml:{number}: ")
        assert word in fault


@pytest.mark.parametrize("algorithm", [sb3.SAC, sb3.PPO, sb3.TD3, sb3.DQN, sb3.A2C])
def test_every_argument_of_sb3s_algorithms_is_taken_or_gets_its_advice(algorithm):
    lacking = inspect.signature(algorithm).parameters.keys() - inspect.signature(Dreamer).parameters.keys()
    with pytest.raises(ValueError, match="Unknown key") as caught:
        tiny(**dict.fromkeys(lacking, 1))
    assert {line.split("'")[1]: line.split(". ", 1)[1] for line in str(caught.value).splitlines()} == {
        key: FOREIGN.get(key) for key in lacking
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Pendulum-v1:\ngamma: 0.5", "my.yml:2: 'gamma' is outside of any entry. Indent"),
        ("Pendulum-v1:\ngmaa: 0.5", "my.yml:2: 'gmaa' is outside"),
        ("Pendulum-v1:\n  horizon: 5\npolicy_kwargs:\n  units: 8", "my.yml:3: 'policy_kwargs' is outside"),
        ("Pendulum-v1:\n  horizon: 5\n\xa0\xa0gamma: 0.5", "my.yml:3: '\\xa0\\xa0gamma' is outside"),
        ("gamma: 0.5", "my.yml:1: 'gamma' is outside of any entry. Indent it with spaces under `Pendulum-v1:`"),
        ("a: &a\n  horizon: 5\ngamma: 0.5\nPendulum-v1: *a", "my.yml:3: 'gamma' is outside"),
        *(
            (f"default: {{}}\n{name}:\n  gamma: 0.5", f"my.yml:2: The entry '{name}' does not fit Pendulum-v1")
            for name in ("pendulum-v1", "Pendulum", "Pendulum_v1", "pendulum*")
        ),
        ("Pendulum-v1: {}\nPendulum-v1: {}", "my.yml:2: 'Pendulum-v1' is given twice"),
    ],
)
def test_what_was_meant_for_the_environment_is_not_ignored(file, text, message):
    assert faults(file, text)[0].startswith(message)


@pytest.mark.parametrize("text", ["Pendulun-v1:\n  horizon: 5", "Acrobot-v1:\nhorizon: 5"])
def test_what_may_have_been_meant_for_it_is_warned_of(file, text):
    file.write_text(f"default:\n  gamma: 0.5\n{text}")
    with pytest.warns(UserWarning, match="my.yml:[34]: "):
        assert config.load("Pendulum-v1", "my.yml").values == {"gamma": 0.5}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "other",
    [
        "A-v0:\n  policy_kwargs: dict(activation_fn=nn.Tanh)",
        "A-v0:\n  a: !!python/name:torch.nn.Tanh",
        "A-v0:\n  gamma: 1\n  gamma: 2",
        "A-v0:\n  <<: *missing",
        "A-v0: &a {}\nA-v0: &a {}",
        "pendulum: &base {horizon: 5}\nA-v0: *base",
        "horizon: &h 5\nA-v0: {horizon: *h}",
        "Pendulum-v0: {horizon: 5}\nversion: 2",
        "Pend-*: {horizon: 5}",
    ],
)
def test_other_entries_do_not_block_the_run(file, other):
    file.write_text(f"{other}\ndefault:\n  gamma: 0.5")
    assert config.load("Pendulum-v1", "my.yml").values == {"gamma": 0.5}
