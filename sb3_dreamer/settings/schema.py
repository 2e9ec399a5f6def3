"""Every setting, with its type and range. The defaults are DreamerV3's at size 200M; presets override them.

Saved models hold all of their settings. A field added later must default to what was done without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from sb3_dreamer.settings.validation import Count, Fraction, FrozenDict, Natural, Positive, Range, Several, Weight

Reading = Literal["vector", "symbols", "image", "image_channels_first", "image_channels_last"]
Output = Literal["two_hot", "symlog_two_hot", "symlog", "normal"]
Decay = Annotated[float, Range(0, 1, open="high")]

# Marks a field that shapes the networks or gives their weights their meaning, and so cannot change on loading.
FIXED = "fixed"


@dataclass(frozen=True)
class OptimizerSettings:
    """`policy_kwargs["optimizer_kwargs"]`: LaProp, for every network."""

    warmup: Natural = 1000
    """Updates over which the learning rate rises from 0."""
    clip: Weight = 0.3
    """A tensor's gradient is cut to this share of the tensor's norm. 0 turns clipping off."""
    beta1: Decay = 0.9
    """Decay of the momentum."""
    beta2: Decay = 0.999
    """Decay of the mean squared gradient."""
    eps: Positive = 1e-20
    """Added to the root of the mean squared gradient."""


@dataclass(frozen=True)
class PolicySettings:
    """`policy_kwargs`: the shapes of the networks around the recurrent model."""

    observations: Annotated[Mapping[str, Reading], FIXED] = field(default_factory=FrozenDict)
    """How to read an observation key, where the guess from its space is wrong."""
    units: Annotated[Count, FIXED] = 1024
    """Width of every MLP."""
    norm: Annotated[Literal["rms", "layer", "none"], FIXED] = "rms"
    """The norm in every hidden layer."""
    activation: Annotated[Literal["silu", "elu", "relu"], FIXED] = "silu"
    """The activation of every hidden layer."""
    standardize: Annotated[bool, FIXED] = False
    """Whether vectors and images are centred and scaled by running statistics of the replay."""
    encoder_layers: Annotated[Count, FIXED] = 3
    """Layers of the encoder for vectors, symbols and text."""
    decoder_layers: Annotated[Count, FIXED] = 3
    """Layers of the decoder for vectors, symbols and text."""
    image_network: Annotated[Literal["conv", "patch"], FIXED] = "conv"
    """DreamerV3's 5×5 convolutions, or dense layers on patches that do not overlap, which are far cheaper."""
    image_depth: Annotated[Count, FIXED] = 64
    """The image networks have 2, 3, 4 and 4 times (`conv`) or 2, 4 and 4 times (`patch`) this many channels."""
    actor_layers: Annotated[Count, FIXED] = 3
    """Hidden layers of an actor."""
    critic_layers: Annotated[Count, FIXED] = 3
    """Hidden layers of a critic."""
    min_std: Positive = 0.1
    """Least standard deviation of a continuous action, on a scale of -1 to 1."""
    max_std: Positive = 1.0
    """Greatest standard deviation of a continuous action."""
    optimizer_kwargs: OptimizerSettings = OptimizerSettings()
    """The optimiser's settings."""


@dataclass(frozen=True)
class ModelSettings:
    """`model_kwargs`: the recurrent state, the heads and the world model's loss."""

    cell: Annotated[Literal["block", "light", "gru"], FIXED] = "block"
    """The recurrent cell: DreamerV3's block GRU, or one dense layer and a gate."""
    latent: Annotated[Literal["categorical", "normal"], FIXED] = "categorical"
    """The kind of the stochastic state's variables."""
    deter: Annotated[Count, FIXED] = 8192
    """Width of the deterministic state."""
    hidden: Annotated[Count, FIXED] = 1024
    """Width of the layers inside the recurrent model."""
    blocks: Annotated[Count, FIXED] = 8
    """Blocks into which the recurrent weights are cut."""
    variables: Annotated[Count, FIXED] = 32
    """Variables in the stochastic state."""
    classes: Annotated[int, Range(2, 256), FIXED] = 64
    """Classes of each categorical variable."""
    unimix: Fraction = 0.01
    """Share of each variable's probability that is spread evenly."""
    latent_min_std: Positive = 0.1
    """Least standard deviation of a normal variable."""
    prior_layers: Annotated[Count, FIXED] = 2
    """Hidden layers of the prior."""
    head_layers: Annotated[Count, FIXED] = 1
    """Hidden layers of the reward head and of the continue head."""
    reward_output: Annotated[Output, FIXED] = "two_hot"
    """How the reward is predicted."""
    bins: Annotated[int, Range(3), FIXED] = 255
    """Bins of the reward head and the critics. An odd number."""
    bin_limit: Annotated[float, Range(1, 40), FIXED] = 20.0
    """The symlog of the outermost bin. Larger rewards and returns count as that bin."""
    learn_discount: Annotated[bool, FIXED] = True
    """Whether the continue head learns γ times the chance of going on, and not that chance alone."""
    free_nats: Weight = 1.0
    """KL divergence per step that costs nothing."""
    vector_scale: Weight = 1.0
    """Weight of reconstructing a vector."""
    symbols_scale: Weight = 1.0
    """Weight of reconstructing symbols or text."""
    image_scale: Weight = 1.0
    """Weight of reconstructing an image."""
    reward_scale: Weight = 1.0
    """Weight of predicting the reward."""
    continue_scale: Weight = 1.0
    """Weight of predicting termination."""
    prior_scale: Weight = 1.0
    """Weight of the KL term that moves the prior (the paper's dynamics loss)."""
    posterior_scale: Weight = 0.1
    """Weight of the KL term that moves the posterior (the paper's representation loss)."""


