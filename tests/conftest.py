import functools
import os
import signal

import pytest
import torch
from hypothesis import settings

from sb3_dreamer import make_env
from tests.hub import stand_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The suite runs one process for each core.
torch.set_num_threads(1)


@functools.cache
def why_rendering_fails():
    try:
        make_env("dm_control/cartpole-swingup-v0", pixels=True).close()
    except RuntimeError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("render") and (reason := why_rendering_fails()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with stand_in(tmp_path / "hub", monkeypatch) as server:
        yield server


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell makes the jobs that it starts in the background ignore Ctrl-C."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
