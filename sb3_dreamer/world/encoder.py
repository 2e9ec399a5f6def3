"""Observations to embeddings."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from sb3_dreamer.config import PolicySettings
from sb3_dreamer.nn.layers import MLP, Linear, Style
from sb3_dreamer.nn.moments import Moments
from sb3_dreamer.world.image_networks import IMAGE_NETWORKS
from sb3_dreamer.world.inputs import Inputs, flat_width, group_shape, image_groups
from sb3_dreamer.world.salience import Salience
from sb3_dreamer.world.specs import ObservationSpec


class Encoder(nn.Module):
    """One MLP for all vectors and symbols, and one image network for each resolution."""

    def __init__(self, specs: Mapping[str, ObservationSpec], settings: PolicySettings) -> None:
        super().__init__()
        self.flat_specs = {key: spec for key, spec in specs.items() if spec.kind != "image"}
        self.image_groups = image_groups(specs)
        symbols = {key: spec for key, spec in specs.items() if spec.kind == "symbols" and settings.standardize_symbols}
        self.standardized, codes = list(symbols), sum(map(flat_width, symbols.values()))
        # At the floor, one symbol that changes moves the input about as far as two random inputs lie apart.
        self.moments = Moments((codes,), pooled=True, floor=1 / codes) if codes else None
        width = sum(map(flat_width, self.flat_specs.values()))
        if width:
            self.mlp = MLP(width, settings.units, settings.encoder_layers, Style(settings.norm, settings.activation))
            width = settings.units if settings.encoder_layers else width
        network = IMAGE_NETWORKS[settings.image_network][0]
        self.images = nn.ModuleList(network(group_shape(group), settings) for group in self.image_groups)
        self.salience = Salience(specs, settings.salience_grid)
        width += sum(cast(int, image.size) for image in self.images) + self.salience.size
        self.projection = None if settings.embed_size is None else Linear(width, settings.embed_size)
        self.size = settings.embed_size or width

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """What `Inputs` gives, to (N, E)."""
        flat = [inputs[key] for key in self.flat_specs if key not in self.standardized]
        if self.moments is not None:
            flat.append(self.moments(_joined([inputs[key] for key in self.standardized])))
        parts = [self.mlp(_joined(flat))] if flat else []
        for group, network in zip(self.image_groups, self.images, strict=True):
            parts.append(network(_joined([inputs[key] for key in group])).flatten(1))
        parts += [self.salience(inputs)] if self.salience.size else []
        return _joined(parts) if self.projection is None else self.projection(_joined(parts))

    def adapt(self, inputs: Inputs, observation: dict[str, Tensor]) -> None:
        """Takes (N, ...) observations into the running statistics of the symbols."""
        if self.moments is not None:
            self.moments.adapt(_joined([inputs.encode(key, observation[key]) for key in self.standardized]))


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
