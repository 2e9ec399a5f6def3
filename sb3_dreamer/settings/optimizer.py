"""`policy_kwargs["optimizer_kwargs"]`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sb3_dreamer.settings.validation import (
    FIXED,
    Decay,
    Group,
    Natural,
    Positive,
    Weight,
)


@dataclass(frozen=True)
class OptimizerSettings(Group):
    """The optimiser of every network, unless `actor_critic_kwargs` overrides it."""

    method: Annotated[Literal["laprop", "adam"], FIXED] = "laprop"
    """LaProp normalises each gradient before the momentum, and Adam after it."""
    precondition_every: Annotated[Natural, FIXED] = 0
    """Updates between refreshes of the SOAP preconditioners. 0 turns SOAP off."""
    warmup: Natural = 1000
    """Updates over which the learning rate rises from 0."""
    clip: Weight = 0.3
    """Adaptive gradient clipping (AGC): the limit on a tensor's gradient norm, as a share of its own norm. 0 is off."""
    max_norm: Weight = 0.0
    """The limit on the norm of a network's whole gradient. 0 is off."""
    weight_decay: Decay = 0.0
    """Decoupled weight decay per update. It is not scaled by the learning rate."""
    decay_biases: bool = True
    """Whether biases and the gains of norms decay, as well as weights."""
    beta1: Decay = 0.9
    """Decay of the momentum."""
    beta2: Decay = 0.999
    """Decay of the mean squared gradient."""
    eps: Positive = 1e-20
    """Added to the root of the mean squared gradient."""
