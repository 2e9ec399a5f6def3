"""What a million frames cost in memory and in speed, in each store. It needs Linux, and 14 GB on the disk."""

import argparse
import mmap
import os
import re
import tempfile
from pathlib import Path

import numpy as np

from docs.studies.records import record
from sb3_dreamer import Dreamer, SequenceReplayBuffer
from sb3_dreamer.benchmarks.clock import now

TASK, STEPS, PAIRS = "dm_control/walker-walk-v0", 1_000_000, 40


def unreclaimable_mb() -> int:
    status = Path("/proc/self/status").read_text()
    return round(sum(int(size) for size in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)) * 1024 / 1e6)


def evict(buffer: SequenceReplayBuffer) -> None:
    """Drops all frames and states from the system's cache, as a machine with no memory to spare would."""
    for column in (x for name, x in buffer._store._columns.items() if name.startswith(("observation/", "state/"))):
        column.mapping.madvise(mmap.MADV_DONTNEED)
        os.fsync(column.scratch.file.fileno())
        os.posix_fadvise(column.scratch.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def ratio(model: Dreamer, large: SequenceReplayBuffer, small: SequenceReplayBuffer, cold: bool = False) -> float:
    """The time of an update from the large replay over that from the small one. One model takes them in turns."""
    times = []
    for model.replay_buffer in [large, small] * PAIRS:
        if cold:
            evict(large)
        start = now()
        model.train(1)
        times.append(now() - start)
    return round(float(np.median(np.divide(times[::2], times[1::2]))), 3)


def main(store: str, folder: str) -> None:
    model = Dreamer("CnnPolicy", TASK, train_ratio=0, compile=False, seed=0).learn(1000)
    options = {"folder": folder} if store == "folder" else {"compress": True}
    large = Dreamer("CnnPolicy", TASK, buffer_size=1.01 * STEPS, replay_buffer_kwargs=options).replay_buffer
    small = model.replay_buffer
    episodes = list(small.episodes())
    while large.size() < STEPS:
        for episode in episodes:
            large.add_episode(episode)
    os.sync()  # A real run fills the replay so slowly that the disk keeps up.
    figures = {"ratio": ratio(model, large, small), "memory_mb": unreclaimable_mb()}
    record("replay", store, figures | ({"cold_ratio": ratio(model, large, small, True)} if large.folder else {}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=("folder", "compress"))
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(parser.parse_args().store, scratch)
