"""Distributions as functions of tensors. Randomness comes in as an argument, so that compiled code is pure.

Categorical tensors are (..., classes, variables): a softmax over a short last axis does not vectorise.
"""

import math

import torch
from torch import Tensor, nn


def symlog(x: Tensor) -> Tensor:
    return torch.sign(x) * torch.log1p(x.abs())


def symexp(x: Tensor) -> Tensor:
    return torch.sign(x) * torch.expm1(x.abs())


def mixed_softmax(logits: Tensor, unimix: float) -> Tensor:
    """Class probabilities, of which the share `unimix` is spread evenly."""
    return (1 - unimix) * logits.softmax(-2) + unimix / logits.shape[-2]


def one_hot(index: Tensor, classes: int) -> Tensor:
    """(..., variables) to (..., classes, variables), in float32."""
    return (index.unsqueeze(-2) == torch.arange(classes, device=index.device, dtype=index.dtype)[:, None]).float()


def sample_one_hot(probs: Tensor, uniform: Tensor | None) -> Tensor:
    """The class that a `uniform` draw of shape (..., variables) picks, or the mode. Gradients pass straight through."""
    fixed = probs.detach()
    if uniform is None:
        index = fixed.argmax(-2)
    else:
        index = (fixed.cumsum(-2)[..., :-1, :] <= uniform.unsqueeze(-2)).float().sum(-2)
    return one_hot(index, probs.shape[-2]) + (probs - fixed)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp(min=1e-30).log()


def categorical_kl(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q) from probabilities, summed over the variables."""
    return (p * (_log(p) - _log(q))).sum((-2, -1))


def categorical_entropy(p: Tensor) -> Tensor:
    return -(p * _log(p)).sum((-2, -1))


def normal_log_prob(x: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return (-0.5 * ((x - mean) / std).square() - std.log() - 0.5 * math.log(2 * math.pi)).sum(-1)


def normal_entropy(std: Tensor) -> Tensor:
    return (std.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


class TwoHot(nn.Module):
    """A scalar as a distribution over an odd number of bins, evenly spaced in symlog from -`limit` to `limit`."""

    bins: Tensor
    gaps: Tensor

    def __init__(self, count: int, limit: float) -> None:
        super().__init__()
        half = symexp(torch.linspace(-limit, 0, count // 2 + 1))
        bins = torch.cat([half, -half[:-1].flip(0)])
        self.register_buffer("bins", bins, persistent=False)
        self.register_buffer("gaps", torch.cat([torch.ones(1), bins.diff(), torch.ones(1)]), persistent=False)

    def encode(self, value: Tensor) -> Tensor:
        """Shares each value between its two neighbouring bins, so that their weighted mean is the value."""
        offset = value.clamp(self.bins[0], self.bins[-1]).unsqueeze(-1) - self.bins
        return (1 + torch.minimum(offset / self.gaps[:-1], -offset / self.gaps[1:])).clamp(min=0)

    def mean(self, logits: Tensor) -> Tensor:
        # The outer bins are huge. Subtracting mirrored bins first makes a symmetric distribution's mean exactly 0.
        probs, half = logits.softmax(-1), logits.shape[-1] // 2
        return ((probs[..., half + 1 :] - probs[..., :half].flip(-1)) * self.bins[half + 1 :]).sum(-1)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy against a distribution over the bins, such as `encode` gives."""
        return -(target * logits.log_softmax(-1)).sum(-1)
