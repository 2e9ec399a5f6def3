"""A target network: an EMA, or a periodic copy, of another network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from sb3_dreamer.config import ActorCriticSettings


class TargetNetwork(nn.Module):
    def __init__(self, online: nn.Module, settings: ActorCriticSettings) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        self.rate, self.every = settings.slow_rate, settings.slow_every

    def forward(self, feature: Tensor) -> Any:
        return self.network(feature)

    def follow(self, online: nn.Module, steps: Tensor) -> None:
        """After the online network's step number `steps`, from 1."""
        self.move(online, ((steps - 1) % self.every == 0) * self.rate)

    @torch.no_grad()
    def move(self, online: nn.Module, share: Tensor | float) -> None:
        for own, followed in zip(self.network.parameters(), online.parameters(), strict=True):
            own.lerp_(followed, share)
