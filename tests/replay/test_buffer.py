"""The replay against a plain list of rows."""

import io
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_dreamer.config import ScheduleSettings
from sb3_dreamer.replay import Sampler, SequenceReplayBuffer, Steps
from sb3_dreamer.replay.file import read_replay, write_replay
from sb3_dreamer.replay.journal import Journal
from sb3_dreamer.replay.store import Column
from sb3_dreamer.spaces.episode import Episode

NUMBER = Column((), np.dtype(np.float32))


def new_buffer(capacity, n_envs, length, online=False, align_ends=None, states=True, **options):
    schedule = ScheduleSettings(newest_first=online, align_ends=align_ends, stored_states=states)
    buffer = SequenceReplayBuffer(capacity, {"id": NUMBER}, 1, {"h": NUMBER}, n_envs, length, schedule, **options)
    buffer.generator = np.random.default_rng(0)
    return buffer


class Twin:
    """Feeds a buffer random episodes, and keeps every row in a list. An observation is its row's position there."""

    def __init__(self, buffer, seed, end_chance=0.3):
        self.buffer, self.random, self.end_chance = buffer, np.random.default_rng(seed), end_chance
        self.rows, self.current, self.dropped = [], {}, 0

    def append(self, env, **fields):
        blank = {"reward": 0, "is_first": False, "is_last": False, "is_terminal": False, "action": 0, "h": 0}
        self.rows.append(blank | fields | {"env": env, "id": len(self.rows)})
        self.current[env] = self.rows[-1]
        return self.rows[-1]["id"]

    def step(self):
        n, random = self.buffer.n_envs, self.random
        starts = np.array([e not in self.current or self.current[e]["is_last"] for e in range(n)])
        starts |= random.random(n) < self.end_chance / 4
        action, h, reward = random.integers(1, 1000, (3, n)).astype(np.float32)
        done = random.random(n) < self.end_chance
        terminal = done & (random.random(n) < 0.5)
        for env in np.flatnonzero(starts):
            self.current.get(env, {})["is_last"] = True
            self.append(env, is_first=True)
        seen = np.array([self.current[env]["id"] for env in range(n)])
        for env in range(n):
            self.current[env].update(action=action[env], h=h[env])
        reached = [self.append(e, reward=reward[e], is_last=done[e], is_terminal=terminal[e]) for e in range(n)]
        self.buffer.add(
            Steps({"id": seen}, starts, {"h": h}, action[:, None], {"id": np.array(reached)}, reward, done, terminal)
        )
        self.dropped = max(self.dropped, len(self.rows) - self.buffer.buffer_size)

    def windows(self):
        """Every whole window with the row before it, by its last row."""
        span, found = self.buffer.batch_length + 1, {}
        for env in self.current:
            stream = [row for row in self.rows[self.dropped :] if row["env"] == env]
            found |= {stream[i + span - 1]["id"]: stream[i : i + span] for i in range(len(stream) - span + 1)}
        return found

    def check(self, batch_size=4):
        buffer, windows = self.buffer, self.windows()
        assert buffer.size() == sum(not row["is_first"] for row in self.rows[self.dropped :])
        assert buffer.can_sample() == bool(windows)
        if not windows:
            with pytest.raises(RuntimeError, match="holds no window yet"):
                buffer.sample(batch_size)
            return
        batch = buffer.sample(batch_size)
        assert batch.reward.shape == (buffer.batch_length, batch_size)
        for b, ids in enumerate(batch.observation["id"].T):
            rows = windows[ids[-1]]
            assert ids.tolist() == [row["id"] for row in rows[1:]]
            assert batch.start["h"][b] == rows[0]["h"]
            assert batch.previous_action[:, b, 0].tolist() == [row["action"] for row in rows[:-1]]
            for name in ("reward", "is_first", "is_last", "is_terminal"):
                assert getattr(batch, name)[:, b].tolist() == [row[name] for row in rows[1:]]
        fresh = batch.observation["id"] + self.random.integers(1000)
        buffer.refresh(batch.rows, {"h": fresh})
        for index, h in zip(batch.observation["id"].flat, fresh.flat, strict=True):
            self.rows[int(index)]["h"] = h


