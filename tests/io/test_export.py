import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_dreamer import Dreamer, __version__, make_env
from tests.behavior.test_masks import Rules
from tests.support import Samples, tiny

SEEN = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (3, 20, 16), np.uint8),
        "arm": spaces.Dict({"angle": spaces.Box(-50, 50, (2,), np.float64), "gear": spaces.Discrete(3, start=-1)}),
    }
)
ACTED = spaces.Dict(
    {"move": spaces.Box(2, 6, (2, 2)), "grip": spaces.MultiDiscrete([2, 3, 2]), "level": spaces.Box(0, 99, (), int)}
)
# Feeds recorded inputs to each exported policy, with the state that it gave. It cannot import this package.
PLAYER = """
import sys
from pathlib import Path
sys.modules["sb3_dreamer"] = None
import numpy as np
for path in map(Path, sys.argv[1:]):
    given = dict(np.load(path.with_name("given.npz")))
    if path.suffix == ".onnx":
        import onnxruntime
        session = onnxruntime.InferenceSession(path)
        run = lambda inputs: session.run(None, inputs)
    else:
        import torch
        module = torch.export.load(path).module()
        run = lambda inputs: [x.numpy() for x in module(*map(torch.from_numpy, inputs.values()))]
    state, steps = given["state"][0], []
    for t in range(len(given["state"])):
        *actions, state = run({key: state if key == "state" else x[t] for key, x in given.items()})
        steps.append([*actions, state])
    np.savez(f"{path}.npz", *map(np.array, zip(*steps)))
"""


def played(model, env, steps=24):
    """The inputs and the outputs of `predict`, over several episodes."""
    observation, state, starts, inputs, outputs = env.reset(), None, np.ones(env.num_envs, bool), [], []
    for _ in range(steps):
        masks = {"action_masks": np.array(env.env_method("action_masks"))} if env.has_attr("action_masks") else {}
        action, state = model.predict(observation, state, starts, deterministic=True, **masks)
        named = {"observation": observation}
        if isinstance(observation, dict):
            named = {f"observation/{key}": observation[key] for key in model.sizes.observations}
        joined = np.concatenate(state, -1)
        inputs.append(named | {"state": 0 * joined, "episode_start": starts} | masks)
        parts = [[x[key] for x in action] for key in action[0]] if action.dtype == object else [action]
        outputs.append([*parts, joined])
        observation, _, starts, _ = env.step(action)
    return {key: np.array([step[key] for step in inputs]) for key in inputs[0]}, [*zip(*outputs, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "arguments", "n_envs"),
    [
        (lambda: Samples(action_space=spaces.Box(-2, 6, (2,)), length=10), {"exploration": "disag"}, 1),
        pytest.param(lambda: Samples(SEEN, ACTED, 10), {}, 3, marks=pytest.mark.medium),
        pytest.param(lambda: Samples(SEEN, length=10), {"preset": "v3", "size": "1M"}, 1, marks=pytest.mark.medium),
        pytest.param(lambda: Rules(spaces.MultiDiscrete([3, 2, 3])), {}, 3, marks=pytest.mark.medium),
    ],
)
def test_the_exported_policy_matches_predict_without_this_package(tmp_path, make, arguments, n_envs):
    model = tiny(make(), **arguments).learn(20)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    given, expected = played(model, make_env(make, n_envs=n_envs, seed=0))
    np.savez(tmp_path / "given.npz", **given)
    paths = [tmp_path / "policy.onnx", tmp_path / "policy.pt2"]
    for path in paths:
        model.export(path)
    subprocess.run([sys.executable, "-c", PLAYER, *paths], check=True, cwd=tmp_path)
    assert any(len(np.unique(part)) > 1 for part in expected[:-1])
    for path in paths:
        for found, wanted in zip(np.load(f"{path}.npz").values(), map(np.array, expected), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=0, strict=True)


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.onnx"):
        tiny().export(tmp_path / "policy.pt")
    with pytest.raises(ValueError, match="would be ignored"):
        tiny().export(tmp_path / "policy.pt2", opset=18)


