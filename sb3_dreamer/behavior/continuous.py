"""Distributions of continuous actions. Each turns two raw outputs for each action into a list of parameters."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.config import PolicySettings
from sb3_dreamer.nn.distributions import normal_entropy, normal_log_prob, one_hot, sample_one_hot
from sb3_dreamer.nn.layers import Linear

_EDGE = 1 - 1e-6
_STRETCH = 1.4


def _cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * torch.erf(x * 0.5**0.5)


def _quantile(p: Tensor) -> Tensor:
    return 2**0.5 * torch.erfinv((2 * p - 1).clamp(-_EDGE, _EDGE))


def _inside(x: Tensor) -> Tensor:
    """Just within -1 and 1, with a gradient that passes straight through."""
    return x + (x.clamp(-_EDGE, _EDGE) - x).detach()


class BoundedNormal(nn.Module):
    """DreamerV3's: a normal whose mean lies between -1 and 1, and whose deviation between `min_std` and `max_std`."""

    def __init__(self, inputs: int, actions: int, settings: PolicySettings) -> None:
        super().__init__()
        self.settings = settings
        self.mean, self.std = Linear(inputs, actions, scale=0.01), Linear(inputs, actions, scale=0.01)

    def forward(self, hidden: Tensor) -> list[Tensor]:
        mean, spread = self._outputs(hidden)
        return [torch.tanh(mean), self._between(spread + 2)]

    def _outputs(self, hidden: Tensor) -> tuple[Tensor, ...]:
        """Both layers as one product, which takes no longer than either of them."""
        weight, bias = torch.cat([self.mean.weight, self.std.weight], 1), torch.cat([self.mean.bias, self.std.bias])
        return self.mean.product(hidden, weight, bias).chunk(2, -1)

    def _between(self, x: Tensor) -> Tensor:
        return self.settings.min_std + (self.settings.max_std - self.settings.min_std) * torch.sigmoid(x)

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        """A differentiable sample from standard normal `noise`, or the mode."""
        mean, std = parameters
        return mean if noise is None else torch.addcmul(mean, std, noise)

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-density of an action and the entropy, summed over its numbers."""
        return normal_log_prob(action, *parameters), normal_entropy(parameters[1])


class ClippedNormal(BoundedNormal):
    """GenRL's: samples are cut to the bounds, and scored as if they were not."""

    def forward(self, hidden: Tensor) -> list[Tensor]:
        mean, spread = self._outputs(hidden)
        return [torch.tanh(mean), self._between(spread / 2)]

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        return _inside(super().sample(parameters, noise))


class TruncatedNormal(ClippedNormal):
    """DreamerV2's: a normal given that it lies between -1 and 1."""

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        if noise is not None:
            mean, std = parameters
            noise = _quantile(torch.lerp(_cdf((-1 - mean) / std), _cdf((1 - mean) / std), _cdf(noise)))
        return super().sample(parameters, noise)

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = parameters
        low, high = (-1 - mean) / std, (1 - mean) / std
        mass = _cdf(high) - _cdf(low)
        tails = (low * torch.exp(-0.5 * low**2) - high * torch.exp(-0.5 * high**2)) / math.sqrt(2 * math.pi)
        log_prob, entropy = super().score(parameters, action)
        return log_prob - mass.log().sum(-1), entropy + (mass.log() + tails / (2 * mass)).sum(-1)


class Normal(BoundedNormal):
    """A normal whose mean lies between -5 and 5, and whose deviation starts at `initial_std`."""

    def forward(self, hidden: Tensor) -> list[Tensor]:
        (mean, spread), std = self._outputs(hidden), self.settings.initial_std
        spread = spread + (std + math.log(-math.expm1(-std)))
        return [5 * torch.tanh(mean / 5), F.softplus(spread) + self.settings.min_std]


def _log_tanh_slope(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x - F.softplus(-2 * x))


