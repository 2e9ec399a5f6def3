"""Which of the CPU's threads a model computes on.

torch's threads wait for each other at the end of every operation. A small model's operations are short, so when another
program takes a core, that waiting makes it several times slower than it is on one thread. So each of its operations
runs on one thread, and a worker process takes half of each update instead.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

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


def leaves_a_core_free(work: float) -> bool:
    """Whether `thread_count` is less than torch would take."""
    return thread_count(work) < torch.get_num_threads()
