"""How much memory this process may take, which in a container or a cluster's job is less than the machine has."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_ROOT = Path("/")


class Limit(NamedTuple):
    bytes: int
    source: str
    """Who sets it, in words that the size can follow."""


def memory_limit() -> Limit:
    """The tightest of the machine's memory, the limits of the process's cgroups, and its ulimits."""
    limits = [Limit(psutil.virtual_memory().total, "the machine has")]
    if sys.platform == "linux":
        limits += [*_cgroup_limits(), *_ulimits()]
    return min(limits)


def _cgroup_limits() -> Iterator[Limit]:
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        # A group is bound by those above it. A container may see its own group as the topmost.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if (text := _text(_ROOT / "sys/fs/cgroup" / mount / folder / name).strip()).isdigit():
                yield Limit(int(text), "the process's cgroup allows")


def _ulimits() -> Iterator[Limit]:
    """These count address space, of which libraries reserve much that they never fill."""
    process = psutil.Process()
    used = process.memory_info()
    for kind, flag, counted in ((psutil.RLIMIT_AS, "-v", used.vms), (psutil.RLIMIT_DATA, "-d", used.data)):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield Limit(max(0, limit - max(0, counted - used.rss)), f"ulimit {flag} leaves room for")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
