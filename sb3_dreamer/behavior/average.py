"""The world model and the actor, with their weights averaged over recent updates."""

import copy

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.world.model import WorldModel

# A young model improves quickly, so the average spans no more than this share of its updates.
_SHARE = 0.1


class Average(nn.Module):
    """At a high learning rate the weights jitter around good ones. Their average is nearer to those than they are."""

    count: Tensor

    def __init__(self, world: WorldModel, actor: Actor, updates: int) -> None:
        super().__init__()
        self.world, self.actor = copy.deepcopy(world), copy.deepcopy(actor)
        self.requires_grad_(False)
        self.updates = updates
        self.register_buffer("count", torch.zeros(()))

    @torch.no_grad()
    def follow(self, world: WorldModel | None, actor: Actor, apply: Tensor) -> None:
        """One step towards the trained networks that are given, unless the boolean `apply` is false."""
        self.count += apply
        rate = apply / (_SHARE * self.count).clamp(1, self.updates)
        for own, trained in ((self.world, world), (self.actor, actor)):
            if trained is None:
                continue
            # Running statistics are averaged with the weights that were fitted to them.
            pairs = zip((*own.parameters(), *own.buffers()), (*trained.parameters(), *trained.buffers()), strict=True)
            for mean, newest in pairs:
                if mean.is_floating_point():
                    mean.lerp_(newest, rate.to(mean.dtype))
                else:
                    mean.copy_(newest)
