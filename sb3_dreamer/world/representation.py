"""The interface of a representation: what the latent state is trained to keep, besides reward and termination."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor, nn

from sb3_dreamer.config import Settings
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.specs import Observed, Sizes


class Views(NamedTuple):
    """Pictures of how a representation sees one image key, for reports."""

    images: list[Tensor]
    """Each is (T, B, ...) in the form of `Observed.inputs`."""
    masks: list[Tensor]
    """Each is (T, B, height, width) between 0 and 1."""


class Representation(nn.Module, ABC):
    """A subclass takes its options as further keyword arguments, which users give in `representation_kwargs`."""

    reward_weight = 1.0
    """A factor on the weight of the reward head's loss."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()

    @abstractmethod
    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        """Named, weighted terms, as scalars or (T, B). They move this module's parameters, the encoder and the RSSM."""

    def track(self, observed: Observed, kl: Tensor, runtime: Runtime) -> dict[str, Tensor]:
        """Defers moves of its running statistics, given the batch's mean KL divergence. Returns metrics."""
        return {}

    def decode(self, feature: Tensor) -> dict[str, Tensor]:
        """(N, F) to the observations that it can predict, in the form of `Observed.inputs`."""
        return {}

    def views(self, observed: Observed) -> dict[str, Views]:
        """What reports show of it, by image key."""
        return {}
