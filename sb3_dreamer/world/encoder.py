"""Observations to embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.image_networks import ENCODERS, STRIDE, coarse_shape
from sb3_dreamer.world.inputs import flat_input, flat_width, image_groups, image_input
from sb3_dreamer.world.specs import ObservationSpec


class Encoder(nn.Module):
    """One MLP for all vectors and symbols, and one image network for each resolution."""

    def __init__(self, specs: dict[str, ObservationSpec], settings: PolicySettings) -> None:
        super().__init__()
        self.flat_specs = {key: spec for key, spec in specs.items() if spec.kind != "image"}
        self.image_groups = image_groups(specs)
        self.size = 0
        if self.flat_specs:
            self.mlp = MLP(sum(map(flat_width, self.flat_specs.values())), settings.units, settings.encoder_layers)
            self.size += settings.units
        self.images = nn.ModuleList()
        for group in self.image_groups:
            channels = sum(spec.channels for spec in group.values())
            self.images.append(ENCODERS[settings.image_network](channels, settings.image_depth))
            self.size += math.prod(coarse_shape(next(iter(group.values())).resolution, settings.image_depth))

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        """(N, ...) for each key to (N, E)."""
        parts = []
        if self.flat_specs:
            parts.append(self.mlp(torch.cat([flat_input(observation[k], s) for k, s in self.flat_specs.items()], -1)))
        for group, network in zip(self.image_groups, self.images, strict=True):
            x = torch.cat([image_input(observation[key], spec) for key, spec in group.items()], -1) - 0.5
            if x.shape[1] % STRIDE or x.shape[2] % STRIDE:
                x = F.pad(x, (0, 0, 0, -x.shape[2] % STRIDE, 0, -x.shape[1] % STRIDE))
            parts.append(network(x).flatten(1))
        return torch.cat(parts, -1)
