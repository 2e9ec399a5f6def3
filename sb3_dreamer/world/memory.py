"""`memory_scale`: a loss that keeps past observations in the deterministic state, before anything needs them.

No gradient reaches back from a reward to a cue that lies outside its window. So some units must equal exponentially
weighted sums of all earlier observations. Each window bootstraps those sums from its first state, as TD learning does
with future rewards, which carries them across any number of windows.
"""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.moments import Moments, move_towards
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.specs import Observed, Sizes

_DECAY = 0.99
_SHARE_OF_UNITS = 1 / 8
# The root mean square that these units are given. Through a learned head, they could hold a cue too faintly for the
# reward head and the actor to find it.
_AMPLITUDE = 0.7


class Memory(nn.Module):
    projection: Tensor
    """A fixed random map from an observation to one number for each unit."""
    size: Tensor
    """A moving average of each sum's root mean square."""

    def __init__(self, sizes: Sizes, deter: int) -> None:
        """The recurrent units are the last `deter` of `sizes.deter`. Goals lie before them."""
        super().__init__()
        count = max(1, int(_SHARE_OF_UNITS * deter))
        self.units = slice(sizes.deter - deter, sizes.deter - deter + count)
        self.keys = [key for key, spec in sizes.observations.items() if not spec.is_goal]
        width = sum(flat_width(sizes.observations[key]) for key in self.keys)
        self.register_buffer("projection", torch.randn(width, count))
        self.register_buffer("size", torch.full((count,), (1 - _DECAY) ** 0.5))
        self.moments = Moments((count,))

    def loss(self, observed: Observed) -> tuple[Tensor, Tensor, Tensor]:
        """The (T, B) squared error relative to the sums' size, and the two arguments of `track`."""
        held = observed.feature[..., self.units] * (self.size / _AMPLITUDE)
        with torch.no_grad():
            seen = torch.cat([observed.inputs[key].flatten(2) for key in self.keys], -1) @ self.projection
            terms, goes_on = (1 - _DECAY) ** 0.5 * self.moments(seen), ~observed.batch.is_first[..., None]
            rows = [goes_on[0] * held[0]]
            for term, decay in zip(terms[:-1], _DECAY * goes_on[1:], strict=True):
                rows.append(decay * (rows[-1] + term))
            sums = torch.stack(rows)
        return ((held - sums) / self.size).square().mean(-1), seen, sums

    def track(self, seen: Tensor, sums: Tensor) -> None:
        """Takes a batch's projected observations and their sums into the running statistics."""
        self.moments.adapt(seen.flatten(0, 1))
        move_towards(self.size, (ranks.mean(sums.square().mean((0, 1))) + 1e-3).sqrt(), 0.02)
