import numpy as np
import pytest

from sb3_dreamer.replay import SequenceReplayBuffer
from sb3_dreamer.training.trainer import draw_windows
from tests.support import Counter, tiny


def drawn(model, update):
    return draw_windows(model.replay_buffer, 3, None, model.settings.schedule_kwargs, update)


def test_long_windows_that_no_batch_has_room_for_are_refused():
    with pytest.raises(ValueError, match="at most half of a batch's 12 steps"):
        tiny(schedule_kwargs={"long_length": 7})


def test_a_buffer_that_gives_no_long_windows_is_asked_for_usual_ones():
    class Own(SequenceReplayBuffer):
        def sample_long(self, count, length):
            return None

    schedule = {"long_every": 1, "long_length": 6}
    model = tiny(learning_starts=1000, schedule_kwargs=schedule, replay_buffer_class=Own).learn(60)
    assert drawn(model, 0).reward.shape == (4, 3)


def test_long_windows_take_their_turn():
    schedule = {"long_every": 3, "long_length": 6}
    model = tiny(Counter(100), learning_starts=1000, schedule_kwargs=schedule).learn(60)
    batches = [drawn(model, update) for update in range(6)]
    assert [tuple(batch.reward.shape) for batch in batches] == [(4, 3), (4, 3), (6, 2)] * 2
    assert (np.diff(batches[2].reward, axis=0) == 1).all()


def test_usual_windows_stand_in_until_long_ones_are_stored():
    model = tiny(learning_starts=1000, schedule_kwargs={"long_every": 1, "long_length": 6}).learn(4)
    assert drawn(model, 0).reward.shape == (4, 3)
