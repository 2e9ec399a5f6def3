"""Ways in which a network predicts one number. Each reads the network's raw outputs, (..., size)."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import symexp, symlog


class Output(nn.Module, ABC):
    size = 1

    @abstractmethod
    def mean(self, raw: Tensor) -> Tensor:
        """(...): the prediction."""

    @abstractmethod
    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """(..., n): the loss against each of n targets, (..., n), which get no gradient."""


class Normal(Output):
    """A normal of variance 1."""

    def mean(self, raw: Tensor) -> Tensor:
        return raw[..., 0]

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return 0.5 * (raw - targets.detach()).square()


def learned_normal_loss(raw: Tensor, targets: Tensor) -> Tensor:
    """The negative log-density, without its constant, under means and deviations that lie side by side in `raw`."""
    mean, spread = raw.chunk(2, -1)
    std = F.softplus(spread).clamp(min=1e-6)
    return 0.5 * ((mean - targets.detach()) / std).square() + std.log()


class LearnedNormal(Normal):
    size = 2

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return learned_normal_loss(raw, targets)


class Symlog(Output):
    """The squared error of the symlog."""

    def mean(self, raw: Tensor) -> Tensor:
        # Beyond this, the exponential would leave float32.
        return symexp(raw[..., 0].clamp(-80, 80))

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return (raw - symlog(targets.detach())).square()


class TwoHot(Output):
    """A distribution over an odd number of bins, evenly spaced in symlog from -`limit` to `limit`.

    A target is shared between its two neighbouring bins, so that their weighted mean is the target.
    """

    bins: Tensor

    def __init__(self, count: int, limit: float) -> None:
        super().__init__()
        self.size, self.limit = count, limit
        half = self._from_symlog(torch.linspace(-limit, 0, count // 2 + 1))
        self.register_buffer("bins", torch.cat([half, -half[:-1].flip(0)]), persistent=False)

    def _from_symlog(self, x: Tensor) -> Tensor:
        return symexp(x)

    def mean(self, raw: Tensor) -> Tensor:
        # The bins sum to 0, so an offset changes nothing but this: the huge outer bins, which are all equally likely
        # until a target falls into them, add exactly 0. One rounding between two of them would add about 0.1.
        # (Pairing mirrored bins needs `flip`, whose gradient after a softmax torch 2.13 compiles wrongly.)
        probs = raw.softmax(-1)
        outermost = probs[..., :1].detach()
        offset = torch.where((probs - outermost).abs() < 1e-5 * outermost, probs.detach(), outermost)
        return ((probs - offset) * self.bins).sum(-1)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        targets = targets.detach()
        position = (symlog(targets) / self.limit + 1) * (self.size // 2)
        # A NaN must spoil the loss, and not the index.
        below = position.nan_to_num().clamp(0, self.size - 2).long()
        share = self._share(targets, self.bins[below], self.bins[below + 1]).clamp(0, 1)
        log_probs = raw.log_softmax(-1).gather(-1, torch.cat([below, below + 1], -1))
        lower, upper = log_probs.chunk(2, -1)
        return (share - 1) * lower - share * upper

    def _share(self, targets: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return (targets - lower) / (upper - lower)


class SymlogTwoHot(TwoHot):
    """As `TwoHot`, but of the symlog: the prediction is the symexp of the mean, which stray mass hardly moves."""

    def _from_symlog(self, x: Tensor) -> Tensor:
        return x

    def mean(self, raw: Tensor) -> Tensor:
        return symexp((raw.softmax(-1) * self.bins).sum(-1))

    def _share(self, targets: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        return super()._share(symlog(targets), lower, upper)


def make_output(kind: str, bins: int, limit: float) -> Output:
    binned = {"two_hot": TwoHot, "symlog_two_hot": SymlogTwoHot}
    plain: dict[str, type[Normal | Symlog]] = {"normal": Normal, "learned_normal": LearnedNormal, "symlog": Symlog}
    return binned[kind](bins, limit) if kind in binned else plain[kind]()
