"""What the networks know of an environment, and the tensors in which its steps reach them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from sb3_dreamer.nn.layers import Style


@dataclass(frozen=True)
class ObservationSpec:
    """One observation key. Its tensor keeps the shape that the environment gives it."""

    kind: Literal["vector", "symbols", "image"]
    shape: tuple[int, ...]
    classes: int = 0
    """For symbols, which count from 0: how many there are."""
    height_axis: int = 0
    """For images: the width follows this axis, and all other axes are channels."""
    bounds: tuple[float, float] | None = None
    """For images: the values of black and white, or None if there are none."""
    binary: bool = False
    """For images: whether there is nothing between black and white."""
    dtype: Literal["float32", "float64", "int64"] | None = None
    """For vectors, and images without bounds: the type that holds their values. The networks then see moves of any
    size at any offset. With None, values are rounded to float32 before all else."""
    is_goal: bool = False
    """Whether the key rides in the state, unseen by the dynamics."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def resolution(self) -> tuple[int, int]:
        return self.shape[self.height_axis], self.shape[self.height_axis + 1]

    @property
    def channels(self) -> int:
        return self.size // math.prod(self.resolution)


@dataclass(frozen=True)
class ActionSpec:
    """An encoded action: continuous numbers on a scale of -1 to 1, then groups of one-hot variables."""

    continuous: int
    groups: tuple[tuple[int, int], ...] = ()
    """(classes, variables) of each group, which is also its layout before flattening."""

    @property
    def widths(self) -> list[int]:
        return [self.continuous, *(classes * variables for classes, variables in self.groups)]

    @property
    def size(self) -> int:
        return sum(self.widths)

    @property
    def variables(self) -> int:
        return sum(variables for _, variables in self.groups)

    def choices(self, x: Tensor) -> list[Tensor]:
        """The one-hot part of actions, or what is laid out like it, as (..., classes, variables) for each group."""
        return [
            part.unflatten(-1, group) for part, group in zip(x.split(self.widths[1:], -1), self.groups, strict=True)
        ]


@dataclass(frozen=True)
class Sizes:
    """What a representation or an explorer needs in order to shape its networks."""

    observations: Mapping[str, ObservationSpec]
    action: ActionSpec
    embed: int
    deter: int
    stoch: int
    units: int
    style: Style
    classes: int = 0
    """If the stochastic state is categorical, it is (classes, variables), flattened. Otherwise this is 0."""

    @property
    def feature(self) -> int:
        return self.deter + self.stoch


class Batch(NamedTuple):
    """Replayed windows, as (T, B, ...). Row t describes arriving at observation t."""

    observation: dict[str, Tensor]
    previous_action: Tensor
    reward: Tensor
    is_first: Tensor
    is_last: Tensor
    is_terminal: Tensor
    start: Tensor
    """(B, F): the state before row 0."""
    action_masks: Tensor | None = None
    """The legal actions at each observation, if the model learns them. A row that allows none is not known."""
    fresh: Tensor | None = None
    """(B,): whether each window is new, and here for its first update."""
    cost: Tensor | None = None

    def select(self, steps: slice, windows: slice | Tensor = slice(None)) -> "Batch":
        """The first steps of some windows."""
        chosen = {key: x[steps, windows] for key, x in self.observation.items()}
        masks, cost = (None if x is None else x[steps, windows] for x in (self.action_masks, self.cost))
        return Batch._make((chosen, *(x[steps, windows] for x in self[1:6]), self.start[windows], masks, None, cost))


class Replayed(NamedTuple):
    """What actors and critics need of replayed windows, as (T, B, ...)."""

    feature: Tensor
    reward: Tensor
    """As the task's critics count it."""
    is_last: Tensor
    is_terminal: Tensor


class Observed(NamedTuple):
    """A batch, and what the world model makes of it."""

    batch: Batch
    inputs: dict[str, Tensor]
    """(T, B, ...) by key: the observations as the networks see them."""
    embed: Tensor
    """(T, B, E)"""
    feature: Tensor
    """(T, B, F): the posterior states."""
    posterior: Tensor
    """(T, B, W): the distributions of their stochastic parts, which `world.rssm.latent` reads."""

    def detach(self) -> "Observed":
        return self._replace(
            embed=self.embed.detach(), feature=self.feature.detach(), posterior=self.posterior.detach()
        )
