"""Actors: states to encoded actions."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import normal_entropy, normal_log_prob, one_hot, sample_one_hot
from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.specs import ActionSpec, Sizes


class Choice(NamedTuple):
    action: Tensor
    """(N, A), differentiable: reparameterised where continuous, and straight-through where discrete."""
    log_prob: Tensor
    """(N,), with the action held fixed."""
    entropy: Tensor


def action_noise(spec: ActionSpec, runtime: Runtime, *shape: int) -> Tensor:
    """The draws that an actor turns into actions: a normal for each continuous number, a uniform for each variable."""
    return torch.cat([runtime.normal(*shape, spec.continuous), runtime.uniform(*shape, spec.variables)], -1)


def _split_noise(spec: ActionSpec, noise: Tensor) -> list[Tensor]:
    return list(noise.split([spec.continuous, *(variables for _, variables in spec.groups)], -1))


class Actor(nn.Module):
    """A normal with a bounded mean and deviation for continuous actions, and categoricals for discrete ones."""

    def __init__(self, sizes: Sizes, settings: PolicySettings) -> None:
        super().__init__()
        self.spec, self.min_std, self.max_std = sizes.action, settings.min_std, settings.max_std
        self.mlp = MLP(sizes.feature, sizes.units, settings.actor_layers)
        if self.spec.continuous:
            self.mean = Linear(sizes.units, self.spec.continuous, scale=0.01)
            self.std = Linear(sizes.units, self.spec.continuous, scale=0.01)
        self.logits = nn.ModuleList(Linear(sizes.units, width, scale=0.01) for width in self.spec.widths[1:])

    def forward(self, feature: Tensor, noise: Tensor | None) -> Choice:
        """Samples with `noise` from `action_noise`, or takes the mode if it is None."""
        hidden = self.mlp(feature)
        normal, *uniforms = [None] * len(self.spec.widths) if noise is None else _split_noise(self.spec, noise)
        actions = []
        log_prob = entropy = feature.new_zeros(len(feature))
        if self.spec.continuous:
            mean = torch.tanh(self.mean(hidden))
            std = self.min_std + (self.max_std - self.min_std) * torch.sigmoid(self.std(hidden) + 2)
            actions.append(mean if normal is None else mean + std * normal)
            log_prob, entropy = normal_log_prob(actions[-1].detach(), mean, std), normal_entropy(std)
        for group, output, uniform in zip(self.spec.groups, self.logits, uniforms, strict=True):
            log_probs = output(hidden).unflatten(1, group).log_softmax(1)
            probs = log_probs.exp()
            sample = sample_one_hot(probs, uniform)
            actions.append(sample.flatten(1))
            log_prob = log_prob + (sample.detach() * log_probs).sum((1, 2))
            entropy = entropy - (probs * log_probs).sum((1, 2))
        return Choice(torch.cat(actions, -1), log_prob, entropy)


def uniform_action(spec: ActionSpec, noise: Tensor) -> Tensor:
    """Actions that are uniform over the whole action space, from `action_noise`."""
    normal, *uniforms = _split_noise(spec, noise)
    discrete = (one_hot((u * k).floor(), k).flatten(1) for (k, _), u in zip(spec.groups, uniforms, strict=True))
    return torch.cat([torch.erf(normal * 0.5**0.5), *discrete], -1)
