"""Empowerment: how much the next actions can change what the agent will see, in nats."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.outcomes import Outcomes
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings.validation import Count, Positive
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Observed, Sizes

# The actions of step t, for (N, F) states.
Driver = Callable[[int, Tensor], Tensor]


class Empowerment(Explorer):
    """A subclass estimates it for replayed states. A network learns that, and gives the reward in imagination."""

    def __init__(self, sizes: Sizes, outcome_size: Count = 32, resolution: Positive = 0.15) -> None:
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
def roll_out(
    world: WorldModel, start: Tensor, drive: Driver, steps: int, runtime: Runtime, repeats: int = 1
) -> tuple[list[Tensor], list[Tensor]]:
    """The steps + 1 states and the actions of rollouts. Each `repeats` rows in a row get the same random numbers.

    A state that ends the episode stays as it is, so that no later action has an effect.
    """
    rssm, rows, states, actions = world.rssm, len(start) // repeats, [start], []
    noise, members = rssm.latent.noise(runtime, steps, rows), rssm.draw_members(runtime, steps, rows)
    for t in range(steps):
        actions.append(drive(t, states[-1]))
        draws = (None if x is None else x[t].repeat_interleave(repeats, 0) for x in (noise, members))
        states.append(runtime.run_step(_step, world, states[-1], actions[-1], *draws))
    return states, actions


def _step(world: WorldModel, state: Tensor, action: Tensor, noise: Tensor, member: Tensor | None) -> Tensor:
    action = legalized(action, world.sizes.action, world.legal(state))
    ended = world.terminal_chance(state) > 0.5
    return torch.where(ended[:, None], state, world.rssm.imagine(state, action, noise, member))
