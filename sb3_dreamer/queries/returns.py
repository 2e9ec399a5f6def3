"""What the policy earns in imagination, and what it has earned in real episodes."""

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import action_noise, uniform_action, with_task
from sb3_dreamer.behavior.imagination import Imagined, checked_reward, score_rollout
from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.nn.runtime import Runtime, default_modes
from sb3_dreamer.policies import DreamerPolicy
from sb3_dreamer.queries.ends import stop_at_ends
from sb3_dreamer.queries.imagine import RewardInSpace, closed_loop
from sb3_dreamer.queries.open_loop import end_to_end
from sb3_dreamer.spaces.episode import Episode
from sb3_dreamer.world.dreaming import roll_forward, watch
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


@default_modes()
@torch.no_grad()
def own_return(policy: DreamerPolicy, reward_fn: RewardInSpace, episode: Episode) -> float:
    """The sum of `reward_fn` over a real episode, which it is shown as one rollout.

    The observations, actions, rewards and costs are the true ones, so that the sums of two models can be compared.
    """
    networks, batch = policy.agent.inference_networks, end_to_end(policy, [episode])
    world, actor = networks.world, networks.actor

    class Played(Imagined):
        @property
        def observation(self) -> dict[str, Tensor]:
            return reward_fn.in_space({key: x[1:].float() for key, x in batch.observation.items()})

    feature = watch(world, batch, None)
    before = feature[:-1, 0]
    distribution = [x[:, None] for x in actor(with_task(before, None, actor.task_size), world.legal(before))]
    scored = score_rollout(world, actor, feature, batch.previous_action[1:], distribution, None, Runtime(policy.device))
    cost = None if episode.cost is None else torch.from_numpy(episode.cost)[:, None].to(policy.device)
    played = Played(*scored._replace(reward=world.clipped(batch.reward[1:]), cost=cost))
    return float(checked_reward(reward_fn(played), played, "reward_fn").double().sum())
