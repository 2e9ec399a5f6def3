import numpy as np
import pytest

from sb3_dreamer.algorithm.batches import draw_windows
from tests.support import Counter, tiny


def drawn(model, update):
    return draw_windows(model.replay_buffer, 3, None, model.settings.schedule_kwargs, update)


@pytest.mark.parametrize(("length", "long_shape"), [(6, (6, 2)), (4, (4, 3)), (2, (4, 3)), (12, (4, 3))])
def test_long_windows_take_their_turn_if_a_batch_holds_several(length, long_shape):
    schedule = {"long_every": 3, "long_length": length}
    model = tiny(Counter(100), learning_starts=1000, schedule_kwargs=schedule).learn(60)
    batches = [drawn(model, update) for update in range(6)]
    assert [tuple(batch.reward.shape) for batch in batches] == [(4, 3), (4, 3), long_shape] * 2
    assert (np.diff(batches[2].reward, axis=0) == 1).all()


def test_usual_windows_stand_in_until_long_ones_are_stored():
    model = tiny(learning_starts=1000, schedule_kwargs={"long_every": 1, "long_length": 6}).learn(4)
    assert drawn(model, 0).reward.shape == (4, 3)
