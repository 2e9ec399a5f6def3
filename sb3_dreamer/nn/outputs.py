"""Ways in which a network predicts one number. Each reads the network's raw outputs, (..., size)."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.distributions import symexp, symlog
from sb3_dreamer.nn.moments import move_towards

# What a usual reward measures on the adaptive bins, which are about even up to 1, and grow by a factor beyond.
_FINENESS = 2


class Output(nn.Module, ABC):
    size = 1
    unit: Tensor
    """The size of a usual reward, as far as this output knows."""

    def __init__(self, adapts: bool = False) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(()), persistent=adapts)

    @abstractmethod
    def mean(self, raw: Tensor) -> Tensor:
        """(...): the prediction."""

    @abstractmethod
    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """(..., n): the loss against each of n targets, (..., n), which get no gradient."""

    def calibrate(self, rewards: Tensor) -> None:
        """Takes a batch of rewards into the scale."""

    def track(self, targets: Tensor) -> None:
        """Takes a batch of targets into the running statistics."""

    def ema_rates(self, rate: Tensor | float) -> dict[str, Tensor]:
        """For a copy with EMA weights that move at `rate`: the buffers to average too, and the rate of each."""
        return {}

    def reset(self) -> None:
        """Lets the next rewards and targets replace those taken in so far."""

    def forget_targets(self) -> None:
        """As `reset`, and until the next targets, an output that follows its targets predicts 0."""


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

    def __init__(self, count: int, limit: float, adapts: bool = False) -> None:
        super().__init__(adapts)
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
        below, share = self._locate(targets.detach())
        log_probs = raw.log_softmax(-1).gather(-1, torch.cat([below, below + 1], -1))
        lower, upper = log_probs.chunk(2, -1)
        return (share - 1) * lower - share * upper

    def _locate(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The bin below each target, and the share that goes to the one above."""
        position = (symlog(targets) / self.limit + 1) * (self.size // 2)
        # A NaN must spoil the loss, and not the index.
        below = position.nan_to_num().clamp(0, self.size - 2).long()
        return below, self._share(targets, self.bins[below], self.bins[below + 1]).clamp(0, 1)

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


class AdaptiveTwoHot(TwoHot):
    """As `TwoHot`, whose prediction is the expected target, but fit for short runs and for rewards of any size.

    The bins scale with the mean size of the rewards that are not 0. And the logits are added to the log of how often
    each bin has been a target. Without that, a young network's stray mass on the huge outer bins would swamp the mean.
    The mean is cut to the range of 0 and the bins that targets have reached.
    """

    frequency: Tensor
    log_prior: Tensor
    least: Tensor
    counts: Tensor
    """Of the batches that went into `unit`, and into `frequency`."""

    def __init__(self, count: int, limit: float) -> None:
        super().__init__(count, limit, adapts=True)
        self.register_buffer("counts", torch.zeros(2))
        self.register_buffer("frequency", (self.bins == 0).float())
        # A bin that no target has reached adds next to nothing to the mean, however far out it is.
        self.register_buffer("least", 1e-8 / (1 + self.bins.abs()), persistent=False)
        self.register_buffer("log_prior", (self.frequency + self.least).log())

    def mean(self, raw: Tensor) -> Tensor:
        bins = self.bins * (self.unit / _FINENESS)
        # In an unfamiliar state the logits can outweigh any prior. A critic would then learn from its own huge guess.
        reached = bins * (self.log_prior > (2 * self.least).log())
        return ((raw + self.log_prior).softmax(-1) @ bins).clamp(reached.min(), reached.max())

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return super().loss(raw + self.log_prior, targets * (_FINENESS / self.unit))

    @torch.no_grad()
    def calibrate(self, rewards: Tensor) -> None:
        total, paid = ranks.mean(torch.stack([rewards.abs().sum(), (rewards.abs() > 1e-20).sum()]))
        size = total / paid
        self.counts[0] += size.isfinite()
        move_towards(self.unit, size, (1 / self.counts[0]).clamp(min=1e-3))

    @torch.no_grad()
    def track(self, targets: Tensor) -> None:
        below, share = self._locate((targets.flatten() * (_FINENESS / self.unit)).nan_to_num())
        hits = torch.zeros_like(self.frequency).index_add_(0, below, 1 - share).index_add_(0, below + 1, share)
        known = ranks.mean(targets.sum()).isfinite()
        self.counts[1] += known
        rate = known * (1 / self.counts[1]).clamp(2e-3, 1)
        self.frequency.lerp_(ranks.mean(hits / len(share)), rate)
        self.log_prior.copy_((self.frequency + self.least).log())

    def ema_rates(self, rate: Tensor | float) -> dict[str, Tensor]:
        # A scale from before its first batch, or before a reset, says nothing.
        return dict(zip(("unit", "log_prior"), (1 / self.counts.clamp(min=1)).clamp(min=rate), strict=True))

    def reset(self) -> None:
        self.counts.zero_()

    def forget_targets(self) -> None:
        self.reset()
        self.frequency.copy_(self.bins == 0)
        self.log_prior.copy_((self.frequency + self.least).log())


def make_output(kind: str, bins: int, limit: float) -> Output:
    binned = {"two_hot": TwoHot, "symlog_two_hot": SymlogTwoHot, "adaptive_two_hot": AdaptiveTwoHot}
    plain: dict[str, type[Normal | Symlog]] = {"normal": Normal, "learned_normal": LearnedNormal, "symlog": Symlog}
    return binned[kind](bins, limit) if kind in binned else plain[kind]()
