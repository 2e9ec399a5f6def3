"""Calls in processes of their own, which never outlive the process that started them."""

import multiprocessing.connection
import os
import signal
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from sb3_dreamer.utils.signals import StopSignals, signal_main_thread

Key = TypeVar("Key")
_POLL_SECONDS = 0.5


def cores() -> int:
    """The physical cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def _work(call: Callable[[], Any], parent: Any) -> None:
    def terminate_when_told() -> None:
        # The pipe also becomes readable when the parent dies, by SIGKILL too.
        multiprocessing.connection.wait([parent])
        signal_main_thread(signal.SIGTERM)

    threading.Thread(target=terminate_when_told, daemon=True).start()
    try:
        result = call()
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        error.add_note(f"In its own process:\n{traceback.format_exc()}")
        result = error
    with suppress(ConnectionError):
        parent.send(result)


class _Worker:
    def __init__(self, call: Callable[[], Any]) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._pipe, other_end = spawn.Pipe()
        self.process = spawn.Process(target=_work, args=(call, other_end))
        self.process.start()
        other_end.close()
        self._results: list[Any] = []
        self._told = False

    def stop(self) -> None:
        """Not `Process.terminate`, which on Windows would leave no time for a checkpoint."""
        if not self._told:
            self._told = True
            with suppress(OSError):
                self._pipe.send(None)

    def has_ended(self) -> bool:
        alive = self.process.is_alive()
        with suppress(EOFError, OSError):
            if not self._results and self._pipe.poll():
                self._results.append(self._pipe.recv())
        return not alive

    def result(self) -> Any:
        self._pipe.close()
        if self._results:
            return self._results[0]
        return ChildProcessError(f"Its process ended with exit code {self.process.exitcode}.")


def run_side_by_side(
    calls: Mapping[Key, Callable[[], Any]],
    jobs: int,
    watch: Callable[[list[Key], dict[Key, Any]], bool] = lambda started, ended: True,
) -> dict[Key, Any]:
    """Makes `jobs` calls at a time. A call's result is its value, its exception, or a `ChildProcessError` if it died.

    Ctrl-C and SIGTERM reach each worker as SIGTERM. Once all have ended, it raises
    `KeyboardInterrupt` or `SystemExit`.

    :param watch: Is shown twice a second which calls have started, and the results so far. It returns whether to start
        further calls.
    """
    waiting, running, results = list(calls), dict[Key, _Worker](), dict[Key, Any]()
    with StopSignals() as signals:
        try:
            while running or waiting:
                while waiting and len(running) < jobs:
                    key = waiting.pop(0)
                    running[key] = _Worker(calls[key])
                with suppress(InterruptedError):  # On Windows, Ctrl-C cuts the wait short.
                    multiprocessing.connection.wait([x.process.sentinel for x in running.values()], _POLL_SECONDS)
                for key in [key for key, worker in running.items() if worker.has_ended()]:
                    results[key] = running.pop(key).result()
                if signals.received:
                    waiting.clear()
                    for worker in running.values():
                        worker.stop()
                elif not watch([*results, *running], results):
                    waiting.clear()
        finally:
            for worker in running.values():
                worker.stop()
            for worker in running.values():
                worker.process.join()
    if signals.received:
        raise SystemExit(128 + signal.SIGTERM)
    return results
