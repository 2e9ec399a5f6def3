"""Whether runs of `sb3-dreamer train` resume after a signal at a random moment. It needs Linux.

Each run is forked from this process, which has imported everything. Its moment is drawn from the processor time that an
undisturbed run takes, so start-up, steps, updates, evaluations and checkpoints are hit by their share of that time.
"""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from docs.studies.records import record
from sb3_dreamer import Dreamer, ResumeCallback, cli
from sb3_dreamer.experiments.folder import RunFolder, read_lines

STEPS, EVALUATE_EVERY, LOG_EVERY, PATIENCE = 60, 20, 2, 120
TINY = (
    "n_envs=2 batch_size=3 batch_length=4 horizon=3 learning_starts=8 train_ratio=2 precision=float32 compile=false "
    "policy_kwargs.units=8 model_kwargs.deter=16 model_kwargs.hidden=8 env_kwargs.time_limit=15"
)
# The signal, who gets it, whether the environments have processes of their own, and the number of runs.
CASES = [
    (signal.SIGINT, "command", False, 30),
    (signal.SIGTERM, "command", False, 30),
    (signal.SIGKILL, "command", False, 25),
    (signal.SIGINT, "group", True, 5),
    (signal.SIGTERM, "group", True, 5),
    (signal.SIGKILL, "worker", True, 5),
]


def arguments(folder: RunFolder, workers: bool) -> list[str]:
    flags = f"--steps={STEPS} --eval-every={EVALUATE_EVERY} --log-every={LOG_EVERY} --checkpoint-every=16"
    flags += f" --eval-episodes=2 --videos=none --device=cpu --quiet --set {TINY} env_kwargs.subprocess={workers}"
    return ["train", "--env=Pendulum-v1", f"--run-dir={folder.path}", *flags.split()]


def command(folder: RunFolder, workers: bool) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with folder.path.with_suffix(".errors").open("a") as errors:
        os.dup2(errors.fileno(), sys.stderr.fileno())
    cli.main(arguments(folder, workers))


def start(folder: RunFolder, workers: bool) -> multiprocessing.process.BaseProcess:
    process = multiprocessing.get_context("fork").Process(target=command, args=(folder, workers))
    process.start()
    os.setpgid(process.pid, process.pid)
    return process


def wait_for_processor_time(process: multiprocessing.process.BaseProcess, seconds: float) -> float:
    """Returns the time that it has taken by then, or by its end."""
    taken, counter = 0.0, Path(f"/proc/{process.pid}/schedstat")
    while taken < seconds and process.is_alive():
        taken = int(counter.read_text().split()[0]) / 1e9
        time.sleep(0.002)
    return taken


def alive_in_group(group: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            found += [process] * (os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE)
    return found


def send(process: multiprocessing.process.BaseProcess, number: int, target: str) -> bool:
    """Returns whether the target was there."""
    if not process.is_alive():
        return False
    if target != "worker":
        (os.killpg if target == "group" else os.kill)(process.pid, number)
        return True
    workers = [worker for server in psutil.Process(process.pid).children() for worker in server.children()]
    if workers:
        workers[-1].send_signal(number)
    return bool(workers)


def faults_of_stopping(process: multiprocessing.process.BaseProcess, folder: RunFolder, killed: bool) -> list[str]:
    deadline = time.monotonic() + PATIENCE
    while (left := alive_in_group(process.pid)) and time.monotonic() < deadline:
        time.sleep(0.1)
    for each in left:
        each.kill()
    logged = max((row["steps"] for row in read_lines(folder.metrics)), default=0)
    saved = Dreamer.load(folder.model).num_timesteps if folder.model.exists() else 0
    return ["a process is left"] * bool(left) + ["steps are lost"] * (saved < logged and not killed)


def faults_of_resuming(folder: RunFolder, workers: bool) -> list[str]:
    # Starting workers takes seconds, so a run goes on without them. One with no step left takes no such change.
    finished = folder.model.exists() and Dreamer.load(folder.model).num_timesteps == STEPS
    (process := start(folder, workers and finished)).join()
    if process.exitcode:
        return [f"resuming exits with {process.exitcode}: {folder.path.with_suffix('.errors').read_text()[-500:]}"]
    model = ResumeCallback(folder.checkpoints).load()
    logs = {folder.evaluations: EVALUATE_EVERY, folder.metrics: LOG_EVERY}
    holds = {
        f"{path.name} has each step once": [row["steps"] for row in read_lines(path)] == [*range(n, STEPS + 1, n)]
        for path, n in logs.items()
    }
    holds["the replay has every step"] = model.num_timesteps == model.replay_buffer.size() == STEPS
    holds["model.zip is the last"] = Dreamer.load(folder.model).num_timesteps == STEPS
    holds["no temporary file is left"] = not any(folder.path.rglob("*.tmp"))
    return [f"not so: {claim}" for claim, true in holds.items() if not true]


def main(scratch: Path) -> None:
    torch.set_num_threads(1)
    multiprocessing.set_forkserver_preload(["sb3_dreamer.cli"])
    cli.main(arguments(RunFolder(scratch / "imports"), False))
    whole = {w: wait_for_processor_time(start(RunFolder(scratch / f"whole-{w}"), w), PATIENCE) for w in (False, True)}
    chance, faults, seconds, codes, resumed = random.Random(0), [], [], Counter(), 0
    for number, target, workers, runs in CASES:
        while runs:
            folder = RunFolder(Path(tempfile.mkdtemp(dir=scratch), "run"))
            wait_for_processor_time(process := start(folder, workers), chance.uniform(0, whole[workers]))
            hit, sent = send(process, number, target), time.monotonic()
            process.join(PATIENCE)
            if not hit or process.exitcode == 0:  # The signal came too late, or before there was a worker.
                continue
            seconds.append(round(time.monotonic() - sent, 2))
            found = faults_of_stopping(process, folder, killed=(number, target) == (signal.SIGKILL, "command"))
            found += faults_of_resuming(folder, workers)
            faults += [f"{number.name} to the {target}: {fault}" for fault in found]
            codes[f"{number.name} to the {target}, exit code {process.exitcode}"] += 1
            runs, resumed = runs - 1, resumed + (not found)
    figures = {"runs": len(seconds), "resumed": resumed, "most_seconds_to_stop": max(seconds), "exits": dict(codes)}
    record("signals", "Pendulum-v1", figures | {"faults": faults, "seconds_to_stop": seconds})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
