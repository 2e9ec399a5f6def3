import io

import gymnasium as gym
import numpy as np
import pytest

from sb3_dreamer.replay import Windows
from sb3_dreamer.replay.outliers import RewardRange
from tests.support import Target, tiny


def clipped(seen, rewards, rows, terminal=None):
    """The last of the rewards, after a window that also has a first row."""
    rows, rewards = np.array([-1, *rows]), np.float32([0, *rewards])
    windows = Windows({}, None, rewards, rows == -1, None, rows == terminal, {}, rows, None, None)
    return seen.clipped(windows, 10).reward[-1]


@pytest.mark.parametrize(("outlier", "limit"), [(-1e6, 90), (1e6, 111)])
def test_one_outlier_is_clipped_however_often_it_is_replayed_until_another_step_confirms_it(outlier, limit):
    seen = RewardRange()
    assert clipped(seen, [100, 100, 101, 101, outlier], [0, 1, 2, 3, 4]) == limit
    assert clipped(seen, [outlier, outlier], [4, 4]) == limit
    assert clipped(seen, [outlier], [5]) == outlier
    assert clipped(seen, [outlier], [4]) == outlier


def test_a_terminal_reward_counts_in_full_until_there_are_others_to_compare_it_with():
    seen = RewardRange()
    assert clipped(seen, [0, 0, -1, -1, 100], [0, 1, 2, 3, 4], terminal=4) == 100
    for row in (5, 6):
        clipped(seen, [0], [row], terminal=row)
    assert clipped(seen, [-1e6], [7], terminal=7) == -11


def test_an_outlier_does_not_confirm_itself_when_a_loaded_replay_numbers_its_rows_anew():
    rewards = iter([*[0.0, 1.0] * 15, -1e6, *[0.0, 1.0] * 5])
    model = tiny(gym.wrappers.TransformReward(Target(), lambda _: next(rewards)), buffer_size=20, train_ratio=24)
    model.learn(38).save_replay_buffer(file := io.BytesIO())
    model.load_replay_buffer(file)
    windows = model.replay_buffer.sample(200)
    assert (windows.reward.min(), model.replay_buffer.reward_range.clipped(windows, 10).reward.min()) == (-1e6, -10)


def test_the_first_reward_of_a_sparse_task_counts_in_full():
    assert clipped(RewardRange(), [0, 0, 0, 0, 1e4], [0, 1, 2, 3, 4]) == 1e4
