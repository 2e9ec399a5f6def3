"""`cost_limit`: a Lagrangian method, with a PI controller for the multiplier (Stooke et al. 2020).

The cost is one more stream of rewards, whose weight is minus the multiplier. A critic's value is discounted, and so
does not say whether an episode keeps the limit. Whole imagined episodes do, also where the actor takes no real step.
"""

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, action_noise, with_task
from sb3_dreamer.behavior.actor_critic import Stream
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.config import Settings
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, rollout
from sb3_dreamer.world.specs import Sizes

# Of the multiplier's logarithm. It weighs advantages that are both normalised, so these hold for any units.
_START, _LOWEST, _HIGHEST = -1.0, -6.0, 5.0
_PROPORTIONAL_GAIN, _INTEGRAL_GAIN, _MAX_INTEGRAL_GAIN = 0.5, 0.01, 0.25
_MAX_ERROR = 2.0
_CHUNK_STEPS, _ENDED = 25, 1e-3


class CostCritic(Critic):
    """An actor's critic of the cost, in units of a usual cost, with that actor's Lagrange multiplier."""

    log_multiplier: Tensor
    integral: Tensor

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        for name in ("log_multiplier", "integral"):
            self.register_buffer(name, torch.tensor(_START))

    def stream(self, name: str, world: WorldModel) -> Stream:
        def cost(imagined: Imagined, _: Runtime) -> Tensor:
            assert imagined.cost is not None
            assert world.cost_head is not None
            return imagined.cost / world.cost_head.output.unit

        return Stream(name, self, -self.log_multiplier.exp(), cost, has_unit_size=True)

    @property
    def is_saturated(self) -> bool:
        return bool(self.integral >= _HIGHEST)

    def steer(self, share: float, updates: int) -> None:
        """Sets the multiplier for the next `updates`, given an episode's expected cost as a share of the limit."""
        error = min(max(share - 1, -1), _MAX_ERROR)
        self.integral.add_(min(_INTEGRAL_GAIN * updates, _MAX_INTEGRAL_GAIN) * error).clamp_(_LOWEST, _HIGHEST)
        self.log_multiplier.copy_(self.integral + _PROPORTIONAL_GAIN * error)

    def restart_multiplier(self) -> None:
        """For a new reward, which may tempt the actor where the old one did not."""
        self.log_multiplier.copy_(self.integral.clamp_(min=_START))


@torch.no_grad()
def episode_costs(
    world: WorldModel, actor: Actor, start: Tensor, task: Tensor | None, steps: int, terminates: bool, runtime: Runtime
) -> Tensor:
    """(2,): the mean cost of episodes from the (N, F) first states, with the actor's mode and with its samples.

    An episode has `steps` steps, unless it `terminates` earlier where the world model predicts that.
    """
    assert world.cost_head is not None
    rows, carry = 2 * len(start), start.repeat(2, 1)
    samples = torch.arange(rows, device=start.device)[:, None] >= len(start)
    constants = world, actor, None if task is None else task.repeat(2, 1), samples
    total, survival = carry.new_zeros(rows), carry.new_ones(1, rows)
    for done in range(0, steps, _CHUNK_STEPS):
        length = min(_CHUNK_STEPS, steps - done)
        driver = Driver(_choose, constants, (action_noise(actor.spec, runtime, length, rows),))
        feature = rollout(world, carry, driver, length, world.rssm.prior_noise(runtime, length, rows), runtime).feature
        reached = feature[1:].flatten(0, 1)
        ends = world.terminal_chance(reached) if terminates else reached.new_zeros(len(reached))
        survival = torch.cat([survival[-1:], 1 - ends.view(length, rows)]).cumprod(0)
        total, carry = total + (survival[:-1] * world.cost_head(reached).view(length, rows)).sum(0), feature[-1]
        if survival[-1].mean() < _ENDED:
            break
    return total.view(2, -1).mean(1)


def _choose(
    carry: Tensor, world: WorldModel, actor: Actor, task: Tensor | None, samples: Tensor, noise: Tensor
) -> tuple[Tensor]:
    distribution = actor(with_task(carry, task, actor.task_size), world.legal(carry))
    return (torch.where(samples, actor.sample(distribution, noise), actor.sample(distribution, None)),)
