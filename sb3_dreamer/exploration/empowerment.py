"""Empowerment: how much the next actions can change what the agent will see, in nats."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.config.validation import PositiveFloat, PositiveInt
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.outcomes import Outcomes
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, Rollout, rollout
from sb3_dreamer.world.rssm import Carry, PriorNoise
from sb3_dreamer.world.specs import Observed, Sizes


class Empowerment(Explorer):
    """A subclass estimates it for replayed states. A network learns that, and gives the reward in imagination."""

    def __init__(self, sizes: Sizes, outcome_size: PositiveInt = 32, resolution: PositiveFloat = 0.15) -> None:
        super().__init__(sizes)
        self.spec, self.outcomes = sizes.action, Outcomes(sizes, outcome_size, resolution)
        self.value = MLP(sizes.feature, sizes.units, 2, sizes.style, 1, scale=0.0)

    @abstractmethod
    def estimator_losses(self, world: WorldModel, actor: Actor, states: Tensor, runtime: Runtime) -> dict[str, Tensor]:
        """The losses that train `value`, and the subclass's own networks, from (N, F) replayed states."""

    def losses(self, world: WorldModel, actor: Actor, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        outcome = self.outcomes.loss(observed, runtime)
        return {"outcome": outcome} | self.estimator_losses(world, actor, observed.feature.flatten(0, 1), runtime)

    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        rows = imagined.feature[1:].flatten(0, 1)
        return runtime.run_rows(self.value, rows, floats_per_row=rows.shape[1]).view_as(imagined.reward)


@torch.no_grad()
def legal_rollout(
    world: WorldModel, start: Tensor, driver: Driver, steps: int, runtime: Runtime, repeats: int = 1
) -> Rollout:
    """A rollout in which an illegal choice acts as the first legal one, and nothing happens after an episode's end.

    Its actions are those that the driver chose. Each `repeats` rows in a row get the same random numbers.
    """
    noise = world.rssm.prior_noise(runtime, steps, len(start) // repeats)
    noise = PriorNoise(*(None if x is None else x.repeat_interleave(repeats, 1) for x in noise))
    driver = Driver(_legalized, (world, driver.choose, *driver.constants), driver.sequences)
    feature, _, (chosen,) = rollout(world, start, driver, steps, noise, runtime, absorbing=True)
    return Rollout(feature, chosen, [])


def _legalized(carry: Carry, world: WorldModel, choose: Callable[..., Any], *inputs: Any) -> tuple[Tensor, Tensor]:
    (chosen,) = choose(carry, *inputs)
    return legalized(chosen, world.sizes.action, world.legal(carry)), chosen
