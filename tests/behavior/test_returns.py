import numpy as np
import pytest
import torch

from sb3_dreamer.behavior.returns import ReturnScale, lambda_returns
from tests.support import with_statistics


@pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])
@pytest.mark.parametrize("horizon", [1, 2, 7])
def test_a_lambda_return_is_the_weighted_mean_of_the_n_step_returns(lam, horizon):
    reward, discount, value = torch.randn(horizon, 3), torch.rand(horizon, 3), torch.randn(horizon, 3)

    def n_step(t, n):
        rewards = sum(discount[t:k].prod(0) * reward[k] for k in range(t, t + n))
        return rewards + discount[t : t + n].prod(0) * value[t + n - 1]

    for t, ours in enumerate(lambda_returns(reward, discount, value, lam)):
        left = horizon - t
        shorter = sum((1 - lam) * lam ** (n - 1) * n_step(t, n) for n in range(1, left))
        torch.testing.assert_close(ours, shorter + lam ** (left - 1) * n_step(t, left))


def test_termination_cuts_the_return_and_truncation_bootstraps():
    reward, value = torch.ones(2, 2), torch.tensor([[10.0, 10.0], [99.0, 99.0]])
    discount, lam = torch.tensor([[0.0, 0.5], [0.5, 0.5]]), torch.tensor([[0.0, 0.0], [1.0, 1.0]])
    assert lambda_returns(reward, discount, value, lam)[0].tolist() == [1, 1 + 0.5 * 10]


def test_the_scale_follows_the_percentiles_and_is_at_least_one():
    scale, returns = ReturnScale(), 100 * torch.randn(15, 37)
    spread = np.diff(np.percentile(returns, [5, 95]))[0]
    for n in range(1, 4):
        assert float(with_statistics(scale, returns, 1.0)) == pytest.approx((1 - 0.99**n) * spread, rel=1e-4)
    assert with_statistics(ReturnScale(), returns / 1000, 1.0) == 1


def test_returns_that_are_not_finite_leave_the_scale_alone():
    scale = ReturnScale()
    before = with_statistics(scale, 1000 * torch.randn(100), 1.0)
    assert with_statistics(scale, torch.full((100,), torch.nan), 1.0) == before
