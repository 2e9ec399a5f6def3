"""Returns, and the running scale that makes them comparable between tasks."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.moments import moved_towards
from sb3_dreamer.nn.runtime import Runtime


def lambda_returns(reward: Tensor, discount: Tensor, value: Tensor, lam: Tensor | float) -> Tensor:
    """Returns for states 0..H-1, from (H, N) inputs whose row t describes arriving at state t + 1.

    R[t] = reward[t] + discount[t] ((1 - λ) value[t] + λ R[t + 1]), and the last row bootstraps from its value alone.
    """
    carry = discount * lam
    immediate = reward + (discount - carry) * value
    returns = [value[-1]]
    for row, weight in zip(immediate.unbind()[::-1], carry.unbind()[::-1], strict=True):
        returns.append(torch.addcmul(row, weight, returns[-1]))
    return torch.stack(returns[:0:-1])


class ReturnScale(nn.Module):
    """The range between moving averages of the 5th and 95th percentile, and at least `least`."""

    percentiles: Tensor
    levels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("percentiles", torch.zeros(2))
        self.register_buffer("levels", torch.tensor([0.05, 0.95]), persistent=False)

    @torch.no_grad()
    def forward(self, returns: Tensor, least: Tensor | float, runtime: Runtime) -> Tensor:
        """The scale, with this batch of returns included."""
        ordered = ranks.all_gather(returns.flatten()).sort().values
        position = self.levels * (len(ordered) - 1)
        quantiles = ordered[position.floor().long()].lerp(ordered[position.ceil().long()], position.frac())
        percentiles = moved_towards(self.percentiles, quantiles, 0.01)
        runtime.defer(self._store, percentiles)
        return (percentiles[1] - percentiles[0]).clamp(min=least)

    @property
    def range(self) -> Tensor:
        """Of the batches before the present one."""
        return self.percentiles[1] - self.percentiles[0]

    def _store(self, percentiles: Tensor) -> None:
        self.percentiles.copy_(percentiles)


class RewardScale(nn.Module):
    """Divides rewards by a moving average of their size, which starts at 1."""

    size: Tensor

    def __init__(self, momentum: float) -> None:
        super().__init__()
        self.rate = 1 - momentum
        self.register_buffer("size", torch.ones(()))

    def forward(self, reward: Tensor, runtime: Runtime) -> Tensor:
        size = moved_towards(self.size, ranks.mean(reward.detach().abs().mean()), self.rate)
        runtime.defer(self._store, size)
        return reward / (size + 1e-8)

    def _store(self, size: Tensor) -> None:
        self.size.copy_(size)
