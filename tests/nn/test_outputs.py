import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_dreamer.nn.distributions import symlog
from sb3_dreamer.nn.outputs import make_output

TWO_HOT = make_output("two_hot", 255, 20.0)
KINDS = ["two_hot", "symlog_two_hot", "symlog", "normal"]


def encode(output, value):
    """The distribution against which the loss is the cross-entropy."""
    raw = torch.zeros(output.size, requires_grad=True)
    output.loss(raw, torch.tensor([value])).sum().backward()
    return 1 / output.size - raw.grad


def test_bins_are_antisymmetric_and_even_in_symlog():
    assert torch.equal(TWO_HOT.bins, -TWO_HOT.bins.flip(0))
    torch.testing.assert_close(symlog(TWO_HOT.bins), torch.linspace(-20, 20, 255))


@given(st.floats(-(2.0**28), 2.0**28, width=32) | st.floats(-2, 2, width=32) | st.sampled_from(TWO_HOT.bins.tolist()))
def test_two_hot_shares_a_value_between_its_neighbours(value):
    bins = TWO_HOT.bins.double().numpy()
    above = min(int(np.searchsorted(bins, value, side="right")), 254)
    expected = np.zeros(255)
    expected[above] = (value - bins[above - 1]) / (bins[above] - bins[above - 1])
    expected[above - 1] = 1 - expected[above]
    np.testing.assert_allclose(encode(TWO_HOT, value), expected, atol=1e-5)


@pytest.mark.parametrize(("value", "index"), [(-1e30, 0), (1e30, -1)])
def test_values_out_of_range_go_to_the_end_bins(value, index):
    torch.testing.assert_close(encode(TWO_HOT, value), torch.eye(255)[index])


def test_the_two_hot_mean_is_exactly_zero_when_uniform_but_for_rounding():
    assert TWO_HOT.mean(torch.zeros(255)) == 0
    assert TWO_HOT.mean(-3 + 3e-7 * torch.randn(255)) == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", [-1234.5, -0.01, 0.0, 0.7, 1e6])
def test_the_prediction_with_the_least_loss_is_the_target(kind, value):
    output, target = make_output(kind, 255, 20.0), torch.tensor([value])
    if output.size > 1:
        shares = encode(output, value)
        raw = torch.where(shares > 1e-6, shares, 1e-30).log()
    else:
        raw = symlog(target) if kind == "symlog" else target.clone()
    output.loss(raw.requires_grad_(), target).sum().backward()
    assert raw.grad.abs().max() < 1e-5
    assert output.mean(raw).item() == pytest.approx(value, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("kind", "loss"), [("normal", 0.5 * (math.e**2 - 1) ** 2), ("symlog", 4), ("two_hot", 0)])
def test_each_target_has_its_own_loss(kind, loss):
    output = make_output(kind, 5, 3.0)
    found = output.loss(torch.zeros(output.size), torch.tensor([0, math.e**2 - 1]))
    assert found.tolist() == pytest.approx([0, loss] if loss else [math.log(5)] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_target_that_is_no_number_spoils_the_loss(kind):
    output = make_output(kind, 5, 3.0)
    assert output.loss(torch.zeros(output.size), torch.tensor([math.nan])).isnan().all()


def fitted(rewards, steps=300):
    """The adaptive output's prediction, after its logits have been trained on samples of these rewards."""
    output, raw = make_output("adaptive_two_hot", 63, 15.0), torch.zeros(63, requires_grad=True)
    optimizer = torch.optim.Adam([raw], 3e-3)
    for _ in range(steps):
        batch = rewards[torch.randint(len(rewards), (512,))]
        output.calibrate(batch)
        output.track(batch)
        optimizer.zero_grad()
        output.loss(raw, batch).mean().backward()
        optimizer.step()
    return output.mean(raw).item()


@pytest.mark.parametrize("scale", [1e-3, 1e4])
@pytest.mark.parametrize(("usual", "rare", "count"), [(0, 30, 10), (1, -30, 10), (0, 1, 100), (-1, 1000, 100)])
def test_the_adaptive_prediction_is_the_expected_reward_at_any_scale(usual, rare, count, scale):
    rewards = scale * torch.tensor([rare] + [usual] * (count - 1))
    assert fitted(rewards) == pytest.approx(rewards.mean().item(), rel=0.1)


def test_stray_logits_cannot_reach_bins_that_were_never_a_target():
    output, rewards = make_output("adaptive_two_hot", 63, 15.0), torch.rand(100)
    for _ in range(2):
        output.calibrate(rewards)
        output.track(rewards)
    means = output.mean(torch.randn(1000, 63))
    assert 0 < means.min() < means.max() < 1.5
    # Logits this large outweigh the prior, as those of a state far from the data do.
    means = output.mean(100 * torch.randn(1000, 63))
    assert 0 <= means.min() < means.max() < 2


@pytest.mark.parametrize("reward", [0.0, math.nan, math.inf])
def test_the_unit_rests_on_finite_rewards_that_are_not_zero(reward):
    output = make_output("adaptive_two_hot", 63, 15.0)
    for rewards in ([reward], [0, 0, -3, 5.0], [reward]):
        output.calibrate(torch.tensor(rewards))
        output.track(torch.tensor(rewards))
    assert output.unit == 4
    assert output.mean(torch.zeros(63)).isfinite()
