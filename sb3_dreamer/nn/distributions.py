"""Distributions as functions of tensors. Randomness comes in as an argument, so that compiled code is pure.

Categorical tensors are (..., classes, variables): a softmax over a short last axis does not vectorise.
"""

import math

import torch
from torch import Tensor


def _sign(x: Tensor) -> Tensor:
    """1 at 0, where `abs` and `sign` would give no gradient. ONNX has no `copysign`."""
    return torch.where(x < 0, -1.0, 1.0)


def symlog(x: Tensor) -> Tensor:
    sign = _sign(x)
    return sign * torch.log1p(sign * x)


def symexp(x: Tensor) -> Tensor:
    sign = _sign(x)
    return sign * torch.expm1(sign * x)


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


def normal_kl(p_mean: Tensor, p_std: Tensor, q_mean: Tensor, q_std: Tensor) -> Tensor:
    ratio = p_std / q_std
    return (0.5 * (ratio.square() + ((p_mean - q_mean) / q_std).square() - 1) - ratio.log()).sum(-1)
