"""States to observations."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.image_networks import DECODERS
from sb3_dreamer.world.inputs import flat_width, image_groups, symbol_layout
from sb3_dreamer.world.specs import Sizes


class Decoder(nn.Module):
    """The mirror of the encoder."""

    def __init__(self, sizes: Sizes, settings: PolicySettings) -> None:
        super().__init__()
        self.specs, self.standardized = dict(sizes.observations), settings.standardize
        self.flat_specs = {key: spec for key, spec in self.specs.items() if spec.kind != "image"}
        self.image_groups = image_groups(self.specs)
        if self.flat_specs:
            self.mlp = MLP(sizes.feature, settings.units, settings.decoder_layers, sizes.style)
        self.outputs = nn.ModuleList(Linear(settings.units, flat_width(spec)) for spec in self.flat_specs.values())
        self.images = nn.ModuleList()
        for group in self.image_groups:
            resolution, channels = next(iter(group.values())).resolution, sum(s.channels for s in group.values())
            self.images.append(DECODERS[settings.image_network](sizes, resolution, channels, settings.image_depth))

    def forward(self, feature: Tensor) -> dict[str, Tensor]:
        """(N, F) to predictions in the form that `Inputs` gives; for symbols, log-probabilities."""
        predictions = {}
        if self.flat_specs:
            hidden = self.mlp(feature)
            for (key, spec), output in zip(self.flat_specs.items(), self.outputs, strict=True):
                x = output(hidden)
                if spec.kind == "symbols":
                    x = x.unflatten(1, symbol_layout(spec)).log_softmax(1).flatten(1)
                predictions[key] = x
        for group, network in zip(self.image_groups, self.images, strict=True):
            images = network(feature).split([spec.channels for spec in group.values()], -1)
            for (key, spec), x in zip(group.items(), images, strict=True):
                x = x[:, : spec.resolution[0], : spec.resolution[1]]
                predictions[key] = x if spec.bounds is None or self.standardized else torch.sigmoid(x) - 0.5
        return predictions

    def errors(self, feature: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """(N,) for each key: summed cross-entropy for symbols, and summed squared error for the rest."""
        errors = {}
        for key, prediction in self(feature).items():
            target = inputs[key]
            error = -target * prediction if self.specs[key].kind == "symbols" else (prediction - target).square()
            errors[key] = error.flatten(1).sum(1)
        return errors
