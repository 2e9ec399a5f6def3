"""Where imagined futures end."""

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel


@torch.no_grad()
def stop_at_ends(world: WorldModel, feature: Tensor, draws: Runtime | None) -> tuple[Tensor, Tensor]:
    """(H, N, F) imagined states, in which each future stays at its terminal state, and (H, N): which come after it.

    The model has never seen a step after an end, so its predictions there mean nothing. Termination is sampled from
    `draws`. Without them, a state is terminal if that is the likelier outcome.
    """
    chance = world.terminal_chance(feature.flatten(0, 1)).reshape(feature.shape[:2])
    ends = (chance > (0.5 if draws is None else draws.uniform(*chance.shape).to(chance.device))).long()
    after_end = ends.cumsum(0) > ends
    last = (~after_end).cumsum(0) - 1
    return feature.gather(0, last[..., None].expand_as(feature)), after_end
