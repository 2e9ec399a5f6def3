"""The weight of an actor's entropy."""

import math

import torch
from torch import Tensor, nn

from sb3_dreamer.config import ActorCriticSettings
from sb3_dreamer.nn import ranks
from sb3_dreamer.world.specs import ActionSpec

_LEAST, _RATE = 1e-6, 0.02
# For continuous and for discrete actions. The discrete weight takes too long to fall from a higher start.
_START = 0.3, 0.03
# The nats per dimension by which the continuous target starts higher, and the updates in which that falls by 1/e.
_EXCESS, _ANNEALING = 0.9, 1500


class Temperature(nn.Module):
    """One weight for the continuous actions and one for the discrete ones. Each is at least `entropy_scale`.

    Given a target, a weight rises while the entropy is under it and falls while it is over. The weights start high,
    and the continuous target is annealed. An actor that commits to an untrained model can learn to do nothing. It then
    collects no data against that, and its gradient does not reach a better action that is far away.
    """

    log_weights: Tensor
    excess: Tensor
    targets: Tensor
    spans: Tensor
    controlled: Tensor

    def __init__(self, spec: ActionSpec, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.scale, given = settings.entropy_scale, (settings.target_entropy, settings.target_choice_entropy)
        spans = torch.tensor([spec.continuous, sum(count * math.log(classes) for classes, count in spec.groups)])
        self.adapts = any(target is not None for target in given)
        self.register_buffer("log_weights", torch.tensor(_START).log())
        self.register_buffer("excess", torch.tensor([_EXCESS, 0.0]))
        self.register_buffer("targets", torch.tensor([target or 0.0 for target in given]), persistent=False)
        self.register_buffer("spans", spans.float().clamp(min=1e-6), persistent=False)
        self.register_buffer("controlled", torch.tensor([target is not None for target in given]), persistent=False)

    def reset(self) -> None:
        self.log_weights.copy_(torch.tensor(_START).log())
        self.excess[0] = _EXCESS

    def forward(self, entropy: Tensor) -> Tensor:
        """(H, N): the bonus for (H, N, 2) entropies."""
        if not self.adapts:
            return self.scale * entropy.sum(-1)
        return (entropy * torch.where(self.controlled, self.log_weights.exp(), self.scale)).sum(-1)

    def track(self, entropy: Tensor, survival: Tensor, max_entropy: Tensor | None = None) -> None:
        """Moves the weights towards the targets. With action masks, `max_entropy` is that of uniform legal actions."""
        if not self.adapts:
            return
        weight, spans = survival / ranks.mean(survival.sum()), self.spans
        if max_entropy is not None:
            spans = torch.stack([spans[0], ranks.mean((max_entropy * weight).sum()).clamp(min=1e-6)])
        mean = ranks.mean((entropy * weight[..., None]).sum((0, 1)))
        shortfall = (self.targets + self.excess - mean / spans).nan_to_num().clamp(-1, 1)
        self.excess.mul_(1 - 1 / _ANNEALING)
        self.log_weights.add_(_RATE * shortfall * self.controlled).clamp_(math.log(max(self.scale, _LEAST)), 0)
