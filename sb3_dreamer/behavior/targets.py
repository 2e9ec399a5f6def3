"""Which imagined states train the critic and the actor, and towards what. The three Dreamers count them differently."""

from typing import NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.behavior.returns import lambda_returns


class Targets(NamedTuple):
    states: slice
    """The imagined states on which the critic trains."""
    returns: Tensor
    critic_weight: Tensor
    outcome: Tensor
    """(K, N): the return that each of the first K actions leads to."""
    actor_weight: Tensor


def _survival(first: Tensor, discount: Tensor) -> Tensor:
    return torch.cat([first[None], discount.detach()]).cumprod(0)


def v3_targets(imagined: Imagined, reward: Tensor, value: Tensor, lam: float) -> Targets:
    """A value counts the rewards after its state. `reward` is for states 1 to H, and `value` for 0 to H."""
    returns = lambda_returns(reward, imagined.discount, value[1:], lam)
    return Targets(slice(0, -1), returns, imagined.survival, returns, imagined.survival)


def _v2_targets(imagined: Imagined, reward: Tensor, start_discount: Tensor, value: Tensor, lam: float) -> Targets:
    """A value also counts the reward for arriving at its state. `reward` is for states 0 to H."""
    discount = torch.cat([start_discount[None], imagined.discount[:-1]])
    returns = lambda_returns(reward[:-1], discount, value[1:], lam)
    weight = _survival(torch.ones_like(start_discount), discount[:-1])
    return Targets(slice(0, -1), returns, weight, returns[1:], weight[:-1])


def _v1_targets(imagined: Imagined, reward: Tensor, start_discount: Tensor, value: Tensor, lam: float) -> Targets:
    """As V2's, from state 1 on. A rollout from a terminal state does not count."""
    returns = lambda_returns(reward[1:-1], imagined.discount[:-1], value[2:], lam)
    weight = _survival((start_discount > 0).float(), imagined.discount[:-2])
    return Targets(slice(1, -1), returns, weight, returns, weight)


COUNTING_OWN_REWARD = {"v1": _v1_targets, "v2": _v2_targets}
