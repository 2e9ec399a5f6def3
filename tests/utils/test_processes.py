import functools
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from sb3_dreamer.benchmarks import scoreboard, suites
from sb3_dreamer.cli import main
from sb3_dreamer.utils.processes import run_side_by_side

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sends signals")]
# Its worker marks its start with its pid, and marks that SIGTERM reached a handler, which could save a checkpoint.
PARENT = """
import functools, os, pathlib, signal, sys, time
from sb3_dreamer.utils.processes import run_side_by_side

def work(folder):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit((folder / "saved").touch()))
    (folder / f"{os.getpid()}.pid").touch()
    time.sleep(600)

if __name__ == "__main__":
    run_side_by_side(dict.fromkeys("ab", functools.partial(work, pathlib.Path(sys.argv[1]))), 1)
"""


def test_each_call_gives_its_value_its_error_or_its_death(monkeypatch):
    def wait_as_on_windows(*arguments):
        monkeypatch.undo()
        raise InterruptedError

    monkeypatch.setattr(multiprocessing.connection, "wait", wait_as_on_windows)
    calls = {"value": (bytes, 10**6), "error": (int, "x"), "death": (signal.raise_signal, signal.SIGKILL)}
    results = run_side_by_side({key: functools.partial(*call) for key, call in calls.items()}, 2)
    assert results["value"] == bytes(10**6)
    assert isinstance(results["error"], ValueError)
    assert repr(results["death"]) == "ChildProcessError('Its process ended with exit code -9.')"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_worker_ends_with_its_parent_and_has_time_to_save(tmp_path, number, code):
    (tmp_path / "parent.py").write_text(PARENT)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, tmp_path / "parent.py", tmp_path]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=environment) as parent:
        while not any(tmp_path.glob("*.pid")) and parent.poll() is None:
            time.sleep(0.05)
        children = parent.children()
        parent.send_signal(number)
        try:
            parent.communicate(timeout=120)  # The pipe stays open for as long as the worker lives.
        except subprocess.TimeoutExpired:
            for child in children:
                child.kill()
            raise
    assert (parent.returncode, len(list(tmp_path.glob("*.pid")))) == (code, 1)
    assert (tmp_path / "saved").exists()


class Dying:
    """Called in a worker's place, it ends the worker before the worker imports anything."""

    def __call__(self):
        raise AssertionError

    def __reduce__(self):
        return os._exit, (9,)


@pytest.mark.parametrize("mode", ["--suite quick --seeds 1 2 --jobs 1 --folder {}", "--learning --json {}/out.json"])
def test_bench_names_a_dead_worker_and_starts_no_other(tmp_path, monkeypatch, capsys, mode):
    monkeypatch.setitem(suites.SUITES, "quick", [suites.Trial("CartPole-v1", 10, 2)])
    monkeypatch.setattr(scoreboard, "run", Dying())
    monkeypatch.setattr("sb3_dreamer.benchmarks.learning.curve", Dying())
    with pytest.raises(SystemExit, match="exit code 9"):
        main(["bench", *mode.format(tmp_path).split()])
    assert capsys.readouterr().out.count("failed") == 1
