import numpy as np
import pytest
from PIL import Image

from sb3_dreamer import make_env

TASK = "dm_control/walker-walk-v0"


def episode(seed=0, **options):
    env = make_env(TASK, pixels=True, **options)
    steps = [env.reset(seed=seed), *(env.step(np.ones(6)) for _ in range(3))]
    return np.stack([step[0] for step in steps]), [step[1] for step in steps[1:]]


@pytest.mark.render
def test_a_folder_plays_in_order_behind_the_agent_and_changes_nothing_else(tmp_path):
    for i in range(5):
        Image.new("RGB", (30, 20), (i, 255, 0)).save(tmp_path / f"{i}.png")
    (plain, rewards), (frames, same_rewards) = episode(), episode(distractors=tmp_path)
    behind = (frames[..., 1:] == (255, 0)).all(-1)
    assert 0.85 < behind.mean() < 0.99
    assert behind[:, [0, -1], 0].all()  # The sky and the floor.
    assert (frames[~behind] == plain[~behind]).all()
    assert (np.diff(frames[:, 0, 0, 0].astype(int)) % 5 == 1).all()
    assert rewards == same_rewards


@pytest.mark.render
def test_generated_backgrounds_move_and_follow_the_seed():
    first, again, other = (episode(seed, distractors="generated")[0][:, :, :12] for seed in (0, 0, 1))
    assert (first == again).all()
    assert 0 < (first[0] != first[3]).mean() < (first[0] != other[0]).mean()


@pytest.mark.parametrize(
    ("task", "pixels", "folder", "message"),
    [
        (TASK, False, ".", "pixels is False"),
        ("CartPole-v1", True, ".", "not from dm-control"),
        (TASK, True, "missing", "is neither"),
        (TASK, True, "empty", "holds no image"),
        (TASK, True, ".", r"cut\.png' cannot be read"),
    ],
)
def test_bad_distractors_are_named(tmp_path, task, pixels, folder, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(ValueError, match=message):
        make_env(task, pixels, distractors=tmp_path / folder)
