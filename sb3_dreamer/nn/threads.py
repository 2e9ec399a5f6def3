"""Which of the CPU's threads a model computes on.

torch's threads wait for each other at the end of every operation. A small model's operations are short, so when another
program takes a core, that waiting makes it several times slower than it is on one thread. So each of its operations
runs on one thread, and a worker process takes half of each update instead.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# In rows times parameters. An update of `fast` has 1e8 to 6e8, and the smallest of `v3` has 6e8. A pipelined update can
# use a second core without threads, so it counts as small for longer.
_MOST_WORK, _MOST_PIPELINED_WORK = 3e8, 1e9
# torch does not tell whether a number was chosen, so the one that it has now counts as its own.
_TORCHS_DEFAULT = torch.get_num_threads()


def is_small(work: float, pipelined: bool = False) -> bool:
    """Whether an update of so many rows times parameters is made of short operations."""
    return work < (_MOST_PIPELINED_WORK if pipelined else _MOST_WORK)


def thread_count(small: bool) -> int:
    """One for a small model, unless the user has chosen a number. Else torch's number."""
    current = torch.get_num_threads()
    chosen = current != _TORCHS_DEFAULT or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    return current if chosen or not small else 1


@contextmanager
def threads_for(small: bool) -> Iterator[None]:
    """Computes on `thread_count(small)` threads, and then puts torch's number back."""
    before, count = torch.get_num_threads(), thread_count(small)
    try:
        if count != before:
            torch.set_num_threads(count)
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


def leaves_a_core_free(small: bool) -> bool:
    """Whether `thread_count` is less than torch would take."""
    return thread_count(small) < torch.get_num_threads()
