"""`schedule_kwargs`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sb3_dreamer.config.validation import (
    NUMBER,
    Group,
    IntAboveOne,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)


@dataclass(frozen=True)
class ScheduleSettings(Group):
    """When updates are made, and on which windows."""

    random_start: bool = False
    """Whether uniform random actions collect until `learning_starts`, in place of the untrained actor."""
    search_after: NonNegativeInt = 0
    """εz-greedy: if an actor's turn of at least this many steps finds no reward, held random actions have the next one.
    0 means never, and also turns off count-based exploration and the lookahead of `disag`."""
    pink_noise: bool = False
    """Whether the noise in sampled continuous actions is correlated in time while collecting, unless there is a
    `cost_limit`. A system with inertia averages white noise out, so that explores little."""
    initial_updates: NonNegativeInt = 0
    """Updates made at once when learning starts."""
    ratio_falls_after: NonNegativeInt = 0
    """From this step on, `train_ratio` halves whenever the steps double, down to a sixteenth. 0 means never."""
    burst: PositiveInt = 1
    """Updates that are due are made in groups of this many."""
    newest_first: bool = True
    """Whether every new window is trained on once, ahead of uniform samples (V3's online queue)."""
    align_ends: Literal["terminal", "all"] | None = None
    """A window that holds a terminal step, or any episode's end, is shifted to end there. This oversamples ends."""
    stored_states: bool = True
    """Whether a window starts from the state stored with the step before it, or from zero."""
    long_every: NonNegativeInt = 0
    """One update in this many trains on fewer and longer windows, to learn memory. 0 means none."""
    long_length: IntAboveOne = 64
    """Steps in a long window. It must exceed `batch_length`, and a batch's steps must fill two such windows."""
    task_every: PositiveInt = 1
    """While an explorer's own actor collects, the task's actor trains once in this many updates. With an explorer,
    `fast` has 3."""
    pipelined: bool = False
    """Whether actors and critics learn from the previous batch's states, so that a second core can train them."""
    held_out: Annotated[float, Field(ge=0, le=0.5), NUMBER] = 0.0
    """The share of the episodes that `learn_offline` keeps for validation."""
    real_time_hz: PositiveFloat | None = None
    """Actions per second, sent by a thread while updates run beside it. With None, acting waits for updates."""

    def long_windows(self, batch_size: int, batch_length: int) -> int:
        """How many long windows have the steps of a batch. 0 unless that is several, and fewer than `batch_size`."""
        count = batch_size * batch_length // self.long_length
        return count if 1 < count < batch_size else 0
