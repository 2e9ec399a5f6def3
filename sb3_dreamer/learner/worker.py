"""A second process, which runs one pass ahead of time while the first collects and trains the world model.

It gets a tape and copies of the tensors that the tape reads. So it needs none of the model's code, works under any
main script, and changes nothing until its results are committed. It ends when its pipe closes, however this one ends.
"""

import mmap
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import accumulate
from os import environ, fsencode, pathsep
from typing import Any, Generic, Self

import torch

from sb3_dreamer.learner import program
from sb3_dreamer.learner.graphs import Capture, leaves_of, signature
from sb3_dreamer.learner.tape import Tape, aligned
from sb3_dreamer.nn.runtime import Result
from sb3_dreamer.utils.user_warnings import warn

# A pass that comes only once or twice is not worth recording.
_CALLS_BEFORE_TAPING = 2


class Job(Generic[Result]):
    """A tape, and a file that both processes map, with a place for each block that outlives a replay."""

    def __init__(self, worker: "Worker", tape: Tape[Result]) -> None:
        self.worker, self.tape, self.seed = worker, tape, 0
        numbers = sorted(tape.reads | tape.results)
        starts = list(accumulate((aligned(len(tape.given[n])) for n in numbers), initial=program.ALIGNMENT))
        places = {n: (start, start + len(tape.given[n])) for n, start in zip(numbers, starts, strict=False)}
        self.file = tempfile.NamedTemporaryFile(prefix="sb3-dreamer-")  # noqa: SIM115
        self.file.write(starts[-1].to_bytes(8, "little").ljust(starts[-1], b"\0"))
        pickle.dump((tape.program, places), self.file)
        self.file.flush()
        self._mapped = torch.frombuffer(mmap.mmap(self.file.fileno(), 0), dtype=torch.uint8)
        self._copies = {n: self._mapped[start:end] for n, (start, end) in places.items()}
        # As views of memory, which Python copies with less overhead than torch.
        self._pairs = {n: (tape.given[n].numpy().data, self._copies[n].numpy().data) for n in numbers}
        self._at_start = {n: bytearray(len(tape.given[n])) for n in tape.reads}
        self.number = worker.open(self.file.name)

    def is_ready(self) -> bool:
        if not self.file.closed and self._mapped[program.READY]:
            self.close()
        return self.file.closed

    def close(self) -> None:
        with suppress(FileNotFoundError):  # The worker has deleted it.
            self.file.close()

    def start(self, seed: int) -> None:
        self.seed = seed
        self._copy_in(self.tape.reads)
        self.worker.run(self.number, seed)
        for n, before in self._at_start.items():
            memoryview(before)[:] = self._pairs[n][0]

    def is_current(self) -> bool:
        """Whether all that it reads is still as it was at its start."""
        return all(before == self._pairs[n][0] for n, before in self._at_start.items())

    def result(self) -> Result:
        """Waits for the worker. If that has died, this process runs the tape on the same copies."""
        if not self.worker.wait():
            self._copy_in(self.tape.changes)
            memory = program.Memory(self.tape.program, self._copies, torch.empty(0, dtype=torch.uint8))
            program.bind(self.tape.program, memory, torch.Generator().manual_seed(self.seed))()
        self._copy_out(self.tape.results)
        return self.tape.outputs

    def commit(self) -> None:
        """Makes the changes that the pass would have made in this process."""
        self._copy_out(self.tape.changes)

    def _copy_in(self, numbers: Collection[int]) -> None:
        for own, copy in map(self._pairs.__getitem__, numbers):
            copy[:] = own

    def _copy_out(self, numbers: Collection[int]) -> None:
        for own, copy in map(self._pairs.__getitem__, numbers):
            own[:] = copy


class Worker:
    """Until its process is ready, and if that dies, `claim` finds nothing, and the caller does the work itself."""

    def __init__(self, generator: torch.Generator) -> None:
        self.generator, self._scratch = generator, torch.empty(0, dtype=torch.uint8)
        self._captures: dict[tuple[Any, ...], Capture] = {}
        self._jobs: dict[tuple[Any, ...], Job] = {}
        self._running: Job | None = None
        self._owes_answer = self._died = False
        # In a session of its own, so that Ctrl-C reaches only this process, which then ends it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", program.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environ | {"PYTHONPATH": pathsep.join(map(str, sys.path))},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.communicate()
        for job in self._jobs.values():
            job.close()

    def clear(self) -> None:
        self.wait()
        self._send(b"clear")
        for job in self._jobs.values():
            job.close()
        self._captures, self._jobs, self._running = {}, {}, None

    def start(self, function: Callable[..., Any], args: tuple[Any, ...], seed: int) -> None:
        """Begins `function(*args)`, with the generator at this seed. The function is as for `GraphCache.run`."""
        self._running = None
        if not self.wait():
            return
        key = signature(function, leaves := leaves_of(args))
        capture = self._captures[key] = self._captures.get(key) or Capture(args)
        capture.fill(leaves)
        capture.calls += 1
        if key not in self._jobs and capture.calls > _CALLS_BEFORE_TAPING:
            self._jobs[key] = Job(self, Tape(function, capture.inputs, self.generator, self._scratch))
        if key in self._jobs and self._jobs[key].is_ready():
            self._running = self._jobs[key]
            self._running.start(seed)

    def claim(self, function: Callable[..., Result], args: tuple[Any, ...], seed: int) -> Job[Result] | None:
        """The job that was started, if it gives just what this call would give now."""
        job, self._running, key = self._running, None, signature(function, leaves := leaves_of(args))
        if job is None or job is not self._jobs.get(key) or job.seed != seed:
            return None
        self._captures[key].fill(leaves)
        return job if job.is_current() else None

    def open(self, path: str) -> int:
        """Hands the process a job's file, and returns the job's number."""
        self._send(b"open " + fsencode(path))
        return len(self._jobs)

    def run(self, number: int, seed: int) -> None:
        self._owes_answer = True
        self._send(b"run %d %d" % (number, seed))

    def wait(self) -> bool:
        """Until the process is idle. Returns whether it is alive."""
        assert self.process.stdout is not None
        while self._owes_answer and not self._died and program.DONE not in (output := self.process.stdout.read(4096)):
            if not output:
                self._died = True
                warn("Dreamer's worker process has died. Training goes on without it, more slowly.")
        self._owes_answer = False
        return not self._died

    def _send(self, command: bytes) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # `wait` finds out that the process has died.
            self.process.stdin.write(command + b"\n")
