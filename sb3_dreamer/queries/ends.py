"""Where imagined futures end."""

import torch
from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel


def find_ends(chance: Tensor, draws: Runtime | None) -> tuple[Tensor, Tensor]:
    """From (H, N) probabilities of termination: the step at which each future then stands, and whether it has ended.

    The model has never seen a step after an end, so its predictions there mean nothing. Termination is sampled from
    `draws`. Without them, a state is terminal if that is the likelier outcome.
    """
    ends = (chance > (0.5 if draws is None else draws.uniform(*chance.shape).to(chance.device))).long()
    after_end = ends.cumsum(0) > ends
    return (~after_end).cumsum(0) - 1, after_end


@torch.no_grad()
def stop_at_ends(world: WorldModel, feature: Tensor, draws: Runtime | None) -> tuple[Tensor, Tensor]:
    """(H, N, F) imagined states, in which each future stays at its terminal state, and (H, N): which come after it."""
    last, after_end = find_ends(world.terminal_probability(feature.flatten(0, 1)).reshape(feature.shape[:2]), draws)
    return feature.gather(0, last[..., None].expand_as(feature)), after_end
