"""Which windows the replay gives."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sb3_dreamer.replay.buffer import SequenceReplayBuffer

# As a share of the stored rows. The newest row is drawn 13 times as often as uniformly, and the oldest a quarter.
_AGE_OFFSET = 0.02


class Sampler:
    """Chooses the rows at which windows end. Subclass it for another rule.

    This one is uniform, unless `buffer.favors_recent`. Then a row's chance falls as one over its age, because the few
    steps at an explorer's frontier are always recent. Age says nothing of a step's outcome, so it biases no prediction.

    Pass the subclass as `replay_buffer_kwargs={"sampler_class": ..., "sampler_kwargs": {...}}`. It is built anew
    whenever the replay is emptied or loaded, since the rows then get other numbers.
    """

    def draw(self, buffer: "SequenceReplayBuffer", count: int) -> np.ndarray:
        """Up to `count` numbers from `buffer.rows`, in random order, drawn with `buffer.generator`.

        The buffer drops those with too few rows before them, takes the first that it needs, and may ask again.
        """
        rows = buffer.rows
        if not buffer.favors_recent:
            return buffer.generator.integers(rows.start, rows.stop, count)
        ages = len(rows) * _AGE_OFFSET * ((1 + 1 / _AGE_OFFSET) ** buffer.generator.random(count) - 1)
        return rows.stop - 1 - ages.astype(np.int64)