class TanhNormal(Normal):
    """DreamerV1's: the tanh of a `Normal`. Its mode and entropy come from evenly spaced quantiles."""

    quantiles: Tensor

    def __init__(self, inputs: int, actions: int, settings: PolicySettings) -> None:
        super().__init__(inputs, actions, settings)
        self.register_buffer("quantiles", _quantile((torch.arange(101) + 0.5) / 101), persistent=False)

    def _grid(self, parameters: list[Tensor]) -> Tensor:
        mean, std = parameters
        return mean[..., None] + std[..., None] * self.quantiles

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        if noise is not None:
            return torch.tanh(super().sample(parameters, noise))
        grid = self._grid(parameters)
        densest = (-0.5 * self.quantiles**2 - _log_tanh_slope(grid)).argmax(-1, keepdim=True)
        return torch.tanh(grid.gather(-1, densest)[..., 0])

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        before = torch.atanh(action.clamp(-_EDGE, _EDGE))
        log_prob, entropy = super().score(parameters, before)
        squeeze = _log_tanh_slope(self._grid(parameters)).mean(-1)
        return log_prob - _log_tanh_slope(before).sum(-1), entropy + squeeze.sum(-1)


class SquashedNormal(BoundedNormal):
    """The tanh of a normal whose deviation lies between `min_std` and `max_std`. Its mode is taken to be its median.

    Its entropy falls as the mean saturates, so an entropy bonus keeps the gradient alive.
    """

    def forward(self, hidden: Tensor) -> list[Tensor]:
        mean, spread = self._outputs(hidden)
        return [mean, self._between(spread + 2)]

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        return torch.tanh(super().sample(parameters, noise))

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        (mean, std), before = parameters, torch.atanh(action.clamp(-_EDGE, _EDGE))
        log_prob, entropy = super().score(parameters, before)
        # Gauss-Hermite quadrature at three points, which is good to 0.04 nats for a deviation up to 1.
        left, centre, right = _log_tanh_slope(torch.stack([mean - 3**0.5 * std, mean, mean + 3**0.5 * std]))
        return log_prob - _log_tanh_slope(before).sum(-1), entropy + (left + 4 * centre + right).sum(-1) / 6


class StretchedNormal(SquashedNormal):
    """A `SquashedNormal` that reaches beyond the bounds, where it is cut. Its entropy is that before the stretch.

    The best action often lies on a bound. A plain tanh gets there only at an entropy far below any useful target.
    """

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        return _STRETCH * super().sample(parameters, noise)

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        log_prob, entropy = super().score(parameters, action / _STRETCH)
        return log_prob - action.shape[-1] * math.log(_STRETCH), entropy


class Discretized(nn.Module):
    """Each number is a categorical over evenly spaced values from -1 to 1, with a straight-through gradient."""

    values: Tensor

    def __init__(self, inputs: int, actions: int, settings: PolicySettings) -> None:
        super().__init__()
        self.logits = Linear(inputs, settings.action_bins * actions, scale=0.01)
        self.register_buffer("values", torch.linspace(-1, 1, settings.action_bins)[:, None], persistent=False)

    def forward(self, hidden: Tensor) -> list[Tensor]:
        return [self.logits(hidden).unflatten(-1, (len(self.values), -1))]

    def sample(self, parameters: list[Tensor], noise: Tensor | None) -> Tensor:
        return (sample_one_hot(parameters[0].softmax(-2), None if noise is None else _cdf(noise)) * self.values).sum(-2)

    def score(self, parameters: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, bins = parameters[0].log_softmax(-2), len(self.values)
        chosen = one_hot(((action + 1) * (bins - 1) / 2).round(), bins)
        return (chosen * log_probs).sum((-2, -1)), -(log_probs.exp() * log_probs).sum((-2, -1))


DISTRIBUTIONS: dict[str, type[BoundedNormal | Discretized]] = {
    "bounded_normal": BoundedNormal,
    "clipped_normal": ClippedNormal,
    "truncated_normal": TruncatedNormal,
    "normal": Normal,
    "tanh_normal": TanhNormal,
    "squashed_normal": SquashedNormal,
    "stretched_normal": StretchedNormal,
    "discretized": Discretized,
}
