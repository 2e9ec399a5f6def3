"""Which discrete actions are legal. `legal` is boolean, laid out as the one-hot part of an encoded action."""

import torch
from torch import Tensor

from sb3_dreamer.nn.distributions import sample_one_hot
from sb3_dreamer.world.specs import ActionSpec


def legalized(action: Tensor, spec: ActionSpec, legal: Tensor | None, uniform: Tensor | None = None) -> Tensor:
    """Replaces each illegal choice by a legal one: by the first, or by any with (N, variables) `uniform` draws."""
    if legal is None:
        return action
    parts = [action[:, : spec.continuous]]
    draws = [None] * len(spec.groups) if uniform is None else uniform.split([n for _, n in spec.groups], -1)
    for chosen, allowed, draw in zip(
        spec.choices(action[:, spec.continuous :]), spec.choices(legal), draws, strict=True
    ):
        share = allowed / allowed.sum(1, keepdim=True)
        # Short of 1, so that rounding cannot carry a draw past the last legal choice.
        other = sample_one_hot(share, None if draw is None else draw * (1 - 1e-4))
        parts.append(torch.where((chosen * allowed).sum(1, keepdim=True) > 0.5, chosen, other).flatten(1))
    return torch.cat(parts, -1)


def max_entropy(spec: ActionSpec, legal: Tensor) -> Tensor:
    """The entropy of uniform legal choices."""
    return torch.stack([allowed.sum(-2).log().sum(-1) for allowed in spec.choices(legal)]).sum(0)
