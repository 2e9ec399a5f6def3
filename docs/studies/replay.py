"""What a million frames cost in memory and in speed, in each store. It needs Linux, and 14 GB on the disk."""

import argparse
import functools
import mmap
import os
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from docs.studies.records import record
from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks.clock import median_ms

TASK, STEPS = "dm_control/walker-walk-v0", 1_000_000
STORES = {"folder": (True, False), "compress": (False, True), "both": (True, True)}


def unreclaimable_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return sum(int(size) for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)) * 1024 / 1e6


def evict(model: Dreamer) -> None:
    """Drops the replay's files from the system's cache, as a machine with no memory to spare would."""
    for column in model.replay_buffer._store._columns.values():
        if hasattr(column, "scratch"):
            column.array.base.base.obj.madvise(mmap.MADV_DONTNEED)
    for number in map(int, os.listdir("/proc/self/fd")):
        if os.path.realpath(f"/proc/self/fd/{number}").startswith(str(model.replay_buffer.folder)):
            os.fsync(number)
            os.posix_fadvise(number, 0, 0, os.POSIX_FADV_DONTNEED)


def cold_ms(model: Dreamer) -> float:
    evict(model)
    start = time.perf_counter()
    model.train(1)
    return 1000 * (time.perf_counter() - start)


def main(store: str, folder: str) -> None:
    on_disk, compress = STORES[store]
    common = {"train_ratio": 0, "compile": False, "seed": 0}
    plain = Dreamer("CnnPolicy", TASK, exploration="greedy", **common).learn(2000)
    options = {"folder": folder if on_disk else None, "compress": compress}
    model = Dreamer("CnnPolicy", TASK, buffer_size=1.01 * STEPS, replay_buffer_kwargs=options, **common)
    episodes = list(plain.replay_buffer.episodes())
    while model.replay_buffer.size() < STEPS:
        for episode in episodes:
            model.replay_buffer.add_episode(episode)
    times = median_ms(20, plain=functools.partial(plain.train, 1), own=functools.partial(model.train, 1))
    figures = {
        "memory_mb": round(unreclaimable_mb()),
        "plain_ms": times["plain"],
        "ratio": times["own"] / times["plain"],
    }
    if on_disk:
        figures["cold_ratio"] = float(np.median([cold_ms(model) / cold_ms(plain) for _ in range(15)]))
    record("replay", store, {key: round(value, 3) for key, value in figures.items()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=STORES)
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(parser.parse_args().store, os.path.abspath(scratch))
