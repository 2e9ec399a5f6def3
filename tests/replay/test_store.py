import copy
import errno
import os
import pickle
import platform
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer import Dreamer, SequenceReplayBuffer
from sb3_dreamer.config import ScheduleSettings
from sb3_dreamer.replay import store
from sb3_dreamer.replay.store import Column, Store
from sb3_dreamer.spaces.episode import Episode
from tests.support import Samples, changed, stored, tiny, training_state

SEEN = spaces.Dict({"image": spaces.Box(0, 255, (16, 16, 3), np.uint8), "vector": spaces.Box(-1, 1, (2,))})
KINDS = pytest.mark.parametrize(("on_disk", "compress"), [(True, False), (False, True), (True, True)])


def options(tmp_path, on_disk, compress):
    return {"compress": compress} | ({"folder": tmp_path / "rows"} if on_disk else {})


@KINDS
def test_every_store_trains_saves_and_loads_as_the_plain_one(tmp_path, on_disk, compress):
    plain = tiny(Samples(SEEN), buffer_size=40).learn(80)
    model = tiny(Samples(SEEN), buffer_size=40, replay_buffer_kwargs=options(tmp_path, on_disk, compress)).learn(80)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = Dreamer.load(tmp_path / "model")
    assert (loaded.replay_buffer.folder, loaded.replay_buffer.compress) == (model.replay_buffer.folder, compress)
    for each in (plain, model, loaded):
        each.train(2)
        assert not changed(training_state(each), training_state(plain))
        for column in plain.replay_buffer.columns.keys() - {"previous"}:  # Loading numbers the rows anew.
            np.testing.assert_array_equal(stored(each, column), stored(plain, column))
    assert not list(tmp_path.glob("rows/*"))


@KINDS
def test_rows_outlast_growing_and_overwriting(tmp_path, monkeypatch, on_disk, compress):
    monkeypatch.setattr(store, "_SEGMENT_BYTES", 5000)
    monkeypatch.setattr(store, "_WIDE", 16)
    chance, twin = np.random.default_rng(0), np.zeros((3000, 4, 4), np.uint8)
    rows = Store(3000, {"x": Column((4, 4), twin.dtype)}, tmp_path if on_disk else None, ["x"] * compress)
    for start in range(0, 12_000, 500):
        slots = np.arange(start, start + 500) % 3000
        twin[slots] = chance.integers(0, 256, (500, 4, 4))
        rows.reserve(start + 500)
        rows.write("x", slots, twin[slots])
        asked = chance.integers(0, min(start + 500, 3000), (5, 7))
        np.testing.assert_array_equal(rows.read("x", asked), twin[asked])
    if on_disk and compress:
        # A file goes with its last row, so the disk holds about one replay and not four.
        assert sum(file.size for file in {row[0] for row in rows._columns["x"].rows}) < 1.1 * 3000 * 27


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
@pytest.mark.parametrize(("on_disk", "compress"), [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("before", [0, 2])
def test_a_copy_of_a_replay_goes_on_by_itself(tmp_path, copied, on_disk, compress, before):
    frames = np.random.default_rng(0).integers(0, 256, (4, 600, 2, 2), np.uint8)

    def filled(buffer, episodes):
        for frame in frames[episodes]:
            buffer.add_episode(Episode({"x": frame}, np.zeros((599, 1)), np.zeros(599), False))
        return buffer

    shapes = {"x": Column((2, 2), frames.dtype)}, 1, {}, 1, 3, ScheduleSettings()
    original = filled(SequenceReplayBuffer(1800, *shapes, **options(tmp_path, on_disk, compress)), slice(before))
    list(original.episodes())
    twin = filled(copied(original), slice(before, 4))
    filled(original, [0])
    np.testing.assert_array_equal([x.observation["x"] for x in twin.episodes()], frames[1:])
    np.testing.assert_array_equal([x.observation["x"] for x in original.episodes()], frames[[*range(before), 0]])
    np.testing.assert_equal(copied(twin).sample(5), twin.sample(5))


def test_compressed_frames_take_only_their_compressed_size():
    rows = Store(500, {"x": Column((64, 64, 3), np.dtype(np.uint8))}, compressed=["x"])
    rows.reserve(500)
    tracemalloc.start()
    rows.write("x", np.arange(500), 7)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken < 500 * 200


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs posix_fallocate")
def test_a_full_disk_is_named_and_leaves_the_replay_whole(tmp_path, monkeypatch):
    model = tiny(train_ratio=0, replay_buffer_kwargs={"folder": tmp_path}).learn(10)

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "posix_fallocate", full)
        with pytest.raises(OSError, match=r"The replay cannot grow in .*No space left"):
            model.learn(2000, reset_num_timesteps=False)
    steps = model.replay_buffer.size()
    assert steps == model.num_timesteps > 1000
    assert model.learn(20, reset_num_timesteps=False).replay_buffer.size() == steps + 20


@pytest.mark.parametrize(
    ("given", "message"),
    [({"compress": True}, "no observation is a frame"), ({"fodler": "x"}, "'folder'"), ({"folder": 3}, "a path")],
)
def test_faulty_options_are_named(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(replay_buffer_kwargs=given)


GROWING = """
import numpy as np, psutil
from sb3_dreamer.utils.allocator import keeping_freed_memory
from sb3_dreamer.replay.store import Column, Store

columns = {name: Column((10_000,), np.uint8) for name in "ab"}
store, before = Store(15_000, columns), psutil.Process().memory_info().rss
with keeping_freed_memory():
    for rows in range(0, 15_001, 100):
        store.reserve(rows)
    print((psutil.Process().memory_info().rss - before) / 300e6)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told to keep freed memory.")
def test_growing_takes_no_more_memory_than_the_rows():
    assert 0.9 < float(subprocess.check_output([sys.executable, "-c", GROWING])) < 1.1
