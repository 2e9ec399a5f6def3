"""`cost_limit`: a Lagrangian method, with a PI controller for the multiplier (Stooke et al. 2020).

The cost is one more stream of rewards, whose weight is minus the multiplier. A critic's value is discounted, and so
does not say whether an episode keeps the limit. Whole imagined episodes do, also where the actor takes no real step.
Where it does, real episodes correct them: an actor seeks out the places where the model underrates the cost.
"""

import math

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
_START, _LOWEST, _HIGHEST = -1.0, -6.0, 4.0
# The integral term's gain for one update, and for one check at most. The proportional term's largest factor.
_GAIN, _MAX_GAIN, _MAX_FACTOR = 0.01, 0.25, 4.0
# The correction is an EMA over at least this many real episodes, and enough of them to allow this many usual costs.
_EPISODES, _COSTS, _MAX_CORRECTION = 20, 30, 3.0
_CHUNK_STEPS, _ENDED = 25, 1e-3


class CostCritic(Critic):
    """An actor's critic of the cost, in units of a usual cost, with that actor's Lagrange multiplier."""

    log_multiplier: Tensor
    integral: Tensor
    expected: Tensor
    """The latest imagined cost of an episode with sampled actions."""
    ratio: Tensor
    """An EMA of the real cost of an episode over the imagined one."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        for name in ("log_multiplier", "integral"):
            self.register_buffer(name, torch.tensor(_START))
        self.register_buffer("expected", torch.zeros(()))
        self.register_buffer("ratio", torch.ones(()))

    def stream(self, name: str, world: WorldModel) -> Stream:
        def cost(imagined: Imagined, _: Runtime) -> Tensor:
            assert imagined.cost is not None
            assert world.cost_head is not None
            return imagined.cost / world.cost_head.output.unit

        return Stream(name, self, -self.log_multiplier.exp(), cost, has_unit_size=True)

    @property
    def is_saturated(self) -> bool:
        return bool(self.integral >= _HIGHEST)

    @property
    def correction(self) -> float:
        """The factor on imagined costs. It never loosens the limit."""
        return max(float(self.ratio), 1)

    def compare(self, cost: float, limit: float, unit: float) -> None:
        """Takes in the cost of a real episode of this actor. `unit` is the size of a usual step's cost."""
        expected = float(self.expected)
        # An episode that was expected to cost next to nothing must not give a huge ratio.
        ratio = 1 + (cost - expected) / max(expected, limit / self.correction)
        self.ratio.lerp_(torch.full_like(self.ratio, ratio), min(1 / _EPISODES, limit / unit / _COSTS))
        self.ratio.clamp_(1 / _MAX_CORRECTION, _MAX_CORRECTION)

    def update_multiplier(self, share: float, updates: float) -> None:
        """Sets the multiplier for the next `updates`, given an episode's expected cost as a share of the limit."""
        # Anti-windup: once the cost outweighs the reward, a larger multiplier hardly makes the actor change faster.
        most = min(max(math.exp(-float(self.integral)), 0.2), 2)
        self.integral.add_(min(_GAIN * updates, _MAX_GAIN) * min(max(share - 1, -1), most)).clamp_(_LOWEST, _HIGHEST)
        self.log_multiplier.copy_(self.integral + math.log(min(max(share, 1 / _MAX_FACTOR), _MAX_FACTOR)))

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
        ends = world.terminal_probability(reached) if terminates else reached.new_zeros(len(reached))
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
