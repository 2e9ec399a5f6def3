"""Open-loop prediction: the world model watches a prefix, and then goes on blind."""

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, Rollout, open_loop, rollout
from sb3_dreamer.world.rssm import Carry, PriorNoise
from sb3_dreamer.world.specs import Batch


@torch.no_grad()
def watch(world: WorldModel, prefix: Batch, draws: Runtime | None) -> Tensor:
    """(P, B, F): the posterior states of the P observations. Modes without `draws`."""
    rows, device = len(prefix.start), prefix.start.device
    carries = [prefix.start]
    for t, (action, is_first) in enumerate(zip(prefix.previous_action, prefix.is_first, strict=True)):
        observation = {key: x[t] for key, x in prefix.observation.items()}
        noise = None if draws is None else world.rssm.latent.noise(draws, rows).to(device)
        carries.append(world.step(carries[-1], action, observation, is_first, noise))
    return torch.stack(carries[1:])


@torch.no_grad()
def roll_forward(world: WorldModel, start: Carry, driver: Driver, steps: int, draws: Runtime | None) -> Rollout:
    """A `rollout` from (B, F) states, whose `draws` may be on another device. Modes without them."""
    drawn = PriorNoise() if draws is None else world.rssm.prior_noise(draws, steps, len(start))
    drawn = PriorNoise(*(None if x is None else x.to(start.device) for x in drawn))
    return rollout(world, start, driver, steps, drawn, Runtime(start.device))


def dream(world: WorldModel, prefix: Batch, actions: Tensor, draws: Runtime | None) -> Tensor:
    """(P + L, B, F): the states of the P observations, and after each of (L, B, A) actions. Modes without `draws`."""
    watched = watch(world, prefix, draws)
    if not len(actions):
        return watched
    return torch.cat([watched, roll_forward(world, watched[-1], open_loop(actions), len(actions), draws).feature[1:]])
