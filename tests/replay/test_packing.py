"""Packed actions and masks read as they were given, from memory and from files of either form."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_dreamer.replay.buffer import MASKS_COLUMN
from sb3_dreamer.replay.journal import Journal
from sb3_dreamer.replay.packing import Bits, Indices
from sb3_dreamer.replay.store import Column, Store
from sb3_dreamer.spaces.actions import ActionCodec
from tests.behavior.test_masks import Rules
from tests.replay.test_buffer import copy_through_file
from tests.support import Samples, tiny

MIXED = spaces.Dict(a=spaces.MultiDiscrete([3, 1, 5, 3]), b=spaces.Box(-1, 1, (2,)), c=spaces.MultiBinary(3))


@pytest.mark.parametrize("space", [spaces.Discrete(10_000), MIXED])
def test_actions_and_masks_come_back_exactly(space):
    codec = ActionCodec(space, 1e8)
    space.seed(0)
    actions = np.concatenate([codec.encode(space.sample())[0] for _ in range(12)])
    actions[5] = 0
    for packing, values in ((Indices(codec.spec), actions), (Bits(codec.spec.size), actions > 0)):
        packed = packing.pack(values)
        assert (packed.shape[1:], packed.dtype, packed[5].any()) == (*packing.column, False)
        np.testing.assert_array_equal(packing.unpack(packed.reshape(3, 4, -1)), values.reshape(3, 4, -1), strict=True)


def test_a_row_is_no_larger_for_more_choices():
    few, many = (tiny(Samples(action_space=spaces.Discrete(n))).replay_buffer.row_bytes for n in (10, 10_000))
    assert few == many


def test_the_first_huge_row_does_not_take_the_room_of_a_thousand():
    store = Store(10**6, {"x": Column((2**24,), np.dtype(np.uint8))})
    store.reserve(1)
    assert store.allocated <= 2


def test_a_checkpoint_from_before_packing_opens_whole_and_goes_on(tmp_path):
    old, new, newer = (tiny(Rules(spaces.MultiDiscrete([3, 2, 3])), train_ratio=0) for _ in range(3))
    old.replay_buffer.packings = {}
    old.learn(20)
    written = Journal(tmp_path).write(old.replay_buffer, 0)
    del written["buffer"]["packed"]
    written["buffer"]["format_version"] = 1
    (journal := Journal(tmp_path)).read(new.replay_buffer, written)
    assert old.replay_buffer.read(MASKS_COLUMN, np.arange(20)).any()
    np.testing.assert_equal(list(new.replay_buffer.episodes()), list(old.replay_buffer.episodes()))
    Journal(tmp_path).read(newer.replay_buffer, journal.write(new.learn(9).replay_buffer, 1))
    np.testing.assert_equal(list(newer.replay_buffer.episodes()), list(new.replay_buffer.episodes()))


@pytest.mark.parametrize("other", [spaces.Discrete(5), spaces.MultiDiscrete([2, 2]), spaces.Box(-1, 1, (4,))])
def test_a_replay_of_other_actions_is_refused(other):
    saved = tiny(Samples(action_space=spaces.Discrete(4)), train_ratio=0).learn(5).replay_buffer
    with pytest.raises(ValueError, match="other spaces"):
        copy_through_file(saved, tiny(Samples(action_space=other)).replay_buffer)
