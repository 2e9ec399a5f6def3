"""Observations to embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn.layers import MLP, Style
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.image_networks import ENCODERS, STRIDE, coarse_shape
from sb3_dreamer.world.inputs import flat_width, image_groups
from sb3_dreamer.world.specs import ObservationSpec


class Encoder(nn.Module):
    """One MLP for all vectors and symbols, and one image network for each resolution."""

    def __init__(self, specs: dict[str, ObservationSpec], settings: PolicySettings, style: Style) -> None:
        super().__init__()
        self.flat_specs = {key: spec for key, spec in specs.items() if spec.kind != "image"}
        self.image_groups = image_groups(specs)
        self.size = 0
        if self.flat_specs:
            self.mlp = MLP(
                sum(map(flat_width, self.flat_specs.values())), settings.units, settings.encoder_layers, style
            )
            self.size += settings.units
        self.images = nn.ModuleList()
        for group in self.image_groups:
            channels = sum(spec.channels for spec in group.values())
            self.images.append(ENCODERS[settings.image_network](channels, settings.image_depth, style))
            self.size += math.prod(coarse_shape(next(iter(group.values())).resolution, settings.image_depth))

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """What `Inputs` gives, to (N, E)."""
        parts = []
        if self.flat_specs:
            parts.append(self.mlp(torch.cat([inputs[key] for key in self.flat_specs], -1)))
        for group, network in zip(self.image_groups, self.images, strict=True):
            x = torch.cat([inputs[key] for key in group], -1)
            if x.shape[1] % STRIDE or x.shape[2] % STRIDE:
                x = F.pad(x, (0, 0, 0, -x.shape[2] % STRIDE, 0, -x.shape[1] % STRIDE))
            parts.append(network(x).flatten(1))
        return torch.cat(parts, -1)
