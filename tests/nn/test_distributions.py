import math

import pytest
import torch
from torch.distributions import Categorical, Normal, kl_divergence

from sb3_dreamer.nn import distributions as d


def test_symlog_and_its_inverse():
    x = torch.tensor([-1e6, -(math.e - 1), 0.0, 1e-6, math.e**2 - 1])
    assert d.symlog(x)[1:].tolist() == pytest.approx([-1, 0, 1e-6, 2])
    assert d.symexp(d.symlog(x)).tolist() == pytest.approx(x.tolist(), rel=1e-5)


def test_symexp_has_a_slope_of_one_at_zero():
    x = torch.tensor([-1.0, 0.0, 1.0], requires_grad=True)
    d.symexp(x).sum().backward()
    assert x.grad.tolist() == pytest.approx([math.e, 1, math.e])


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
    expected = kl_divergence(Normal(mean, std), Normal(x, std.flip(0))).sum(-1)
    torch.testing.assert_close(d.normal_kl(mean, std, x, std.flip(0)), expected)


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