def copy_through_file(source, target, continues=True):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        write_replay(source, archive)
    read_replay(target, zipfile.ZipFile(file), continues)
    return target


SHAPES = {"n_envs": st.integers(1, 4), "length": st.integers(2, 6), "spare": st.integers(0, 40), "seed": st.integers(0)}


@given(**SHAPES, online=st.booleans(), end_chance=st.sampled_from([0, 0.3, 1]))
def test_samples_are_the_windows_of_the_list(n_envs, length, spare, seed, online, end_chance):
    twin = Twin(new_buffer(n_envs * (length + 1) + spare, n_envs, length, online), seed, end_chance)
    twin.check()
    for _ in range(30):
        twin.step()
        twin.check()


@pytest.mark.filterwarnings("ignore:The replay file has")
@given(**SHAPES, steps=st.integers(0, 30), new_envs=st.integers(1, 4), new_spare=st.integers(0, 40))
def test_a_file_loads_into_any_number_of_environments_and_any_size(
    n_envs, length, spare, seed, steps, new_envs, new_spare
):
    twin = Twin(new_buffer(n_envs * (length + 1) + spare, n_envs, length, online=True), seed)
    for _ in range(steps):
        twin.step()
    twin.buffer = copy_through_file(twin.buffer, new_buffer(new_envs * (length + 1) + new_spare, new_envs, length))
    twin.dropped = max(twin.dropped, len(twin.rows) - twin.buffer.buffer_size)
    twin.check()
    if new_envs != n_envs:
        twin.end_chance, chance = 4, twin.end_chance  # Other environments start new episodes.
        twin.step()
        twin.end_chance = chance
    for _ in range(10):
        twin.step()
        twin.check()


def test_a_reloaded_buffer_gives_the_same_next_batches():
    twin = Twin(new_buffer(50, 2, 3, online=True), 0)
    for _ in range(40):
        twin.step()
    loaded = copy_through_file(twin.buffer, new_buffer(50, 2, 3, online=True))
    for _ in range(5):
        assert np.array_equal(loaded.sample(4).observation["id"], twin.buffer.sample(4).observation["id"])


def test_sampling_is_uniform_over_windows():
    twin = Twin(new_buffer(40, 3, 3), 0)
    for _ in range(30):
        twin.step()
    counts, windows = Counter(twin.buffer.sample(20_000).observation["id"][-1].tolist()), twin.windows()
    assert counts.keys() == windows.keys()
    assert list(counts.values()) == pytest.approx([20_000 / len(windows)] * len(windows), rel=0.2)


def test_new_windows_come_first_and_do_not_overlap():
    twin = Twin(new_buffer(1000, 1, 3, online=True), 0, end_chance=0)
    for _ in range(12):
        twin.step()
    assert twin.buffer.sample(3).observation["id"].T.tolist() == [[1, 2, 3], [5, 6, 7], [9, 10, 11]]


def test_rows_survive_the_growth_of_the_store():
    twin = Twin(new_buffer(10**12, 4, 5), 0)
    for _ in range(1000):
        twin.step()
    twin.check(batch_size=200)


def test_a_buffer_too_small_for_a_window_is_refused():
    with pytest.raises(ValueError, match=r"needs 65 stored steps per environment, but buffer_size=100 .* holds 25"):
        new_buffer(100, 4, 64)


@pytest.mark.parametrize(("align", "flag"), [("terminal", "is_terminal"), ("all", "is_last")])
def test_aligned_windows_end_on_the_ends_that_they_would_have_held(align, flag):
    plain, aligned = (Twin(new_buffer(400, 2, 5, align_ends=x), 0, end_chance=0.1) for x in (None, align))
    for twin in (plain, aligned):
        for _ in range(150):
            twin.step()
        twin.buffer.generator = np.random.default_rng(0)
    before, after = plain.buffer.sample(200), aligned.buffer.sample(200)
    last_end = np.where(getattr(before, flag), before.rows, -1).max(0)
    movable = last_end > 30
    assert 20 < movable.sum() < 180
    assert (after.rows[-1, movable] == last_end[movable]).all()
    assert (after.rows[:, last_end < 0] == before.rows[:, last_end < 0]).all()


