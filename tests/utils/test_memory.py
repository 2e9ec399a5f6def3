import sys

import psutil
import pytest

from sb3_dreamer.utils import memory
from tests.support import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these limits.")
GB = 10**9


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": GB}),
        ("0::/", {"memory.max": GB}),
        ("5:cpu:/other\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": GB, "memory/other/memory.max": 1}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": GB}),
    ],
    ids=["v2_parent", "v2_container", "v1", "v1_container"],
)
def test_a_replay_that_outgrows_the_cgroup_is_refused(membership, files, tmp_path, monkeypatch):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    model = tiny(buffer_size=1e12, compile=False)
    with pytest.raises(ValueError, match=r"grow to 1.1 GB .* cgroup allows 1.0 GB"):
        model.learn(1.1 * GB // model.replay_buffer.row_bytes, lambda *_: False)


@pytest.mark.parametrize(("kind", "counted", "flag"), [("RLIMIT_AS", "vms", "-v"), ("RLIMIT_DATA", "data", "-d")])
def test_a_replay_that_outgrows_a_ulimit_is_refused(kind, counted, flag):
    model, process, kind = tiny(buffer_size=1e12, compile=False), psutil.Process(), getattr(psutil, kind)
    before, used = process.rlimit(kind), process.memory_info()
    process.rlimit(kind, (getattr(used, counted) + GB // 2, before[1]))
    try:
        model.learn(2)
        with pytest.raises(ValueError, match=f"ulimit {flag} leaves room for"):
            model.learn((used.rss + GB) // model.replay_buffer.row_bytes, lambda *_: False)
    finally:
        process.rlimit(kind, before)
