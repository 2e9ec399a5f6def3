import os
import platform
import subprocess
import sys

import pytest

from sb3_dreamer.utils import allocator

# The module is run by its path, since importing the package takes seconds.
KEPT = f"""
import runpy, psutil
keeping_freed_memory = runpy.run_path({allocator.__file__!r})["keeping_freed_memory"]

def kept(size):
    before = psutil.Process().memory_info().rss
    len(b"x" * size)
    return round((psutil.Process().memory_info().rss - before) / size)

with keeping_freed_memory():
    with keeping_freed_memory():
        pass
    within = kept(50_000_000)
print(within, kept(200_000_000))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told to keep freed memory.")
@pytest.mark.parametrize(("variables", "expected"), [({}, ["1", "0"]), ({"MALLOC_ARENA_MAX": "2"}, ["0", "0"])])
def test_freed_memory_is_kept_only_within_the_block_and_if_the_user_has_not_chosen(variables, expected):
    untuned = {key: x for key, x in os.environ.items() if not key.startswith(("MALLOC_", "GLIBC_"))}
    assert subprocess.check_output([sys.executable, "-c", KEPT], env=untuned | variables, text=True).split() == expected


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_no_library_is_loaded_on_other_systems(system, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.delattr("ctypes.CDLL")
    assert allocator._glibc.__wrapped__() is None
