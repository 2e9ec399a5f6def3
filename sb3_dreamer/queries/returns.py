"""What the policy earns in imagination, beside what it really earned from the same states."""

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries.ends import stop_at_ends
from sb3_dreamer.queries.imagine import closed_loop
from sb3_dreamer.world.dreaming import roll_forward
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver
from sb3_dreamer.world.rssm import Carry
from sb3_dreamer.world.specs import Batch

_STARTS = 512


@torch.no_grad()
def short_returns(
    policy: DreamerPolicy, batch: Batch, feature: Tensor, deterministic: bool, draws: Runtime
) -> dict[str, float]:
    """Mean sums of the next `horizon` rewards, from the (T, 1, F) states of episodes that the policy has played.

    Where an episode was truncated, its imagined futures are cut at the same step.
    """
    networks, horizon, device = policy.agent.inference_networks, policy.settings.horizon, feature.device
    world, spec, is_first = networks.world, networks.actor.spec, batch.is_first[:, 0]
    starts = (~is_first[1:]).nonzero()[:, 0]
    starts = starts[:: 1 + len(starts) // _STARTS]
    rows = starts + torch.arange(1, horizon + 1, device=device)[:, None]
    episode, inside = is_first.cumsum(0), rows.clamp(max=len(is_first) - 1)
    is_real = (rows == inside) & (episode[inside] == episode[starts])
    counts = is_real | (batch.is_terminal[inside, 0] & is_real).any(0)

    def imagined(driver: Driver) -> Tensor:
        states = roll_forward(world, feature[starts, 0], driver, horizon, draws).feature[1:]
        states, after_end = stop_at_ends(world, states, draws)
        return world.predict(states.flatten(0, 1))[0].view_as(rows) * (counts & ~after_end)

    noise, uniform = action_noise(spec, draws, *rows.shape), draws.uniform(*rows.shape, spec.variables)
    rewards = {
        "real_return": world.clipped(batch.reward[inside, 0]) * is_real,
        "imagined_return": imagined(closed_loop(world, networks.actor, None, None if deterministic else noise)),
        "imagined_random_return": imagined(Driver(_at_random, (world,), (noise, uniform))),
        "return_steps": counts,
    }
    return {name: float(x.sum(0).double().mean()) for name, x in rewards.items()}


def _at_random(carry: Carry, world: WorldModel, noise: Tensor, uniform: Tensor) -> tuple[Tensor]:
    spec = world.sizes.action
    return (legalized(uniform_action(spec, noise), spec, world.legal(carry), uniform),)
