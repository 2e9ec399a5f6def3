"""An SB3 features extractor as the world model's encoder."""

import copy
import inspect
import threading
from contextlib import nullcontext
from typing import Any, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecTransposeImage
from torch import Tensor, nn

from sb3_dreamer.config import PolicySettings
from sb3_dreamer.nn.distributions import one_hot
from sb3_dreamer.nn.layers import Linear
from sb3_dreamer.spaces.observations import ObservationCodec
from sb3_dreamer.utils.imports import named_class

_NAME = "policy_kwargs['features_extractor_class']"
# In real time, one thread acts with an extractor while another trains it, and each needs its own mode.
_MODE_LOCK = threading.RLock()


def _usual_class(space: spaces.Space) -> type[BaseFeaturesExtractor]:
    """That of SB3's policy for the space."""
    if isinstance(space, spaces.Dict):
        return CombinedExtractor
    if len(space.shape or ()) != 3:
        raise ValueError(
            "policy_kwargs['features_extractor_kwargs'] would be ignored without a 'features_extractor_class', since "
            "SB3's own for a flat observation has no options. Give a class, or size the built-in encoder with 'units'."
        )
    return NatureCNN


class _Preprocess(nn.Module):
    """One key, from the form that the replay stores to the one that SB3's policies give their extractor.

    SB3's own `preprocess_obs` reads the space at every call, which can be neither compiled nor exported.
    """

    low: Tensor | None

    def __init__(self, codec: ObservationCodec, key: str, normalize_images: bool) -> None:
        super().__init__()
        leaf = self.space = codec.leaves[key]
        self.shape, image = tuple(int(n) for n in leaf.shape or ()), is_image_space(leaf)
        self.scaled, self.transposed = image and normalize_images, False
        if isinstance(leaf, spaces.Box) and image and not is_image_space_channels_first(leaf):
            self.space, self.transposed = VecTransposeImage.transpose_space(leaf, key), True
        self.classes: list[int] = []
        low = codec.ranges[key][0] if key in codec.ranges else None
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            self.classes = [int(leaf.n)] if isinstance(leaf, spaces.Discrete) else leaf.nvec.ravel().tolist()
            low = -leaf.start if low is None else None
        self.register_buffer("low", None if low is None else torch.tensor(low, dtype=torch.int64), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.low is None else x.long() + self.low
        if self.classes:
            columns = x.reshape(-1, len(self.classes)).long().split(1, 1)
            return torch.cat([one_hot(column, n)[..., 0] for column, n in zip(columns, self.classes, strict=True)], 1)
        x = x.permute(0, 3, 1, 2).contiguous().float() if self.transposed else x.float()
        return x / 255 if self.scaled else x


class ExtractorEncoder(nn.Module):
    """Takes (N, ...) observations by key, as the replay stores them, and gives (N, size) embeddings.

    As in SB3, the extractor is in training mode for updates, and in evaluation mode for acting. One whose parameters
    are all frozen stays in evaluation mode, so that its batch statistics are frozen too, and so does any layer that
    the user has put in that mode. Between calls, every layer has the mode that the user gave it.

    Its inputs are float32, with images channels first and divided by 255, and with no symlog or standardising. Its
    dropout follows the model's seed, and leaves torch's global generator alone. It exports if torch can export it.
    """

    def __init__(self, codec: ObservationCodec, settings: PolicySettings) -> None:
        super().__init__()
        self.keys, self.bare = list(codec.leaves), codec.bare
        steps = [_Preprocess(codec, key, settings.normalize_images) for key in self.keys]
        self.preprocess = nn.ModuleList(steps)
        self.shapes = [step.shape for step in steps]
        space = (
            steps[0].space if self.bare else spaces.Dict(dict(zip(self.keys, (x.space for x in steps), strict=True)))
        )
        kind = named_class(settings.features_extractor_class or _usual_class(space), BaseFeaturesExtractor, _NAME)
        # A copy, so that a network among the arguments is not trained by every model that is built from them.
        options = copy.deepcopy(dict(settings.features_extractor_kwargs))
        if not settings.normalize_images and "normalized_image" in inspect.signature(kind).parameters:
            options["normalized_image"] = True  # As SB3's policies tell them.
        self.extractor = kind(space, **options)
        width = int(self.extractor.features_dim)
        self._check_output(codec, width)
        self.projection = nn.Identity() if settings.embed_size is None else Linear(width, settings.embed_size)
        self.size = settings.embed_size or width

    def _check_output(self, codec: ObservationCodec, width: int) -> None:
        """Also gives lazy layers their parameters, before an optimiser looks for them."""
        with torch.no_grad():
            found = self._features({key: torch.zeros(2, *spec.shape) for key, spec in codec.specs.items()})
        if not isinstance(found, Tensor) or found.shape != (2, width):
            described = f"shape {tuple(found.shape)}" if isinstance(found, Tensor) else f"a {type(found).__name__}"
            raise ValueError(
                f"{_NAME} has features_dim={width}, so it must give a tensor of shape (2, {width}) for 2 observations, "
                f"but {type(self.extractor).__name__} gives {described}."
            )

    def train(self, mode: bool = True) -> Self:
        """Leaves the extractor alone, so that `policy.eval()` and `policy.train()` do not undo the user's choice."""
        self.training = mode
        return self

    def _extract(self, inputs: Any) -> Any:
        trained = [parameter.requires_grad for parameter in self.extractor.parameters()]
        with nullcontext() if torch.compiler.is_compiling() else _MODE_LOCK:
            modes = [(layer, layer.training) for layer in self.extractor.modules()]
            try:
                self.extractor.train(torch.is_grad_enabled() and (any(trained) or not trained))
                for layer, mode in modes:
                    layer.training = layer.training and mode
                return self.extractor(inputs)
            finally:
                for layer, mode in modes:
                    layer.training = mode

    def _features(self, observation: dict[str, Tensor]) -> Any:
        some = next(iter(observation.values()))
        # The replay does not store a key that is empty.
        inputs = {
            key: step(observation[key] if key in observation else some.new_zeros(some.shape[0], *shape))
            for key, step, shape in zip(self.keys, self.preprocess, self.shapes, strict=True)
        }
        return self._extract(inputs[self.keys[0]] if self.bare else inputs)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return self.projection(self._features(observation).float())
