"""Which of the CPU's threads a model computes on.

torch's threads wait for each other at the end of every operation. A small model's operations are short, so when another
program takes a core, that waiting makes it several times slower than it is on one thread. So each of its operations
runs on one thread, and a helper takes whole pieces of an update instead.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Result = TypeVar("Result")
Job = Callable[[], Result]

# In rows times parameters. An update of the `fast` preset has 1e8 to 2e8, and the smallest of `v3` has 6e8.
LEAST_SHARED_WORK = 3e8
# torch does not tell whether a number was chosen, so the one that it has now counts as its own.
_TORCHS_DEFAULT = torch.get_num_threads()


def thread_count(work: float) -> int:
    """One for a model whose update is this little `work`, unless the user has chosen a number. Else torch's number."""
    current = torch.get_num_threads()
    chosen = current != _TORCHS_DEFAULT or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    return current if chosen or work >= LEAST_SHARED_WORK else 1


@contextmanager
def threads_for(work: float) -> Iterator[None]:
    """Computes on `thread_count(work)` threads, and then puts torch's number back."""
    before, count = torch.get_num_threads(), thread_count(work)
    try:
        if count != before:
            torch.set_num_threads(count)
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


class Helper:
    """Hands jobs to a second thread, or without one runs them at once. A job must not depend on a thread's modes."""

    def __init__(self, thread: Executor | None = None) -> None:
        self._thread = thread

    def start(self, job: Job[Result]) -> Job[Result]:
        """Returns what is to be called, once, for the result. If the job has not begun by then, the caller runs it."""
        if self._thread is None:
            result = job()
            return lambda: result
        future = self._thread.submit(job)
        return lambda: job() if future.cancel() else future.result()

    def share(self, jobs: Iterable[Job[object]]) -> None:
        """Runs independent jobs: the helper from the first on, and the caller from the last."""
        for result in reversed([self.start(job) for job in jobs]):
            result()


ALONE = Helper()


def has_helper(work: float, device: torch.device) -> bool:
    """Whether `thread_count` leaves a core free."""
    return device.type == "cpu" and thread_count(work) < torch.get_num_threads()


@contextmanager
def helped(work: float, device: torch.device) -> Iterator[Helper]:
    """As `threads_for`, with a helper whose thread, if it has one, ends with the block."""
    wanted = has_helper(work, device)
    with threads_for(work), ThreadPoolExecutor(1, "Dreamer helper", torch.set_num_threads, (1,)) as thread:
        yield Helper(thread) if wanted else ALONE
