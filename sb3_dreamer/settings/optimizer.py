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
    """Updates between refreshing the eigenbases in which weight matrices take their steps (SOAP). 0 turns them off."""
    warmup: Natural = 1000
    """Updates over which the learning rate rises from 0."""
    clip: Weight = 0.3
    """A tensor's gradient is cut to this share of the tensor's norm. 0 turns that off."""
    max_norm: Weight = 0.0
    """A network's whole gradient is cut to this norm. 0 turns that off."""
    weight_decay: Decay = 0.0
    """The share of each parameter that an update takes away, whatever the learning rate."""
    decay_biases: bool = True
    """Whether biases and the gains of norms decay, as well as weights."""
    beta1: Decay = 0.9
    """Decay of the momentum."""
    beta2: Decay = 0.999
    """Decay of the mean squared gradient."""
    eps: Positive = 1e-20
    """Added to the root of the mean squared gradient."""
