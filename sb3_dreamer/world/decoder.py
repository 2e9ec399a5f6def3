"""States to observations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.nn.outputs import learned_normal_loss
from sb3_dreamer.world.image_networks import IMAGE_NETWORKS
from sb3_dreamer.world.inputs import flat_width, group_shape, image_groups, symbol_layout
from sb3_dreamer.world.kl_budget import KLBudget
from sb3_dreamer.world.specs import ObservationSpec, Sizes


def _likelihood(spec: ObservationSpec, settings: Settings) -> str:
    policy = settings.policy_kwargs
    if spec.kind == "symbols":
        return "categorical"
    if spec.binary and policy.bernoulli:
        return "bernoulli"
    bounded = spec.bounds is not None and not policy.standardize
    return "sigmoid" if bounded and policy.decoder_output == "squared" else policy.decoder_output


class Decoder(nn.Module):
    """The mirror of the encoder. With `extra_channels`, each image has that many more raw outputs, at the end."""

    def __init__(self, sizes: Sizes, settings: Settings, extra_channels: int = 0, kl_budget: float = 0) -> None:
        super().__init__()
        policy, model = settings.policy_kwargs, settings.model_kwargs
        self.specs = dict(sizes.observations)
        self.likelihoods = {key: _likelihood(spec, settings) for key, spec in self.specs.items()}
        scales = {"vector": model.vector_scale, "symbols": model.symbols_scale, "image": model.image_scale}
        self.scales = {key: scales[spec.kind] for key, spec in self.specs.items()}
        vectors = {key: spec for key, spec in self.specs.items() if spec.kind == "vector"}
        self.budget = KLBudget(vectors, kl_budget) if vectors and kl_budget else None
        # The length of each key's raw outputs along their last axis.
        self.widths = {
            key: (spec.channels if spec.kind == "image" else flat_width(spec))
            * (2 if self.likelihoods[key] == "learned_normal" else 1)
            for key, spec in self.specs.items()
        }
        self.extra_channels = extra_channels
        deter, stoch = sizes.deter * (policy.decoder_input != "stoch"), sizes.stoch * (policy.decoder_input != "deter")
        self.reads = slice(sizes.deter - deter, sizes.deter + stoch)
        self.flat_keys = [key for key, spec in self.specs.items() if spec.kind != "image"]
        self.image_groups = image_groups(self.specs)
        if self.flat_keys:
            self.mlp = MLP(deter + stoch, policy.units, policy.decoder_layers, sizes.style)
        self.outputs = nn.ModuleList(Linear(policy.units, self.widths[key]) for key in self.flat_keys)
        self.images = nn.ModuleList()
        for group in self.image_groups:
            shape = *group_shape(group)[:2], sum(self.widths[key] + extra_channels for key in group)
            self.images.append(IMAGE_NETWORKS[policy.image_network][1](deter, stoch, shape, policy))

    def forward(self, feature: Tensor) -> dict[str, Tensor]:
        """(N, F) to each key's raw outputs."""
        feature, raw = feature[:, self.reads], {}
        if self.flat_keys:
            hidden = self.mlp(feature)
            raw = {key: output(hidden) for key, output in zip(self.flat_keys, self.outputs, strict=True)}
        for group, network in zip(self.image_groups, self.images, strict=True):
            height, width, _ = group_shape(group)
            images = network(feature)[:, :height, :width].split(
                [self.widths[k] + self.extra_channels for k in group], -1
            )
            raw |= dict(zip(group, images, strict=True))
        return raw

    def mean(self, key: str, raw: Tensor) -> Tensor:
        """The prediction, in the form that `Inputs` gives. For symbols, their probabilities."""
        likelihood = self.likelihoods[key]
        if likelihood == "categorical":
            return raw.unflatten(1, symbol_layout(self.specs[key])).softmax(1).flatten(1)
        if likelihood in ("sigmoid", "bernoulli"):
            return torch.sigmoid(raw) - 0.5
        return raw.chunk(2, -1)[0] if likelihood == "learned_normal" else raw

    def error(self, key: str, raw: Tensor, target: Tensor) -> Tensor:
        """(N,): the weighted loss of a key, summed over its entries."""
        likelihood = self.likelihoods[key]
        if likelihood == "categorical":
            error = -target * raw.unflatten(1, symbol_layout(self.specs[key])).log_softmax(1).flatten(1)
        elif likelihood == "bernoulli":
            error = F.binary_cross_entropy_with_logits(raw, target + 0.5, reduction="none")
        elif likelihood == "learned_normal":
            error = learned_normal_loss(raw, target)
        else:
            return self.distance(key, self.mean(key, raw), target)
        return self._weighted(key, error)

    def distance(self, key: str, mean: Tensor, target: Tensor) -> Tensor:
        """As `error`, for a prediction of variance 1."""
        half = 1 if self.likelihoods[key] in ("squared", "sigmoid") else 0.5
        return half * self._weighted(key, (mean - target).square())

    def _weighted(self, key: str, error: Tensor) -> Tensor:
        if self.budget is not None and key in self.budget.places:
            error = error * self.budget.weights(key)
        return self.scales[key] * error.flatten(1).sum(1)

    def predict(self, feature: Tensor) -> dict[str, Tensor]:
        return {key: self.mean(key, raw) for key, raw in self(feature).items()}

    def errors(self, feature: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: self.error(key, raw, inputs[key]) for key, raw in self(feature).items()}
