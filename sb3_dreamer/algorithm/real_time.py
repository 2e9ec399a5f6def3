"""Acting at a fixed rate, for an environment that does not wait."""

import copy
import queue
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.algorithm.collector import Acting, Collected, Collector
from sb3_dreamer.nn.runtime import default_modes


class Metronome:
    """Keeps actions one period apart. One that is over half a period late has missed its beat, which is not made up."""

    def __init__(self, hz: float) -> None:
        self.period, self.missed = 1 / hz, 0
        self._due: float | None = None

    def wait(self) -> None:
        now = time.monotonic()
        due = now if self._due is None else self._due
        if now < due:
            time.sleep(due - now)
        self.missed += time.monotonic() - due > self.period / 2
        self._due = max(due, now) + self.period

    def pause(self) -> None:
        """The next action is on time whenever it comes, since a reset may take any time."""
        self._due = None


class RealTimeCollector:
    """Stands in for a `Collector`, which it runs ahead in a thread of its own until `num_timesteps` would be `until`.

    The thread touches the environment and reads the weights. The replay, the callbacks and the updates stay with the
    caller, who gets the steps in order. An action that is chosen during an update may mix its old and new weights.
    """

    def __init__(self, collector: Collector, hz: float, until: int, logger: Logger) -> None:
        self.collector, self.metronome, self.until, self.logger = collector, Metronome(hz), until, logger
        self._steps: queue.SimpleQueue[Collected | BaseException] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._stopping, self._warned = threading.Event(), False

    @contextmanager
    def running(self) -> Iterator["RealTimeCollector"]:
        """Acting has ended when the block has. Steps that were not fetched by then are dropped."""
        # The default dtype is shared by both threads, so neither may switch it while the other computes.
        with default_modes():
            try:
                yield self
            finally:
                self._stopping.set()
                if self._thread is not None:
                    self._thread.join()

    def has_steps_waiting(self) -> bool:
        return self._thread is None or not self._steps.empty()

    def step(
        self,
        env: VecEnv,
        normalizer: VecNormalize | None,
        observation: Any,
        starts: np.ndarray | None,
        acting: Acting,
        timestep: int,
    ) -> Collected:
        """The oldest step that has not been fetched. `acting` holds from the next action that is chosen."""
        self._acting = acting
        if self._thread is None:
            self._env, arguments = env, (env, normalizer, observation, starts, timestep)
            self._thread = threading.Thread(target=self._act, args=arguments, name="Dreamer acting", daemon=True)
            self._thread.start()
        if env is not self._env:
            raise ValueError(
                "With real_time_hz, set_env cannot be called from a callback. Call it between two learn()."
            )
        if isinstance(collected := self._steps.get(), BaseException):
            raise collected
        self._report(timestep)
        return collected

    def _act(
        self, env: VecEnv, normalizer: VecNormalize | None, observation: Any, starts: np.ndarray | None, first: int
    ) -> None:
        """The queue's last item is always an error, so that the caller cannot wait for ever."""
        try:
            for timestep in range(first, self.until, env.num_envs):
                if self._stopping.is_set():
                    return
                step = self.collector.step(
                    env, normalizer, observation, starts, self._acting, timestep, self.metronome.wait
                )
                observation, starts = step.new_obs, step.starts
                if starts.any():
                    self.metronome.pause()
                # The environment may fill the same objects again before a callback has seen these.
                self._steps.put(copy.deepcopy(step))
            raise RuntimeError("With real_time_hz, a callback cannot put num_timesteps back.")
        except BaseException as error:
            self._steps.put(error)

    def _report(self, timestep: int) -> None:
        self.logger.record("time/missed_beats", self.metronome.missed)
        if self.metronome.missed and not self._warned:
            self._warned = True
            warnings.warn(
                f"Near timestep {timestep}, an action missed its beat of {1 / self.metronome.period:g} Hz. "
                "time/missed_beats counts these. If there are many, free a core, or lower real_time_hz or size.",
                stacklevel=7,
            )
