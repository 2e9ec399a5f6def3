"""A damaged file is refused or read whole, and no file makes us take the memory that it claims."""

import functools
import io
import json
import re
import zipfile
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_dreamer import Dreamer
from tests.support import changed, stored, tiny, training_state


@functools.cache
def original():
    model = tiny().learn(20)
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    return model, file.getvalue()


def damaged(content, data):
    """Most bytes of an archive are under a checksum, so half of the damage goes to the table at its end."""
    table = zipfile.ZipFile(io.BytesIO(content)).start_dir
    at = data.draw(st.integers(0, len(content) - 1) | st.integers(table, len(content) - 1))
    if data.draw(st.integers(0, 9)) == 0:
        return content[:at]
    return content[:at] + bytes([content[at] ^ data.draw(st.integers(1, 255))]) + content[at + 1 :]


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_model_is_refused_or_read_whole(data):
    model, content = original()
    try:
        loaded = Dreamer.load(io.BytesIO(damaged(content, data)))
    except ValueError as error:
        message = str(error)
    else:
        assert not changed(training_state(model), training_state(loaded))
        assert np.array_equal(stored(loaded, "reward"), stored(model, "reward"))
        return
    assert "damaged" in message


@settings(max_examples=50)
@given(st.data())
def test_a_damaged_episode_is_refused_or_read_whole(tmp_path_factory, data):
    source, folder = original()[0], tmp_path_factory.mktemp("episodes")
    source.save_episodes(folder)
    (path,) = folder.iterdir()
    path.write_bytes(damaged(path.read_bytes(), data))
    model = tiny()
    try:
        model.load_episodes(path)
    except ValueError as error:
        message = str(error)
    else:
        assert np.array_equal(stored(model, "reward"), stored(source, "reward"))
        return
    assert str(path) in message
    assert model.replay_buffer.size() == 0


def test_entries_that_a_damaged_comment_length_hides_are_missed():
    content = original()[1]
    start = zipfile.ZipFile(io.BytesIO(content)).start_dir
    entries = [match.start() for match in re.finditer(b"PK\1\2", content) if match.start() >= start]
    for at in entries[:-1]:
        with pytest.raises(ValueError, match="damaged"):
            Dreamer.load(io.BytesIO(content[: at + 32] + b"\xff\xff" + content[at + 34 :]))


def repacked(change, method=zipfile.ZIP_STORED, claim=None):
    with zipfile.ZipFile(io.BytesIO(original()[1])) as old, zipfile.ZipFile(file := io.BytesIO(), "w", method) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "data" else old.read(name))
        new.getinfo("data").file_size = claim or new.getinfo("data").file_size
    return file


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_member_that_claims_a_huge_size_is_refused(method):
    assert Dreamer.load(repacked(bytes, method)).num_timesteps == 20
    with pytest.raises(ValueError, match=r"'data' claims 1,000,000.0 GB.*damaged"):
        Dreamer.load(repacked(bytes, method, claim=10**15))


def test_what_would_unpack_to_more_than_the_memory_is_refused(monkeypatch, tmp_path):
    np.savez_compressed(tmp_path / "zeros.npz", observations=np.zeros(10**6))
    model, padded = tiny(), repacked(lambda text: text + b" " * 10**7, zipfile.ZIP_DEFLATED)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: mock.Mock(total=10**7))
    with pytest.raises(ValueError, match=r"'data' claims .* GB of memory"):
        Dreamer.load(padded)
    with pytest.raises(ValueError, match=r"zeros.npz cannot be used: It claims .* GB of memory"):
        model.load_episodes(tmp_path)


def test_a_constant_array_of_a_huge_shape_is_refused():
    def enlarge(text):
        data = json.loads(text)
        data["action_space"]["arguments"][0]["arguments"][1] = [10**7, 10**7]
        return json.dumps(data)

    with pytest.raises(ValueError, match=r"An array in the file claims 400,000.0 GB"):
        Dreamer.load(repacked(enlarge))
