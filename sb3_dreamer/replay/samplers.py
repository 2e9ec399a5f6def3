"""Which windows the replay gives."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sb3_dreamer.replay.buffer import SequenceReplayBuffer


class Sampler:
    """Chooses the rows at which windows end. This one is uniform: subclass it for another rule.

    Pass the subclass as `replay_buffer_kwargs={"sampler_class": ..., "sampler_kwargs": {...}}`. It is built anew
    whenever the replay is emptied or loaded, since the rows then get other numbers.
    """

    def draw(self, buffer: "SequenceReplayBuffer", count: int) -> np.ndarray:
        """Up to `count` numbers from `buffer.rows`, in random order, drawn with `buffer.generator`.

        The buffer drops those with too few rows before them, takes the first that it needs, and may ask again.
        """
        return buffer.generator.integers(buffer.rows.start, buffer.rows.stop, count)
