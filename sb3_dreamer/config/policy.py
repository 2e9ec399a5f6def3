"""`policy_kwargs`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, SkipValidation

from sb3_dreamer.config.optimizer import OptimizerSettings
from sb3_dreamer.config.validation import (
    FIXED,
    FrozenDict,
    Group,
    IntAboveOne,
    NonNegativeInt,
    Options,
    PositiveFloat,
    PositiveInt,
)

Reading = Literal["vector", "symbols", "image", "image_channels_first", "image_channels_last"]
Readings = Annotated[Mapping[str, Reading], AfterValidator(FrozenDict)]
Activation = Literal["silu", "elu", "relu"]
Distribution = Literal[
    "bounded_normal",
    "clipped_normal",
    "truncated_normal",
    "normal",
    "tanh_normal",
    "squashed_normal",
    "stretched_normal",
    "discretized",
]


@dataclass(frozen=True)
class PolicySettings(Group):
    """The networks around the recurrent model."""

    observations: Annotated[Readings, FIXED] = field(default_factory=FrozenDict)
    """How to [read an observation key](environments.md#observations), where the guess from its space is wrong."""
    units: Annotated[PositiveInt, FIXED] = 1024
    """Width of every MLP."""
    norm: Annotated[Literal["rms", "layer", "none"], FIXED] = "rms"
    """The normalisation in every hidden layer."""
    activation: Annotated[Activation, FIXED] = "silu"
    """The activation of every hidden layer."""
    initializer: Annotated[Literal["normal", "glorot", "glorot_small"], FIXED] = "normal"
    """A normal by fan-in, or Glorot's uniform. Except under `glorot`, reward, value and action start near 0."""
    symlog: Annotated[bool, FIXED] = True
    """Whether vectors, and images without bounds, are read and predicted by their symlog."""
    standardize: Annotated[bool, FIXED] = False
    """Whether vectors and images are centred and scaled, by running statistics of the replay."""
    standardize_symbols: Annotated[bool, FIXED] = False
    """Whether the encoder centres and scales one-hot codes too. Otherwise a grid's constant cells drown the few that
    change, and the posterior may ignore the observation."""
    features_extractor_class: Annotated[str | type | None, SkipValidation, FIXED] = None
    """An SB3 `BaseFeaturesExtractor`, or its dotted name, as the encoder. It is fed as SB3 feeds it."""
    features_extractor_kwargs: Annotated[Options, FIXED] = field(default_factory=FrozenDict)
    """Its arguments after the observation space. Without a class, they go to the one that SB3 uses for the space."""
    normalize_images: Annotated[bool, FIXED] = True
    """Whether a features extractor gets uint8 images divided by 255."""
    encoder_layers: Annotated[NonNegativeInt, FIXED] = 3
    """Layers of the encoder for vectors, symbols and text, and of the `dense` one for images."""
    embed_size: Annotated[PositiveInt | None, FIXED] = None
    """If given, the width to which a linear map takes the embedding."""
    decoder_layers: Annotated[PositiveInt, FIXED] = 3
    """Layers of the matching decoders."""
    decoder_input: Annotated[Literal["feature", "deter", "stoch"], FIXED] = "feature"
    """What the decoder reads: the whole state, or its deterministic or its stochastic part."""
    decoder_output: Annotated[Literal["squared", "normal", "learned_normal"], FIXED] = "squared"
    """The loss on vectors and images: squared error, or a normal of variance 1 (half of that) or of a learned one."""
    bernoulli: Annotated[bool, FIXED] = False
    """Whether a three-axis grid of 0 and 1 is an image whatever its size, and such images get a Bernoulli loss."""
    image_network: Annotated[Literal["conv", "patch", "strided", "grid", "dense"], FIXED] = "conv"
    """V3's convolutions, dense layers on patches, V1's convolutions, those without a stride, or an MLP."""
    image_depth: Annotated[PositiveInt, FIXED] = 64
    """The unit in which the image networks' channels are counted."""
    image_activation: Annotated[Activation | None, FIXED] = None
    """The activation in the image networks, if not `activation`."""
    image_shrink: Annotated[PositiveInt, FIXED] = 1
    """Images are averaged down by this factor before the networks, if at least 32 pixels a side remain."""
    salience_grid: Annotated[NonNegativeInt, FIXED] = 0
    """The side of coarse maps of where an image differs from the mean image. They are encoded and reconstructed with
    it, which keeps small objects in the state. Without `standardize`, mid-grey stands for that mean. 0 is off."""
    encoder_kernels: Annotated[tuple[PositiveInt, ...], FIXED] = (4, 4, 4, 4)
    """The kernel of each convolution in a `strided` or `grid` encoder."""
    decoder_kernels: Annotated[tuple[IntAboveOne, ...], FIXED] = (5, 5, 6, 6)
    """The same for the decoder."""
    actor_layers: Annotated[PositiveInt, FIXED] = 3
    """Hidden layers of an actor."""
    critic_layers: Annotated[PositiveInt, FIXED] = 3
    """Hidden layers of a critic."""
    task_size: Annotated[NonNegativeInt, FIXED] = 0
    """The length of a task vector that actors and critics read beside the state."""
    action_masks: Annotated[bool, FIXED] = False
    """Whether to obey and learn the environment's `action_masks()`. It is on if the environment has that method."""
    action_distribution: Annotated[Distribution, FIXED] = "bounded_normal"
    """The distribution of continuous actions. Discrete ones are always categorical."""
    action_limit: Annotated[PositiveFloat, FIXED] = 1e30
    """An action's bound of this size or more stands for "unbounded", as MuJoCo's 1e10 does."""
    min_std: PositiveFloat = 0.1
    """Minimum standard deviation of a continuous action, on a scale of -1 to 1."""
    max_std: PositiveFloat = 1.0
    """Maximum standard deviation of a bounded, clipped, truncated, squashed or stretched normal."""
    initial_std: Annotated[PositiveFloat, FIXED] = 5.0
    """The deviation at which `normal` and `tanh_normal` start."""
    action_bins: Annotated[IntAboveOne, FIXED] = 5
    """The values of each `discretized` action."""
    optimizer_kwargs: OptimizerSettings = OptimizerSettings()

    @property
    def has_extractor(self) -> bool:
        return self.features_extractor_class is not None or bool(self.features_extractor_kwargs)

    def __post_init__(self) -> None:
        if not self.has_extractor and not self.normalize_images:
            raise ValueError(
                "policy_kwargs['normalize_images'] would be ignored without a 'features_extractor_class': the built-in "
                "encoder scales images by the bounds of their space. Leave it out."
            )
        if self.min_std > self.max_std and self.action_distribution not in ("normal", "tanh_normal"):
            raise ValueError(f"policy_kwargs['min_std']={self.min_std} is above 'max_std'={self.max_std}.")
        for name in ("encoder_kernels", "decoder_kernels"):
            if not getattr(self, name):
                raise ValueError(f"policy_kwargs[{name!r}] is empty. For no convolutions, set image_network='dense'.")
