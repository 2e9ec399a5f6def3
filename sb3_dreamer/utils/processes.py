"""Calls in processes of their own, which never outlive the process that started them."""

import multiprocessing.connection
import os
import signal
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.process import BaseProcess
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
        # The pipe becomes readable when the parent closes it or dies, by SIGKILL too.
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


def _start(call: Callable[[], Any]) -> tuple[BaseProcess, Any]:
    """The process, and its pipe. Closing that stops it: `terminate` would leave no time for a checkpoint on Windows."""
    spawn = multiprocessing.get_context("spawn")
    pipe, other_end = spawn.Pipe()
    with other_end:
        process = spawn.Process(target=_work, args=(call, other_end))
        process.start()
    return process, pipe


def _result(process: BaseProcess, pipe: Any) -> Any:
    with pipe:
        with suppress(EOFError, OSError):
            if pipe.poll():
                result = pipe.recv()
                process.join()
                return result
        process.join()
        return ChildProcessError(f"Its process ended with exit code {process.exitcode}.")


def run_side_by_side(calls: Mapping[Key, Callable[[], Any]], jobs: int, keep_going: bool = True) -> dict[Key, Any]:
    """Makes `jobs` calls at a time. A call's result is its value, its exception, or a `ChildProcessError` if it died.

    Ctrl-C and SIGTERM reach each worker as SIGTERM. Once all have ended, it raises `KeyboardInterrupt` or `SystemExit`.

    :param keep_going: Whether to start further calls after one has failed.
    """
    waiting, running, results = list(calls), dict[Key, tuple[BaseProcess, Any]](), dict[Key, Any]()
    with StopSignals() as signals:
        try:
            while (running or waiting) and not signals.received:
                while waiting and len(running) < jobs:
                    key = waiting.pop(0)
                    running[key] = _start(calls[key])
                with suppress(InterruptedError):  # On Windows, Ctrl-C cuts the wait short.
                    ready = multiprocessing.connection.wait([pipe for _, pipe in running.values()], _POLL_SECONDS)
                    for key, (process, pipe) in list(running.items()):
                        # A simulator that a dead worker has started may keep the pipe open.
                        if pipe in ready or not process.is_alive():
                            results[key] = _result(*running.pop(key))
                if not keep_going and any(isinstance(result, Exception) for result in results.values()):
                    waiting.clear()
        finally:
            for _, pipe in running.values():
                pipe.close()
            for process, _ in running.values():
                process.join()
    if signals.received:
        raise SystemExit(128 + signal.SIGTERM)
    return results
