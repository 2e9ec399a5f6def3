import pytest
import torch

from sb3_dreamer.nn.moments import Moments


@pytest.mark.parametrize("pooled", [False, True])
def test_the_statistics_are_those_of_all_batches(pooled):
    x = torch.randn(20, 8, 3) * torch.tensor([0.01, 1, 50]) + torch.arange(20.0)[:, None, None] / 100 + 7
    moments = Moments((3,), pooled)
    for batch in x:
        moments.adapt(batch)
    variance = x.var((0, 1), correction=0)
    torch.testing.assert_close(moments.mean, x.mean((0, 1)))
    torch.testing.assert_close(moments.variance, variance.mean() if pooled else variance, rtol=1e-3, atol=0)
    one_deviation = moments(moments.mean + moments.variance.sqrt())
    torch.testing.assert_close(one_deviation, torch.ones(3), rtol=0.01, atol=0)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_the_statistics_of_an_entry_start_again_when_it_begins_to_vary(noise):
    moments = Moments((2,), any_scale=True)
    for _ in range(500):
        moments.adapt(torch.randn(64, 2) * torch.tensor([1, noise]))
    for _ in range(20):
        moments.adapt(torch.randn(64, 2) * 2)
    assert moments.variance.tolist() == pytest.approx([(500 + 20 * 4) / 520, 4], rel=0.1)


def test_an_entry_that_never_varied_stays_moderate_when_it_does():
    moments = Moments((1,))
    moments.adapt(torch.ones(8, 1))
    assert moments(torch.ones(1)) == 0
    assert 10 < moments(torch.zeros(1)).abs() < 50
