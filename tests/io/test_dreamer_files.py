"""Known episodes, laid out as each of the other Dreamers writes them, come back as they were."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_dreamer.io.episodes import read_episodes
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.observations import ObservationCodec, observation_specs

SEEN, NO_ID = spaces.Box(0, np.inf, (1,)), "0" * 22


def read(data, discrete=False, seen=SEEN):
    policy = SimpleNamespace(
        settings=SimpleNamespace(cost_limit=None),
        observation_codec=ObservationCodec(seen, observation_specs(seen, {})),
        action_codec=ActionCodec(spaces.Discrete(3) if discrete else spaces.Box(0, 4, (3,))),
    )
    return [episode[:4] for episode in read_episodes(data, policy)]


def recorded(shapes, discrete=False):
    """Episodes of these (steps, terminated), and their rows as DreamerV3 has them."""
    random, episodes, rows = np.random.default_rng(0), [], []
    for steps, terminated in shapes:
        seen, reward = len(rows) + np.arange(steps + 1.0)[:, None], random.integers(9, size=steps)
        action = np.eye(3)[random.integers(3, size=steps)] if discrete else random.choice([-1, 0.5, 1], (steps, 3))
        episodes.append(({"observation": seen}, action, reward, terminated))
        for t in range(steps + 1):
            flags = {"is_first": t == 0, "is_last": t == steps, "is_terminal": t == steps and terminated}
            taken = action[t] if t < steps else np.zeros(3)
            rows.append({"observation": seen[t], "action": taken, "reward": reward[t - 1] if t else 0} | flags)
    return episodes, {key: np.array([row[key] for row in rows]) for key in rows[0]}


def write_chunk(folder, rows, start, stop, successor, padding=0):
    # The times run backwards, so that only the ids can give the order.
    path = Path(folder, f"20240101T000000F{999 - start:06d}-chunk{start}-{successor}-{stop - start}.npz")
    np.savez(path, **{key: np.concatenate([x[start:stop], np.ones_like(x[:padding])]) for key, x in rows.items()})
    return path


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=4),
    st.integers(1, 9),
    st.booleans(),
    st.sampled_from([2023, 2025]),
)
def test_chunks_give_the_episodes_wherever_they_are_cut(shapes, size, discrete, year):
    episodes, rows = recorded(shapes, discrete)
    count = len(rows["reward"])
    if year == 2023:
        rows |= {"id": np.zeros((count, 16), np.uint8), "reset": rows["is_last"]}
    else:
        # Discrete actions are numbers, and continuous ones are not clipped yet.
        action = rows["action"].argmax(1) if discrete else np.where(rows["action"] == 1, 2.5, rows["action"])
        rows |= {"stepid": np.zeros((count, 20), np.uint8), "dyn/deter": np.zeros((count, 2)), "action": action}
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, count, size):
            write_chunk(folder, rows, start, min(count, start + size), f"chunk{start + size}", 2 * (year == 2023))
            if year == 2023:
                write_chunk(folder, rows, start, start + 1, NO_ID, 2)
        np.testing.assert_equal(read(folder, discrete), episodes)
        np.testing.assert_equal(read(list(Path(folder).iterdir()), discrete), episodes)


def test_no_episode_is_joined_across_a_missing_chunk(tmp_path):
    _, rows = recorded([(8, True)])
    files = [write_chunk(tmp_path, rows, 0, 3, "chunk3"), write_chunk(tmp_path, rows, 6, 9, NO_ID)]
    found = [(seen["observation"].ravel().tolist(), terminated) for seen, _, _, terminated in read(files)]
    assert found == [([0, 1, 2], False), ([6, 7, 8], True)]


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("shift", [0, 1], ids=["following", "leading"])
@pytest.mark.parametrize("flag", ["is_first", "is_last"])
def test_a_file_of_several_episodes_tells_its_layout_by_its_blank_actions(tmp_path, discrete, shift, flag):
    episodes, rows = recorded([(3, True), (1, False), (2, False)], discrete)
    rows |= {"action": np.roll(rows["action"], shift, 0), "reward": rows["reward"][:, None]}
    np.savez(tmp_path / "all.npz", **{key: x for key, x in rows.items() if key != flag})
    np.testing.assert_equal(read(tmp_path, discrete), episodes)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a", {"action": np.ones((4, 3))}, "does not tell whether a row's action led"),
        ("a", {"id": np.zeros(4), "reset": np.zeros(4)}, "Give it its own name back"),
        ("a", {"is_terminal": [0, 1, 0, 0]}, "goes on after terminating at step 0"),
        ("a", {"is_first": [1, 0, 0]}, r"'is_first' has shape \(3,\)"),
        ("a", {"reward": np.zeros((4, 2))}, r"'reward' has shape \(4, 2\)"),
        ("a", {"stepid": np.zeros(4), "action": np.full((4, 3), np.nan)}, "between -1 and 1"),
        ("20240101T0-a-b-9", {}, "should have 9 rows, but has 4"),
        ("20240101T0-a-a-4", {}, "in a circle"),
    ],
)
def test_a_file_whose_rows_are_not_certain_is_refused(tmp_path, name, change, message):
    np.savez(tmp_path / f"{name}.npz", **recorded([(3, False)])[1] | change)
    with pytest.raises(ValueError, match=rf"{name}\.npz cannot be used: .*{message}"):
        read(tmp_path)


def numbers(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float64)


FRAME = spaces.Box(0, 255, (16, 16, 3), np.uint8)
BODY = spaces.Dict(
    {
        "height": numbers(),
        "touch": numbers(1),
        "arm/joints": numbers(1, 6),
        "reward": numbers(),
        "nothing": numbers(0),
        "pixels": FRAME,
    }
)


@pytest.mark.parametrize("writer", ["torch", "official 2023", "official 2024", "official 2025"])
def test_dm_control_is_read_under_each_writers_keys_and_shapes(tmp_path, writer):
    BODY.seed(0)
    steps = [BODY.sample() for _ in range(4)]
    seen = {key: np.stack([step[key] for step in steps]) for key in BODY if key != "nothing"}
    drawn, reward = np.float32([[0.5, 2, -3], [1, 0, 0], [0, 0.25, 0]]), np.float32([0, 1, 2, 3])
    names = {"pixels": "image", "reward": "obs_reward"}
    if writer in ("official 2024", "official 2025"):
        names["arm/joints"] = "arm_joints"
    rows = {names.get(key, key): x[:, None] if x.ndim == 1 and "2025" not in writer else x for key, x in seen.items()}
    rows |= {"reward": reward, "is_first": reward == 0, "is_terminal": np.zeros(4, bool)}
    if writer == "torch":
        name = f"20240101T120000-{'0' * 32}-4"
        rows |= {"action": np.pad(drawn, ((1, 0), (0, 0))), "logprob": np.zeros(4), "discount": np.ones(4)}
    else:
        name = f"20240101T120000F000000-a-{NO_ID}-4"
        rows |= {"action": np.pad(drawn, ((0, 1), (0, 0))), "is_last": reward == 3}
    np.savez(tmp_path / f"{name}.npz", **rows)
    np.testing.assert_equal(read(tmp_path, seen=BODY)[0][:4], (seen, drawn.clip(-1, 1), reward[1:], False))
    np.testing.assert_equal(read(tmp_path, seen=FRAME)[0][0], {"observation": seen["pixels"]})
    with pytest.raises(ValueError, match="It lacks 'speed'"):
        read(tmp_path, seen=spaces.Dict(height=numbers(), speed=numbers(2)))
