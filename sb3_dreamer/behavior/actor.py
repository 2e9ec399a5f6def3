"""Actors: states to encoded actions."""

import math

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.continuous import DISTRIBUTIONS
from sb3_dreamer.behavior.target_network import TargetNetwork
from sb3_dreamer.behavior.temperature import Temperature
from sb3_dreamer.config import PolicySettings, Settings
from sb3_dreamer.nn.distributions import one_hot, sample_one_hot
from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import ActionSpec, Sizes

# The logit of an illegal action. With minus infinity, its term of the entropy would be NaN.
_NEVER = -1e9
# The share of its uniform probability below which a discrete action meets the barrier.
_BARRIER = 0.1
# The nats for each continuous number below which a state's entropy meets it, and the weight of that term.
_LEAST_ENTROPY, _ENTROPY_WEIGHT = -1.0, 6.0


def action_noise(spec: ActionSpec, runtime: Runtime, *shape: int) -> Tensor:
    """The draws that an actor turns into actions: a normal for each continuous number, a uniform for each variable."""
    return torch.cat([runtime.normal(*shape, spec.continuous), runtime.uniform(*shape, spec.variables)], -1)


def _split_noise(spec: ActionSpec, noise: Tensor) -> list[Tensor]:
    return list(noise.split([spec.continuous, *(variables for _, variables in spec.groups)], -1))


def with_task(feature: Tensor, task: Tensor | None, size: int) -> Tensor:
    """What actors and critics read. The environment's own task is a vector of zeros."""
    if not size:
        return feature
    return torch.cat([feature, (feature.new_zeros(size) if task is None else task).expand(*feature.shape[:-1], -1)], -1)


class _Network(nn.Module):
    def __init__(self, sizes: Sizes, settings: PolicySettings) -> None:
        super().__init__()
        spec, kind = sizes.action, DISTRIBUTIONS[settings.action_distribution]
        self.mlp = MLP(sizes.feature + settings.task_size, sizes.units, settings.actor_layers, sizes.style)
        self.continuous = kind(sizes.units, spec.continuous, settings) if spec.continuous else None
        self.logits = nn.ModuleList(Linear(sizes.units, width, scale=0.01) for width in spec.widths[1:])

    def forward(self, feature: Tensor) -> list[Tensor]:
        hidden = self.mlp(feature)
        return [*(output(hidden) for output in self.logits), *(self.continuous(hidden) if self.continuous else ())]


class Actor(nn.Module):
    """Categoricals for discrete actions, and one of `DISTRIBUTIONS` for continuous ones."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        options = settings.actor_critic_kwargs
        self.spec, self.task_size = sizes.action, settings.policy_kwargs.task_size
        self.online = _Network(sizes, settings.policy_kwargs)
        self.temperature = Temperature(self.spec, options)
        self.slow = TargetNetwork(self.online, options) if options.slow_actor else None

    def forward(self, feature: Tensor, legal: Tensor | None = None, slow: bool = False) -> list[Tensor]:
        """The distribution of the action: each discrete group's logits, then the continuous part's parameters."""
        distribution = (self.slow if slow and self.slow else self.online)(feature)
        for i, allowed in enumerate(() if legal is None else legal.split(self.spec.widths[1:], -1)):
            distribution[i] = torch.where(allowed, distribution[i], _NEVER)
        return distribution

    def sample(self, distribution: list[Tensor], noise: Tensor | None) -> Tensor:
        """(N, A), with `noise` from `action_noise`, or the mode if it is None.

        It is differentiable: reparameterised where continuous, and straight-through where discrete.
        """
        normal, *uniforms = [None] * len(self.spec.widths) if noise is None else _split_noise(self.spec, noise)
        continuous = self.online.continuous
        parts = [continuous.sample(distribution[len(uniforms) :], normal)] if continuous else []
        for group, logits, uniform in zip(self.spec.groups, distribution, uniforms, strict=False):
            parts.append(sample_one_hot(logits.unflatten(1, group).softmax(1), uniform).flatten(1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def act(self, feature: Tensor, noise: Tensor | None, legal: Tensor | None = None) -> Tensor:
        return self.sample(self(feature, legal), noise)

    def score(self, distribution: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of an action held fixed, and (..., 2): the continuous and the discrete entropy."""
        numbers, *choices = action.detach().split(self.spec.widths, -1)
        log_prob = spread = entropy = action.new_zeros(action.shape[:-1])
        if continuous := self.online.continuous:
            log_prob, spread = continuous.score(distribution[len(choices) :], numbers)
        for group, logits, chosen in zip(self.spec.groups, distribution, choices, strict=False):
            log_probs = logits.unflatten(-1, group).log_softmax(-2).flatten(-2)
            log_prob = log_prob + (chosen * log_probs).sum(-1)
            entropy = entropy - (log_probs.exp() * log_probs).sum(-1)
        return log_prob, torch.stack([spread, entropy], -1)

    def barrier(self, distribution: list[Tensor], entropy: Tensor) -> Tensor:
        """(...): the nats by which the continuous `entropy` of `score` is too low, and legal choices are too unlikely.

        A target entropy is met on average, also if the actor saturates in the few states where its action matters.
        """
        terms = [_ENTROPY_WEIGHT * (_LEAST_ENTROPY * self.spec.continuous - entropy[..., :1]).relu()]
        for (classes, variables), logits in zip(self.spec.groups, distribution, strict=False):
            log_probs = logits.unflatten(-1, (classes, variables)).log_softmax(-2).flatten(-2)
            terms.append((math.log(_BARRIER / classes) - log_probs).relu() * (logits > _NEVER) / classes)
        return torch.cat(terms, -1).sum(-1)


def uniform_action(spec: ActionSpec, noise: Tensor) -> Tensor:
    """Actions that are uniform over the whole action space, from `action_noise`."""
    normal, *uniforms = _split_noise(spec, noise)
    discrete = (one_hot((u * k).floor(), k).flatten(1) for (k, _), u in zip(spec.groups, uniforms, strict=True))
    return torch.cat([torch.erf(normal * 0.5**0.5), *discrete], -1)
