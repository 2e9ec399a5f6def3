"""Open-loop prediction: the world model watches a prefix, and then follows given actions blind."""

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import open_loop, rollout
from sb3_dreamer.world.rssm import PriorNoise
from sb3_dreamer.world.specs import Batch


@torch.no_grad()
def dream(world: WorldModel, prefix: Batch, actions: Tensor, draws: Runtime | None) -> Tensor:
    """(P + L, B, F): the states of the P observations, and after each of (L, B, A) actions. Modes without `draws`."""
    rssm, rows, device = world.rssm, len(prefix.start), prefix.start.device
    carries = [prefix.start]
    for t, (action, is_first) in enumerate(zip(prefix.previous_action, prefix.is_first, strict=True)):
        observation = {key: x[t] for key, x in prefix.observation.items()}
        noise = None if draws is None else rssm.latent.noise(draws, rows).to(device)
        carries.append(world.step(carries[-1], action, observation, is_first, noise))
    watched = torch.stack(carries[1:])
    if not len(actions):
        return watched
    drawn = PriorNoise() if draws is None else rssm.prior_noise(draws, len(actions), rows)
    drawn = PriorNoise(*(None if x is None else x.to(device) for x in drawn))
    imagined = rollout(world, carries[-1], open_loop(actions), len(actions), drawn, Runtime(device))
    return torch.cat([watched, imagined.feature[1:]])
