"""The critic of one stream of rewards."""

import copy

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.returns import ReturnScale
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.outputs import make_output
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.specs import Sizes


class Critic(nn.Module):
    """A value network, the slow copy that steadies it, and the scale of its returns."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        model, self.settings = settings.model_kwargs, settings.actor_critic_kwargs
        self.output = make_output(self.settings.critic_output, model.bins, model.bin_limit)
        layers = settings.policy_kwargs.critic_layers
        self.online = MLP(sizes.feature, sizes.units, layers, sizes.style, self.output.size, scale=0.0)
        self.slow = copy.deepcopy(self.online).requires_grad_(False)
        self.return_scale = ReturnScale()

    def value(self, feature: Tensor) -> Tensor:
        return self.output.mean(self.online(feature))

    def errors(self, feature: Tensor, returns: Tensor) -> Tensor:
        """(N,): the loss against the returns, and against the slow critic's value."""
        if not self.settings.slow_scale:
            return self.output.loss(self.online(feature), returns[:, None])[:, 0]
        slow = self.output.mean(self.slow(feature.detach()))
        own, steadying = self.output.loss(self.online(feature), torch.stack([returns, slow], -1)).unbind(-1)
        return own + self.settings.slow_scale * steadying

    @torch.no_grad()
    def update_slow(self, apply: Tensor) -> None:
        """Moves the slow copy towards the critic, unless the boolean `apply` is false."""
        rate = apply * self.settings.slow_rate
        for slow, online in zip(self.slow.parameters(), self.online.parameters(), strict=True):
            slow.lerp_(online, rate)
