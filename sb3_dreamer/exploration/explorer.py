"""The interface of an explorer: a source of intrinsic reward."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Observed, Sizes


class Explorer(nn.Module, ABC):
    """A subclass takes its options as further keyword arguments, which users give in `exploration_kwargs`."""

    trains_actor = False
    """Set this if `losses` are to move the actor too."""
    seeks_novelty = False
    """Set this to have counts and a lookahead overrule the actor's actions where they lead nowhere new."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()

    def losses(self, world: WorldModel, actor: Actor, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        """Named scalars that train this module. `world` is frozen, `observed` detached, and `actor` the explorer's."""
        return {}

    @abstractmethod
    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        """(H, N): the reward for each step from state t to state t + 1. Its scale and offset do not matter."""
