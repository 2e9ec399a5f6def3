"""`policy_kwargs["optimizer_kwargs"]`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sb3_dreamer.config.validation import (
    FIXED,
    FractionBelowOne,
    Group,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
)


@dataclass(frozen=True)
class OptimizerSettings(Group):
    """The optimiser of every network, unless `actor_critic_kwargs` overrides it."""

    method: Annotated[Literal["laprop", "adam"], FIXED] = "laprop"
    """LaProp normalises each gradient before the momentum, and Adam after it."""
    precondition_every: Annotated[NonNegativeInt, FIXED] = 0
    """Updates between refreshes of the SOAP preconditioners. 0 turns SOAP off."""
    warmup: NonNegativeInt = 1000
    """Updates over which the learning rate rises from 0."""
    clip: NonNegativeFloat = 0.3
    """Adaptive gradient clipping (AGC): the limit on a tensor's gradient norm, as a share of its own norm. 0 is off."""
    max_norm: NonNegativeFloat = 0.0
    """The limit on the norm of a network's whole gradient. 0 is off."""
    weight_decay: FractionBelowOne = 0.0
    """Decoupled weight decay per update. It is not scaled by the learning rate."""
    decay_biases: bool = True
    """Whether biases and the gains of norms decay, as well as weights."""
    beta1: FractionBelowOne = 0.9
    """Decay of the momentum."""
    beta2: FractionBelowOne = 0.999
    """Decay of the mean squared gradient."""
    eps: PositiveFloat = 1e-20
    """Added to the root of the mean squared gradient."""
