"""Actors: states to encoded actions."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import normal_entropy, normal_log_prob, one_hot, sample_one_hot
from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.specs import ActionSpec, Sizes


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
        self.mlp = MLP(sizes.feature, sizes.units, settings.actor_layers, sizes.style)
        if self.spec.continuous:
            self.mean = Linear(sizes.units, self.spec.continuous, scale=0.01)
            self.std = Linear(sizes.units, self.spec.continuous, scale=0.01)
        self.logits = nn.ModuleList(Linear(sizes.units, width, scale=0.01) for width in self.spec.widths[1:])

    def forward(self, feature: Tensor) -> list[Tensor]:
        """The distribution of the action: mean and deviation if any part is continuous, then each group's logits."""
        hidden = self.mlp(feature)
        logits = [output(hidden) for output in self.logits]
        if not self.spec.continuous:
            return logits
        std = self.min_std + (self.max_std - self.min_std) * torch.sigmoid(self.std(hidden) + 2)
        return [torch.tanh(self.mean(hidden)), std, *logits]

    def sample(self, distribution: list[Tensor], noise: Tensor | None) -> Tensor:
        """(N, A), with `noise` from `action_noise`, or the mode if it is None.

        It is differentiable: reparameterised where continuous, and straight-through where discrete.
        """
        normal, *uniforms = [None] * len(self.spec.widths) if noise is None else _split_noise(self.spec, noise)
        parts, logits = [], distribution
        if self.spec.continuous:
            mean, std, *logits = distribution
            parts.append(mean if normal is None else torch.addcmul(mean, std, normal))
        for group, x, uniform in zip(self.spec.groups, logits, uniforms, strict=True):
            parts.append(sample_one_hot(x.unflatten(1, group).softmax(1), uniform).flatten(1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def act(self, feature: Tensor, noise: Tensor | None) -> Tensor:
        return self.sample(self(feature), noise)

    def score(self, distribution: list[Tensor], action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of an action that is held fixed, and the entropy. Both have the leading shape."""
        continuous, *discrete = action.detach().split(self.spec.widths, -1)
        log_prob = entropy = action.new_zeros(action.shape[:-1])
        logits = distribution
        if self.spec.continuous:
            mean, std, *logits = distribution
            log_prob, entropy = normal_log_prob(continuous, mean, std), normal_entropy(std)
        for group, x, chosen in zip(self.spec.groups, logits, discrete, strict=True):
            log_probs = x.unflatten(-1, group).log_softmax(-2).flatten(-2)
            log_prob = log_prob + (chosen * log_probs).sum(-1)
            entropy = entropy - (log_probs.exp() * log_probs).sum(-1)
        return log_prob, entropy


def uniform_action(spec: ActionSpec, noise: Tensor) -> Tensor:
    """Actions that are uniform over the whole action space, from `action_noise`."""
    normal, *uniforms = _split_noise(spec, noise)
    discrete = (one_hot((u * k).floor(), k).flatten(1) for (k, _), u in zip(spec.groups, uniforms, strict=True))
    return torch.cat([torch.erf(normal * 0.5**0.5), *discrete], -1)
