"""`save_episodes` loses nothing, and writes all of a replay or none."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer.experiments.playing import play
from sb3_dreamer.io.episodes import write_episode
from sb3_dreamer.replay.buffer import MASKS_COLUMN
from sb3_dreamer.training import replay_setup
from tests.support import Samples, stored, tiny


def masks_at(step):
    return np.concatenate([np.arange(n) != step % n for n in (3, 2, 3)])


class Masked(Samples):
    """Its elements have different numbers of choices, so the replay orders the masks in another way."""

    def __init__(self):
        super().__init__(action_space=spaces.MultiDiscrete([3, 2, 3]))

    def action_masks(self):
        return masks_at(self.t)


def test_action_masks_go_to_files_and_back(tmp_path):
    model, other = tiny(Masked(), train_ratio=0).learn(10), tiny(Masked())
    model.save_episodes(tmp_path / "replay")
    other.load_episodes(tmp_path / "replay")
    np.testing.assert_array_equal(stored(other, MASKS_COLUMN), stored(model, MASKS_COLUMN))
    write_episode(tmp_path / "played.npz", play(model, Masked(), 0), model.policy)
    for path in (tmp_path / "replay" / "0000001.npz", tmp_path / "played.npz"):
        np.testing.assert_array_equal(np.load(path)["action_masks"], [masks_at(step) for step in range(5)])


def test_masks_that_do_not_fit_are_refused_and_a_model_without_masks_takes_the_rest(tmp_path):
    tiny(Masked(), train_ratio=0).learn(5).save_episodes(tmp_path)
    model = tiny(Masked(), policy_kwargs={"action_masks": False})
    model.load_episodes(tmp_path)
    assert model.replay_buffer.size() == 5
    arrays = dict(np.load(tmp_path / "0000000.npz"))
    np.savez(tmp_path / "0000000.npz", **arrays | {"action_masks": arrays["action_masks"][1:]})
    with pytest.raises(ValueError, match=r"'action_masks' needs .* \(5, 8\), but has \(4, 8\)"):
        tiny(Masked()).load_episodes(tmp_path)


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_no_episode_and_can_be_repeated(tmp_path, monkeypatch, error):
    def fail_at_the_second(path, *rest):
        if any(tmp_path.iterdir()):
            assert not any(tmp_path.glob("*.npz"))  # So a kill leaves none either.
            raise error
        write_episode(path, *rest)

    model = tiny(Samples(), train_ratio=0).learn(15)
    with monkeypatch.context() as patch:
        patch.setattr(replay_setup, "write_episode", fail_at_the_second)
        with pytest.raises(type(error)):
            model.save_episodes(tmp_path)
    assert not any(tmp_path.iterdir())
    model.save_episodes(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"000000{n}.npz" for n in range(3)]
