"""Acting at a fixed rate, for an environment that does not wait."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.nn.runtime import default_modes
from sb3_dreamer.training.collector import Acting, Collected, Collector
from sb3_dreamer.utils.user_warnings import warn


class Metronome:
    """Keeps actions one period apart. One that is over half a period late has missed its beat, which is not made up."""

    def __init__(self, hz: float) -> None:
        self.period, self.missed = 1 / hz, 0
        self._due: float | None = None

    def wait(self) -> None:
        now = time.perf_counter()  # On Windows, `monotonic` may tick only 64 times a second.
        due = now if self._due is None else self._due
        if now < due:
            time.sleep(due - now)
        self.missed += time.perf_counter() - due > self.period / 2
        self._due = max(due, now) + self.period

    def pause(self) -> None:
        """The next action is on time whenever it comes, since a reset may take any time."""
        self._due = None


class _Stopped(Exception):
    """Ends the acting thread before it sends an action."""


class RealTimeCollector:
    """Stands in for a `Collector`, which it runs ahead in a thread of its own until `num_timesteps` would be `until`.

    The thread touches the environment and reads the weights. The replay, the callbacks and the updates stay with the
    caller, who gets the steps in order. An action that is chosen during an update may mix its old and new weights.
    """

    def __init__(self, collector: Collector, hz: float, until: int, logger: Logger) -> None:
        self.collector, self.metronome, self.until, self.logger = collector, Metronome(hz), until, logger
        self._steps: deque[Collected] = deque()
        self._error: BaseException | None = None
        self._step_ready = threading.Condition()
        self._thread: threading.Thread | None = None
        self._stopping, self._warned = threading.Event(), False

    @contextmanager
    def running(self, store: Callable[["RealTimeCollector", Collected], None]) -> Iterator["RealTimeCollector"]:
        """Acting has ended when the block has, and `store` has been given each step that was still waiting."""
        # The default dtype is shared by both threads, so neither may switch it while the other computes.
        with default_modes():
            try:
                yield self
            finally:
                self.stop()
                for collected in list(self._steps):
                    store(self, collected)

    def stop(self) -> None:
        """Sends no further action, and waits for a step that is under way."""
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()

    def has_steps_waiting(self) -> bool:
        return bool(self._steps) or (self._thread is None and not self._stopping.is_set())

    def mark_stored(self) -> None:
        """Lets go of the oldest step. Until then it is kept, so that Ctrl-C cannot lose it."""
        self._steps.popleft()

    def step(
        self,
        env: VecEnv,
        normalizer: VecNormalize | None,
        observation: Any,
        starts: np.ndarray | None,
        acting: Acting,
        timestep: int,
    ) -> Collected:
        """The oldest step that has not been stored. `acting` holds from the next action that is chosen."""
        self._acting = acting
        if self._thread is None:
            self._env, arguments = env, (env, normalizer, observation, starts, timestep)
            self._thread = threading.Thread(target=self._act, args=arguments, name="Dreamer acting", daemon=True)
            self._thread.start()
        if env is not self._env:
            raise ValueError(
                "With real_time_hz, set_env cannot be called from a callback. Call it between two learn()."
            )
        with self._step_ready:
            self._step_ready.wait_for(lambda: self._steps or self._error)
        if not self._steps and self._error is not None:
            raise self._error
        self._report(timestep)
        return self._steps[0]

    def _act(
        self, env: VecEnv, normalizer: VecNormalize | None, observation: Any, starts: np.ndarray | None, first: int
    ) -> None:
        """It always ends with an error, so that the caller cannot wait for ever."""
        try:
            for timestep in range(first, self.until, env.num_envs):
                step = self.collector.step(env, normalizer, observation, starts, self._acting, timestep, self._wait)
                observation, starts = step.new_obs, step.starts
                if starts.any():
                    self.metronome.pause()
                # The environment may fill the same objects again before a callback has seen these.
                self._steps.append(copy.deepcopy(step))
                self._notify()
            raise RuntimeError("With real_time_hz, a callback cannot put num_timesteps back.")
        except BaseException as error:
            self._error = error
            self._notify()

    def _wait(self) -> None:
        if not self._stopping.is_set():
            self.metronome.wait()
        if self._stopping.is_set():
            raise _Stopped

    def _notify(self) -> None:
        with self._step_ready:
            self._step_ready.notify()

    def _report(self, timestep: int) -> None:
        self.logger.record("time/missed_beats", self.metronome.missed)
        if self.metronome.missed and not self._warned:
            self._warned = True
            warn(
                f"Near timestep {timestep}, an action missed its beat of {1 / self.metronome.period:g} Hz. "
                "time/missed_beats counts these. If there are many, free a core, or lower real_time_hz or size."
            )
