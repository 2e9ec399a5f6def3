"""How long a run will take, from the pace of its first steps and updates."""

import statistics
import time
from collections.abc import Callable
from datetime import timedelta

from sb3_dreamer.training.trainer import Trainer

_TIMED_UPDATES = 10


class Forecast:
    """Stands in for `train` in a run of `steps` steps, and prints the forecast once updates have their usual pace."""

    def __init__(self, train: Callable[[int], None], trainer: Trainer, steps: int) -> None:
        self.train, self.trainer = train, trainer
        self.first_step, self.last_step = trainer.lifetime_steps, trainer.lifetime_steps + steps
        self.start, self.durations = time.perf_counter(), list[float]()

    def __call__(self, updates: int) -> None:
        before = time.perf_counter()
        self.train(updates)
        wanted = self.trainer.learner.warm_up_updates + _TIMED_UPDATES
        if len(self.durations) < wanted and self.trainer.lifetime_steps > self.first_step:
            self.durations.append(time.perf_counter() - before)
            if len(self.durations) == wanted:
                print(self._sentence())
        elif not self.durations:
            self.start = time.perf_counter()  # No step has been taken yet.

    def _sentence(self) -> str:
        now = self.trainer.lifetime_steps
        per_step = (time.perf_counter() - self.start - sum(self.durations)) / (now - self.first_step)
        # The median leaves out an update that waited for the compiler.
        per_update, steps = statistics.median(self.durations[-_TIMED_UPDATES:]), max(0, self.last_step - now)
        updates = self.trainer.updates_for(steps)
        left = timedelta(seconds=round(steps * per_step + updates * per_update))
        return (
            f"This run will take about {left} more: "
            f"{steps:,} steps of {1000 * per_step:.3g} ms, and {updates:,.0f} updates of {1000 * per_update:.3g} ms."
        )
