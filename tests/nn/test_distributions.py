import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal, kl_divergence

from sb3_dreamer.nn import distributions as d

TWO_HOT = d.TwoHot(255, 20.0)


def test_symlog_and_its_inverse():
    x = torch.tensor([-1e6, -(math.e - 1), 0.0, 1e-6, math.e**2 - 1])
    assert d.symlog(x)[1:].tolist() == pytest.approx([-1, 0, 1e-6, 2])
    assert d.symexp(d.symlog(x)).tolist() == pytest.approx(x.tolist(), rel=1e-5)


def test_bins_are_antisymmetric_and_even_in_symlog():
    assert torch.equal(TWO_HOT.bins, -TWO_HOT.bins.flip(0))
    torch.testing.assert_close(d.symlog(TWO_HOT.bins), torch.linspace(-20, 20, 255))


@given(st.floats(-(2.0**28), 2.0**28, width=32) | st.floats(-2, 2, width=32) | st.sampled_from(TWO_HOT.bins.tolist()))
def test_two_hot_shares_a_value_between_its_neighbours(value):
    bins = TWO_HOT.bins.double().numpy()
    above = min(int(np.searchsorted(bins, value, side="right")), 254)
    expected = np.zeros(255)
    expected[above] = (value - bins[above - 1]) / (bins[above] - bins[above - 1])
    expected[above - 1] = 1 - expected[above]
    np.testing.assert_allclose(TWO_HOT.encode(torch.tensor(value)), expected, atol=1e-5)


def test_values_out_of_range_go_to_the_end_bins():
    assert torch.equal(TWO_HOT.encode(torch.tensor([-1e30, 1e30])), torch.eye(255)[[0, -1]])


def test_the_mean_recovers_the_value_and_is_exactly_zero_when_uniform():
    values = torch.tensor([-1234.5, -0.01, 0.0, 0.7, 1e6])
    torch.testing.assert_close(TWO_HOT.mean(TWO_HOT.encode(values).log()), values)
    assert TWO_HOT.mean(torch.zeros(255)) == 0


def test_kl_and_entropy_match_torch():
    p, q = (d.mixed_softmax(3 * torch.randn(5, 4, 6), 0.01) for _ in range(2))
    theirs = [Categorical(x.transpose(1, 2)) for x in (p, q)]
    torch.testing.assert_close(d.categorical_kl(p, q), kl_divergence(*theirs).sum(-1))
    torch.testing.assert_close(d.categorical_entropy(p), theirs[0].entropy().sum(-1))


def test_unimix_is_a_floor_under_every_class():
    assert d.mixed_softmax(torch.tensor([[100.0], [0.0]]), 0.01)[:, 0].tolist() == pytest.approx([0.995, 0.005])


def test_normal_matches_torch():
    x, mean, std = torch.randn(5, 3), torch.randn(5, 3), torch.rand(5, 3) + 0.1
    torch.testing.assert_close(d.normal_log_prob(x, mean, std), Normal(mean, std).log_prob(x).sum(-1))
    torch.testing.assert_close(d.normal_entropy(std), Normal(mean, std).entropy().sum(-1))


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_samples_have_the_given_frequencies(classes):
    probs = torch.randn(classes, 1).softmax(0)
    samples = d.sample_one_hot(probs.expand(classes, 10_000), (torch.arange(10_000) + 0.5) / 10_000)
    assert torch.equal(samples.sum(0), torch.ones(10_000))
    torch.testing.assert_close(samples.mean(1), probs[:, 0], atol=2e-4, rtol=0)


def test_a_sample_passes_gradients_straight_through_and_none_is_the_mode():
    probs = torch.tensor([[0.2], [0.5], [0.3]], requires_grad=True)
    mode = d.sample_one_hot(probs, None)
    assert mode[:, 0].tolist() == [0, 1, 0]
    mode.backward(upstream := torch.randn(3, 1))
    assert torch.equal(probs.grad, upstream)