@given(**SHAPES, recorded=st.lists(st.tuples(st.integers(1, 4), st.booleans()), max_size=3))
def test_episodes_keep_their_boundaries_among_environments_and_recordings(n_envs, length, spare, seed, recorded):
    twin = Twin(new_buffer(n_envs * (length + 1) + spare, n_envs, length), seed)
    for steps, terminated in [*recorded, (0, False)]:
        for _ in range(4):
            twin.step()
        if steps:
            ids = [twin.append("recorded", is_first=t == 0, action=t + 1, reward=t) for t in range(steps + 1)]
            twin.rows[-1]["is_terminal"], taken = terminated, np.arange(1, steps + 1)
            twin.buffer.add_episode(Episode({"id": np.array(ids)}, taken[:, None], taken, terminated))
    expected, current = [], {}
    for row in twin.rows[-twin.buffer.buffer_size :]:
        if row["is_first"] or row["env"] not in current:
            expected.append([row])
            current[row["env"]] = expected[-1]
        else:
            current[row["env"]].append(row)
    for episode, rows in zip(twin.buffer.episodes(), (x for x in expected if len(x) > 1), strict=True):
        assert episode.observation["id"].tolist() == [row["id"] for row in rows]
        assert episode.action[:, 0].tolist() == [row["action"] for row in rows[:-1]]
        assert episode.reward.tolist() == [row["reward"] for row in rows[1:]]
        assert episode.terminated == rows[-1]["is_terminal"]


def stepped(buffer, steps=20):
    twin = Twin(buffer, 0)
    for _ in range(steps):
        twin.step()
    return twin


def test_without_stored_states_none_are_kept_and_files_go_both_ways():
    full, bare = (stepped(new_buffer(99, 2, 3, states=states)).buffer for states in (True, False))
    assert bare.row_bytes == full.row_bytes - NUMBER.bytes
    windows = bare.sample(3)
    bare.refresh(windows.rows, {"h": windows.reward})
    assert windows.start == {}
    for source, states in ((full, False), (bare, True)):
        loaded = copy_through_file(source, new_buffer(99, 2, 3, states=states))
        np.testing.assert_equal(list(loaded.episodes()), list(full.episodes()))


def test_a_journal_goes_on_from_files_that_have_other_columns(tmp_path):
    twin, journal = stepped(new_buffer(99, 2, 3)), Journal(tmp_path)
    written, expected = journal.write(twin.buffer, 0), list(twin.buffer.episodes())
    for number in (1, 2):
        journal.read(buffer := new_buffer(99, 2, 3, states=False), written)
        np.testing.assert_equal(list(buffer.episodes()), expected)
        written = journal.write(buffer, number)


class Fixed(Sampler):
    def __init__(self, ends):
        self.ends = ends

    def draw(self, buffer, count):
        return self.ends


def test_the_default_sampler_makes_one_uniform_draw_of_twice_the_batch():
    twin = stepped(new_buffer(999, 1, 2), 200)
    ends = np.random.default_rng(0).integers(0, len(twin.rows), 16)
    assert twin.buffer.sample(8).rows[-1].tolist() == ends[ends >= 2][:8].tolist()


@pytest.mark.parametrize("kind", [Fixed, f"{__name__}.Fixed"])
def test_a_sampler_chooses_among_the_whole_windows(kind):
    twin = stepped(new_buffer(99, 1, 3, sampler_class=kind, sampler_kwargs={"ends": [9, 1, -4, 12]}))
    assert twin.buffer.sample(5).rows[-1].tolist() == [9, 12, 9, 12, 9]
    twin.check()


@pytest.mark.parametrize(
    ("ends", "message"),
    [([500], "from buffer.rows"), ([7.5], "whole numbers"), (None, "but gave"), ([1], "no row"), ([], "no row")],
)
def test_a_sampler_that_gives_no_window_is_named(ends, message):
    with pytest.raises((ValueError, RuntimeError), match=f"Fixed.draw .*{message}"):
        stepped(new_buffer(99, 1, 3, sampler_class=Fixed, sampler_kwargs={"ends": ends})).buffer.sample(2)
