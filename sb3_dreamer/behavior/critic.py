"""The critic of one stream of rewards."""

import copy

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.returns import ReturnScale
from sb3_dreamer.nn.distributions import TwoHot
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.specs import Sizes


class Critic(nn.Module):
    """A two-hot value network, the slow copy that steadies it, and the scale of its returns."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        model, self.settings = settings.model_kwargs, settings.actor_critic_kwargs
        self.two_hot = TwoHot(model.bins, model.bin_limit)
        self.online = MLP(sizes.feature, sizes.units, settings.policy_kwargs.critic_layers, model.bins, scale=0.0)
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        self.return_scale = ReturnScale()

    def value(self, feature: Tensor) -> Tensor:
        return self.two_hot.mean(self.online(feature))

    def errors(self, feature: Tensor, returns: Tensor) -> Tensor:
        """(N,): cross-entropy against the returns, and against the slow critic's value."""
        slow = self.two_hot.mean(self.slow(feature.detach()))
        target = self.two_hot.encode(returns) + self.settings.slow_scale * self.two_hot.encode(slow)
        return self.two_hot.loss(self.online(feature), target)

    @torch.no_grad()
    def update_slow(self, apply: Tensor) -> None:
        """Moves the slow copy towards the critic, unless the boolean `apply` is false."""
        rate = apply * self.settings.slow_rate
        for slow, online in zip(self.slow.parameters(), self.online.parameters(), strict=True):
            slow.lerp_(online, rate)