@dataclass(frozen=True)
class ActorCriticSettings:
    """`actor_critic_kwargs`: learning in imagination, for the task and for an explorer."""

    gradient: Literal["auto", "reinforce", "dynamics"] = "reinforce"
    """How the actor's gradient is estimated. `auto` is `dynamics` if all actions are continuous, else `reinforce`."""
    critic_output: Annotated[Output, FIXED] = "two_hot"
    """How a value is predicted."""
    entropy_scale: Weight = 3e-4
    """Weight of the actor's entropy."""
    return_lambda: Fraction = 0.95
    """λ of the returns."""
    start_stride: Count = 1
    """Imagination starts from one in this many steps of each replayed window."""
    actor_rate: Weight = 1.0
    """An actor's learning rate, as a multiple of `learning_rate`."""
    critic_rate: Weight = 1.0
    """A critic's learning rate, as a multiple of `learning_rate`."""
    slow_rate: Fraction = 0.02
    """How far the slow critic moves towards the critic after each update."""
    slow_scale: Weight = 1.0
    """Weight of the critic's pull towards the slow critic."""
    replay_scale: Weight = 0.3
    """Weight of the critic's loss on replayed steps. 0 turns it off."""


@dataclass(frozen=True)
class Settings:
    """All that `Dreamer`'s arguments resolve to. The fields are those arguments."""

    preset: Annotated[str, FIXED] = "v3"
    size: Annotated[str | None, FIXED] = None
    learning_rate: Weight = 4e-5
    """The world model's rate, or a schedule. The other networks keep their ratio to it."""
    buffer_size: Count = 5_000_000
    """Rows in the replay: one for each step, and one more for each episode."""
    learning_starts: Natural = 1024
    """Steps that the replay must hold before `learn` updates."""
    batch_size: Count = 16
    """Windows in an update."""
    batch_length: Several = 64
    """Steps in a window."""
    train_ratio: Weight = 32.0
    """Replayed steps per collected step."""
    horizon: Count = 15
    """Steps of an imagined rollout."""
    gamma: Fraction = 1 - 1 / 333
    """The discount."""
    representation: Annotated[str | type, FIXED] = "reconstruction"
    representation_kwargs: Annotated[Mapping[str, Any], FIXED] = field(default_factory=FrozenDict)
    exploration: Annotated[str | type, FIXED] = "greedy"
    exploration_kwargs: Annotated[Mapping[str, Any], FIXED] = field(default_factory=FrozenDict)
    explore_until: Natural | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: Literal["auto", True, False] = "auto"
    policy_kwargs: PolicySettings = PolicySettings()
    model_kwargs: ModelSettings = ModelSettings()
    actor_critic_kwargs: ActorCriticSettings = ActorCriticSettings()

    def __post_init__(self) -> None:
        policy, model = self.policy_kwargs, self.model_kwargs
        if model.cell == "block" and model.deter % model.blocks:
            raise ValueError(f"model_kwargs['deter']={model.deter} must be a multiple of 'blocks'={model.blocks}.")
        if model.bins % 2 == 0:
            raise ValueError(f"model_kwargs['bins'] must be odd, so that one bin is 0, but is {model.bins}.")
        if policy.min_std > policy.max_std:
            raise ValueError(f"policy_kwargs['min_std']={policy.min_std} is above 'max_std'={policy.max_std}.")