@pytest.mark.slow
@pytest.mark.medium
def test_a_file_has_its_opset_its_spaces_and_the_normalisers_statistics(tmp_path):
    seen = spaces.Dict({"gear": spaces.Discrete(3, start=-1), "heat": spaces.Box(np.float32([90, 0]), np.inf)})
    plain = make_env(lambda: Samples(seen, spaces.Box(-2, 6, (2,))), n_envs=2, seed=0)
    model = tiny(env := VecNormalize(plain, norm_obs_keys=["heat"], clip_obs=1)).learn(20)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save(tmp_path / "model")
    Dreamer.load(tmp_path / "model").export(path := tmp_path / "policy.onnx", opset=15)
    assert {x.domain: x.version for x in onnx.load(path).opset_import}[""] == 15
    session = onnxruntime.InferenceSession(path)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["sb3_dreamer_version"] == __version__
    assert json.loads(metadata["observation_space"]) == {
        "observation/gear": {"type": "Discrete", "shape": [], "dtype": "int64", "low": -1, "high": 1},
        "observation/heat": {"type": "Box", "shape": [2], "dtype": "float32", "low": [90, 0], "high": None},
    }
    assert json.loads(metadata["action_space"])["action"]["high"] == 6
    observation = {"gear": np.array([-1, 1]), "heat": np.float32([[91, 0.8], [99, 1.2]])}
    start = {"state": np.zeros((2, int(metadata["state_size"])), np.float32), "episode_start": np.ones(2, bool)}
    state = session.run(None, {f"observation/{key}": x for key, x in observation.items()} | start)[1]
    wanted = model.predict(env.normalize_obs(observation), deterministic=True)[1]
    np.testing.assert_allclose(state, np.concatenate(wanted, -1), atol=1e-4)
    model.export(tmp_path / "policy.pt2")
    torch.export.load(tmp_path / "policy.pt2", extra_files=(found := dict.fromkeys(metadata)))
    assert found == metadata
    with pytest.raises(ValueError, match="cannot convert this policy to opset 5"):
        model.export(path, opset=5)


@pytest.mark.slow
def test_a_policy_with_layer_norms_converts_to_an_opset_that_has_none(tmp_path):
    model = tiny("CartPole-v1").learn(20)
    assert model.settings.policy_kwargs.norm == "layer"
    model.export(path := tmp_path / "policy.onnx", opset=15)
    session, seen = onnxruntime.InferenceSession(path), np.float32([[0.1, -0.5, 0.05, 1]])
    start = {"state": np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), "episode_start": np.ones(1, bool)}
    state = session.run(None, {"observation": seen} | start)[1]
    np.testing.assert_allclose(state, np.concatenate(model.predict(seen, deterministic=True)[1], -1), atol=1e-4)


@pytest.mark.slow
def test_a_reading_that_is_not_finite_is_skipped_and_spoils_no_other_step(tmp_path):
    tiny(Samples(action_space=spaces.Box(-2, 6, (2,)))).learn(20).export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")

    def run(*readings, state=0.0):
        """The outputs of one environment, beside one whose readings are all good."""
        state, steps = np.full((2, session.get_inputs()[1].shape[1]), state, np.float32), []
        for t, reading in enumerate(readings):
            observation, start = np.float32([[reading, 0.5], [t / 9, 0]]), np.full(2, t == 0)
            action, state = session.run(None, {"observation": observation, "state": state, "episode_start": start})
            assert t == 0 or (state[1] != steps[-1][2]).any()
            steps.append((action[0], *state))
        return [step[:2] for step in steps]

    first, second = run(0.1, 0.9)
    assert (first[0] != second[0]).any()
    for bad in (np.nan, np.inf, -np.inf):
        np.testing.assert_equal(run(0.1, bad, 0.9), [first, first, second])
        np.testing.assert_equal(run(bad, 0.1, 0.9)[1:], [first, second])
        np.testing.assert_equal(run(0.1, 0.9, state=bad), [first, second])


@pytest.mark.slow
def test_a_healthy_run_and_its_exports_print_no_warning(tmp_path):
    """In a new process, since torch's log keeps the stream that it was imported with."""
    code = "import sys; from tests.support import tiny; list(map(tiny().learn(20).export, sys.argv[1:]))"
    command = [sys.executable, "-c", code, tmp_path / "policy.onnx", tmp_path / "policy.pt2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
