"""An environment that stops its own run."""

import os
import signal
import time

import gymnasium as gym

from tests.support import Counter


class Stopping(Counter):
    """In its step number `at` it sends a signal to its process, or to its process group, and may then hang."""

    def __init__(self, render_mode=None, at=None, name="SIGTERM", group=False, hang=False):
        super().__init__(length=5)
        self.at, self.signal, self.group, self.hang = at, signal.Signals[name], group, hang

    def step(self, action):
        if len(self.actions) + 1 == self.at:
            os.kill(0 if self.group else os.getpid(), self.signal)
            time.sleep(600 * self.hang)
        return super().step(action)


gym.register("Stopping-v0", Stopping)
