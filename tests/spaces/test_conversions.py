"""Properties of the conversions, over random nested spaces."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from sb3_dreamer.arguments import resolve
from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.io.data import from_data, to_data
from sb3_dreamer.spaces.actions import ActionCodec
from sb3_dreamer.spaces.observations import ObservationCodec, observation_specs
from sb3_dreamer.spaces.structure import AdaptObservation, adapted_space, leaves, lookup
from sb3_dreamer.spaces.text import Tokens
from tests.support import Samples, runtime

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
LOW, SPAN = st.integers(-100, 20), st.integers(0, 100)
NUMERIC = st.one_of(
    st.builds(
        lambda low, span, shape, dtype: spaces.Box(low, low + span, shape, dtype),
        LOW,
        SPAN,
        SHAPES,
        st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64]),
    ),
    st.builds(lambda shape: spaces.Box(0, 1, shape, np.bool_), SHAPES),
    st.builds(lambda shape: spaces.Box(0, 255, shape, np.uint8), SHAPES),
    st.builds(lambda shape, low: spaces.Box(low, np.inf, shape), SHAPES, st.sampled_from([-np.inf, 3])),
    st.builds(spaces.Discrete, st.integers(1, 300), start=LOW),
    st.lists(st.tuples(st.integers(1, 5), LOW), min_size=1, max_size=4).map(
        lambda pairs: spaces.MultiDiscrete([n for n, _ in pairs], start=[start for _, start in pairs])
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | st.just([2, 3])),
)
TEXT = st.builds(spaces.Text, st.integers(1, 6), min_length=st.just(0), charset=st.sampled_from(["ab", "xé 7"]))


def nested(leaf):
    keys = st.sampled_from(["a", "b.c", "z/y", "reward", "0"])
    return st.recursive(
        leaf,
        lambda inner: (
            st.dictionaries(keys, inner, min_size=1, max_size=3).map(spaces.Dict)
            | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        ),
        max_leaves=6,
    )


def codec_for(space, **overrides):
    return ObservationCodec(adapted_space(space), observation_specs(space, overrides))


@given(nested(NUMERIC | TEXT), st.integers(0, 1000))
def test_encoding_an_observation_loses_nothing_in_either_form(space, seed):
    env = AdaptObservation(Samples(space)) if adapted_space(space) is not space else None
    space.seed(seed)
    codec, raw = codec_for(space), space.sample()
    arrays, batched = codec.encode(raw)
    assert not batched
    for key, leaf in leaves(space, "observation").items():
        value, array = raw if codec.bare else lookup(raw, key), arrays[key][0]
        if isinstance(leaf, Tokens):
            assert "".join(leaf.alphabet[i - 1] for i in array if i) == value
        elif codec.specs[key].kind == "symbols":
            assert array.max() < codec.specs[key].classes
            assert np.array_equal(array + codec.ranges[key][0], value)
        else:
            assert np.array_equal(array, value)
    if env is not None:
        flat = env.observation(raw)
        assert env.observation_space.contains(flat)
        np.testing.assert_equal(codec.encode(flat)[0], arrays)


@given(nested(NUMERIC), st.integers(0, 1000))
def test_actions_are_always_within_the_space(space, seed):
    codec = ActionCodec(space)
    encoded = uniform_action(codec.spec, action_noise(codec.spec, runtime(seed), 6))
    encoded[:3, : codec.spec.continuous] *= 1000
    actions = codec.decode(encoded.numpy())
    assert len(actions) == 6
    for i in range(6):
        assert space.contains(actions[i] if actions.dtype == object else actions[i, ...])


@given(nested(NUMERIC | TEXT))
def test_a_space_survives_a_file(space):
    space = adapted_space(space)
    assert from_data(json.loads(json.dumps(to_data(space, may_pickle=False))), "space", False) == space


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(5, start=-2), 5),
        (spaces.MultiDiscrete([[2, 3], [3, 1]]), 18),
        (spaces.MultiBinary(3), 8),
        (spaces.Box(-1, 1, (2,), np.int32), 9),
        (spaces.Box(0, 39, (1,), np.int32), 40),
    ],
)
def test_uniform_actions_reach_every_member_equally(space, count):
    codec = ActionCodec(space)
    actions = codec.decode(uniform_action(codec.spec, action_noise(codec.spec, runtime(), 1000 * count)).numpy())
    assert np.unique(actions, axis=0, return_counts=True)[1] == pytest.approx([1000] * count, rel=0.15)


def test_a_large_bound_is_a_bound_and_the_limit_of_the_number_type_is_none():
    space = spaces.Box(0, np.array([1e10, np.finfo(np.float32).max], "f"))
    assert ActionCodec(space).decode(np.ones((1, 2))).tolist() == [[1e10, 2]]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_takes_a_huge_bound_for_none(preset):
    space = spaces.Box(np.array([-1e10, 0, -1e9, -1e6, 1e10]), np.array([1e10, 1e20, 3, 1e6, 1e10 + 2]), dtype=float)
    codec = ActionCodec(space, resolve({"preset": preset}).policy_kwargs.action_limit)
    assert codec.decode(np.array([[-1] * 5, [1] * 5])).tolist() == [[-1, 0, 1, -1e6, 1e10], [1, 2, 3, 1e6, 1e10 + 2]]


def test_continuous_actions_span_their_bounds():
    low, high = np.array([0, -8, -np.inf, 5, -np.inf], "f"), np.array([0.1, 2, np.inf, np.inf, 1], "f")
    actions = ActionCodec(spaces.Box(low, high)).decode(torch.tensor([[-1.0], [0], [1]]).expand(3, 5).numpy())
    np.testing.assert_allclose(actions, [[0, -8, -1, 5, -1], [0.05, -3, 0, 6, 0], [0.1, 2, 1, 7, 1]], rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "reading"),
    [
        (spaces.Box(0, 255, (64, 64, 3), np.uint8), "an image of 64x64 with 3 channels"),
        (spaces.Box(0, 255, (3, 128, 64), np.uint8), "an image of 128x64 with 3 channels"),
        (spaces.Box(0, 255, (84, 84), np.uint8), "an image of 84x84 with 1 channels"),
        (spaces.Box(0, 255, (4, 96, 96, 3), np.uint8), "an image of 96x96 with 12 channels"),
        (spaces.Box(0, 1, (32, 32, 1)), "an image of 32x32 with 1 channels"),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "147 symbols of 256 kinds"),
        (spaces.Box(0, 255, (3, 3, 3), np.uint8), "27 symbols of 256 kinds"),
        (spaces.Box(0, 255, (7, 7, 20), np.uint8), "980 symbols of 256 kinds"),
        (spaces.Box(0, 1, (10, 10, 4), np.bool_), "400 symbols of 2 kinds"),
        (spaces.Box(0, 9, (20, 20), np.int64), "400 symbols of 10 kinds"),
        (spaces.Box(-1, 1, (), np.float64), "a vector of 1"),
        (spaces.Box(-1, 1, (4, 17)), "a vector of 68"),
        (spaces.Box(0, 10**6, (3,), np.int64), "a vector of 3"),
        (spaces.Box(0, 255, (15, 64, 3), np.uint8), "an image of 15x64 with 3 channels"),
        (spaces.Box(0, 255, (64, 20, 20), np.uint8), "an image of 20x20 with 64 channels"),
        (spaces.Box(-np.inf, np.inf, (30, 17)), "a vector of 510"),
        (spaces.Text(9), "text of up to 9 characters"),
    ],
)
def test_how_a_space_is_read(space, reading):
    assert codec_for(space).describe()[0].endswith(f"is read as {reading}")


@pytest.mark.parametrize(
    ("override", "reading"),
    [("vector", "a vector of 192"), ("image", "8x8 with 3"), ("image_channels_first", "8x3 with 8")],
)
def test_a_reading_can_be_overridden(override, reading):
    assert reading in codec_for(spaces.Box(0, 255, (8, 8, 3), np.uint8), observation=override).describe()[0]


def test_missions_that_differ_have_different_tokens():
    words = """red green blue purple yellow grey ball box key door goal square go to get fetch pick up put next open
    the a you must and then after on your left right behind in front of use avoid lava unlock room matching , ."""
    words = words.split()
    assert len({Tokens(32).encode(word)[0] for word in words}) == len(words)
    assert not np.array_equal(Tokens(32).encode("go " * 40 + "left"), Tokens(32).encode("go " * 40 + "right"))


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3, start=1), 0, "'x' holds 0, which is not one of the whole numbers"),
        (spaces.Discrete(3), 1.5, "'x' holds 1.5"),
        (spaces.Box(0, 255, (16, 16), np.uint8), np.full((16, 16), 0.5), "'x' holds 0.5"),
        (spaces.Box(-1, 1, (2,)), np.zeros(3), r"'x' has shape \(3,\), but should be \(2,\)"),
        (spaces.Box(-1, 1, (1,)), [1e300], "not a finite float32"),
        (spaces.Box(0, 2**62, (1,), np.int64), [0.5], "'x' holds 0.5, which is not an int64"),
        (spaces.Box(-1, 1, (1,)), None, "'x' should be numbers"),
        (spaces.Text(3), "four", "longer than"),
        (spaces.Text(3), "a b", "not in its Text space's charset"),
    ],
)
def test_an_observation_outside_its_space_is_named(space, value, message):
    with pytest.raises(ValueError, match=message):
        codec_for(spaces.Dict({"x": space})).encode({"x": value})


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(np.float32([0, 5]), np.float32([1, 5])),
        spaces.Dict({"a": spaces.MultiDiscrete([[2, 3], [3, 4]]), "b": spaces.Tuple([spaces.Box(0, 99, (2,), int)])}),
    ],
)
def test_encoding_actions_undoes_decoding(space):
    codec = ActionCodec(space)
    rows = np.concatenate([codec.encode(space.sample())[0] for _ in range(20)])
    actions = codec.decode(rows)
    encoded, batched = codec.encode(actions)
    assert batched
    np.testing.assert_allclose(encoded, rows, atol=1e-6)
    single = space.sample()
    np.testing.assert_allclose(
        *(spaces.flatten(space, x) for x in (codec.decode(codec.encode(single)[0])[0], single)), 1e-6
    )
