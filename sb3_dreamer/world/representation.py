"""The interface of a representation: what the latent state is trained to keep, besides reward and termination."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.specs import Observed, Sizes


class Representation(nn.Module, ABC):
    """A subclass takes its options as further keyword arguments, which users give in `representation_kwargs`."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()

    @abstractmethod
    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        """Named, weighted scalars. They move this module's parameters, the encoder and the recurrent model."""
