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
# At the start, the continuous target is higher by these nats per dimension, and the discrete relative bonus by this
# multiple of itself. Both fall by a factor of e in `_ANNEALING_UPDATES`.
_TARGET_EXCESS, _BONUS_EXCESS, _ANNEALING_UPDATES = 0.9, 4.5, 1500


class Temperature(nn.Module):
    """One weight for the continuous actions and one for the discrete ones. Each is at least `entropy_scale`.

    Given a target, a weight rises while the entropy is under it and falls while it is over. The entropy starts high
    and is annealed, because an actor that commits to an untrained model collects no data against its mistake.
    """

    log_weights: Tensor
    excess: Tensor
    """The share of the initial excess that is left. A new reward does not restore it, as the model stays trained."""
    target_excess: Tensor
    targets: Tensor
    spans: Tensor
    controlled: Tensor

    def __init__(self, spec: ActionSpec, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.scale, given = settings.entropy_scale, (settings.target_entropy, settings.target_choice_entropy)
        spans = torch.tensor([spec.continuous, sum(count * math.log(classes) for classes, count in spec.groups)])
        self.adapts = any(target is not None for target in given)
        self.register_buffer("log_weights", torch.tensor(_START).log())
        self.register_buffer("excess", torch.ones(()))
        self.register_buffer("target_excess", torch.tensor([_TARGET_EXCESS, 0.0]), persistent=False)
        self.register_buffer("targets", torch.tensor([target or 0.0 for target in given]), persistent=False)
        self.register_buffer("spans", spans.float().clamp(min=1e-6), persistent=False)
        self.register_buffer("controlled", torch.tensor([target is not None for target in given]), persistent=False)

    def reset(self) -> None:
        self.log_weights.copy_(torch.tensor(_START).log())

    def forward(self, entropy: Tensor) -> Tensor:
        """(H, N): the bonus for (H, N, 2) entropies."""
        if not self.adapts:
            return self.scale * entropy.sum(-1)
        return (entropy * torch.where(self.controlled, self.log_weights.exp(), self.scale)).sum(-1)

    def relative_bonus(self, entropy: Tensor, weight: Tensor) -> Tensor:
        """(H, N): a further bonus, which no target lowers. So it holds in the few states where a choice matters too."""
        continuous, discrete = entropy.unbind(-1)
        return weight * (continuous + (1 + _BONUS_EXCESS * self.excess) * discrete)

    def track(self, entropy: Tensor, survival: Tensor, max_entropy: Tensor | None = None) -> None:
        """Moves the weights towards the targets. With action masks, `max_entropy` is that of uniform legal actions."""
        self.excess.mul_(1 - 1 / _ANNEALING_UPDATES)
        if not self.adapts:
            return
        weight, spans = survival / ranks.mean(survival.sum()), self.spans
        if max_entropy is not None:
            spans = torch.stack([spans[0], ranks.mean((max_entropy * weight).sum()).clamp(min=1e-6)])
        mean = ranks.mean((entropy * weight[..., None]).sum((0, 1)))
        shortfall = (self.targets + self.excess * self.target_excess - mean / spans).nan_to_num().clamp(-1, 1)
        self.log_weights.add_(_RATE * shortfall * self.controlled).clamp_(math.log(max(self.scale, _LEAST)), 0)
