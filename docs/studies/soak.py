"""Whether a long run of `sb3-dreamer train` leaks memory, files or processes. It needs Linux."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from docs.studies.records import record
from sb3_dreamer.experiments.folder import RunFolder, read_lines

STEPS, EVERY = 200_000, 10_000
# The replay is full after a tenth of the run, so that whatever grows after that is a leak.
SETTINGS = "n_envs=4", "env_kwargs.subprocess=true", f"buffer_size={STEPS // 10}", "train_ratio=4", "compile=false"
SETTINGS += ("schedule_kwargs.ratio_falls_after=0",)


def sample(process: psutil.Process, folder: RunFolder) -> dict[str, int]:
    family = [process, *process.children(recursive=True)]
    files = [path for path in folder.path.rglob("*") if path.is_file()]
    return {
        "memory_mb": round(sum(each.memory_info().rss for each in family) / 1e6),
        "open_files": sum(each.num_fds() for each in family),
        "threads": sum(each.num_threads() for each in family),
        "processes": len(family),
        "folder_mb": round(sum(path.stat().st_size for path in files) / 1e6),
    }


def main(scratch: Path) -> None:
    folder, temporary = RunFolder(scratch / "run"), scratch / "temporary"
    temporary.mkdir()
    command = [sys.executable, "-m", "sb3_dreamer", "train", "--env", "Pendulum-v1", "--steps", str(STEPS), "--quiet"]
    command += ["--run-dir", str(folder.path), "--set", *SETTINGS]
    process, samples, family = psutil.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}), {}, set()
    while process.poll() is None:
        time.sleep(0.5)
        rows = read_lines(folder.metrics)
        # Halfway between two checkpoints, when no evaluation is under way.
        if rows and EVERY // 2 <= rows[-1]["steps"] % EVERY < 0.8 * EVERY:
            samples[rows[-1]["steps"] // EVERY] = sample(process, folder)
            family |= set(process.children(recursive=True))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    figures = {key: [each[key] for each in samples.values()] for key in samples[0]}
    left = {"processes_left": len(psutil.wait_procs(family, 5)[1]), "files_left": sorted(os.listdir(temporary))}
    record("soak", "Pendulum-v1", figures | left)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
