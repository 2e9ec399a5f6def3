"""Open-loop prediction: the world model watches a prefix, and then follows given actions blind."""

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.specs import Batch


@torch.no_grad()
def dream(world: WorldModel, prefix: Batch, actions: Tensor, draws: Runtime | None) -> Tensor:
    """(P + L, B, F): the states of the P observations, and after each of (L, B, A) actions. Modes without `draws`."""
    rssm, rows, device = world.rssm, len(prefix.start), prefix.start.device
    states = [prefix.start]

    def noise() -> Tensor | None:
        return None if draws is None else rssm.latent.noise(draws, rows).to(device)

    for t, (action, is_first) in enumerate(zip(prefix.previous_action, prefix.is_first, strict=True)):
        observation = {key: x[t] for key, x in prefix.observation.items()}
        states.append(world.step(states[-1], action, observation, is_first, noise()))
    for action in actions:
        member = None if draws is None else rssm.draw_members(draws, 1, rows)
        states.append(rssm.imagine(states[-1], action, noise(), None if member is None else member[0].to(device)))
    return torch.stack(states[1:])
