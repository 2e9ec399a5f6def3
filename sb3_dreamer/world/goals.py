"""A goal that rides in the state, where heads, actors and critics read it, and that the dynamics never see.

The carry is then [goal; offset; |offset|; h; z]. So there is no dynamics of goals to learn, a replayed step may be
given any goal, and a goal from the episode's future cannot tell the prior what will happen.

The offset is the goal less the one that the state has achieved. Without it, the reward head and the actor would need
thousands of updates to find out that the two are to be compared.
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.config import ModelSettings, PolicySettings
from sb3_dreamer.nn.layers import Linear, Style
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.inputs import Inputs, flat_width
from sb3_dreamer.world.rssm import RSSM, Carry
from sb3_dreamer.world.specs import ObservationSpec, Observed

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# Rewards depend on small offsets, so those are magnified by this much, and large ones by less.
_MAGNIFICATION = 5


class GoalEncoder(nn.Module):
    """Gives [goal; embedding of the other keys], with the goal as `Inputs` gives it."""

    def __init__(self, specs: Mapping[str, ObservationSpec], settings: PolicySettings) -> None:
        super().__init__()
        self.others = Encoder({key: spec for key, spec in specs.items() if key != DESIRED}, settings)
        self.goal = flat_width(specs[DESIRED])
        self.size = self.goal + self.others.size

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([inputs[DESIRED], self.others(inputs)], -1)


class GoalRSSM(RSSM):
    """Takes the goal from the front of each embedding, and keeps it through imagined steps. `deter` includes it."""

    def __init__(self, action_size: int, encoder: GoalEncoder, settings: ModelSettings, style: Style) -> None:
        super().__init__(action_size, encoder.others.size, settings, style)
        # Padded with zeros, because an image's decoder cuts `deter` into eight blocks.
        self.goal, self.front = encoder.goal, 8 * math.ceil(3 * encoder.goal / 8)
        self.achieved = Linear(self.deter + self.stoch, self.goal, scale=0.0)
        self.deter += self.front

    def _with_goal(self, goal: Tensor, carry: Carry) -> Carry:
        offset = torch.asinh(_MAGNIFICATION * (goal - self.achieved(carry)))
        return torch.cat([goal, offset, offset.abs(), F.pad(carry, (self.front - 3 * self.goal, 0))], -1)

    def window_losses(self, observed: Observed, inputs: Inputs, runtime: Runtime) -> dict[str, Tensor]:
        """The error of the achieved goal that the offsets are taken from."""
        target = inputs.encode(DESIRED, inputs.restore(ACHIEVED, observed.inputs[ACHIEVED].flatten(0, 1), exact=True))
        error = self.achieved(observed.feature.flatten(0, 1)[:, self.front :]) - target
        return {"achieved": self.settings.vector_scale * error.square().sum(-1).view_as(observed.batch.reward)}

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keep, action_input, embed_input = super().prepare(previous_action, embed[:, self.goal :], is_first)
        return keep, action_input, torch.cat([embed[:, : self.goal], embed_input], -1)

    def observe(
        self, carry: Carry, keep: Tensor, action_input: Tensor, embed_input: Tensor, noise: Tensor | None
    ) -> tuple[Carry, Tensor]:
        goal, embed_input = embed_input.tensor_split([self.goal], -1)
        carry, posterior = super().observe(carry[:, self.front :], keep, action_input, embed_input, noise)
        return self._with_goal(goal, carry), posterior

    def imagine(self, carry: Carry, action: Tensor, *noise: Tensor | None) -> Carry:
        return self._with_goal(carry[:, : self.goal], super().imagine(carry[:, self.front :], action, *noise))

    def prior(self, deter: Tensor, member: Tensor | None = None, shared: Tensor | None = None) -> Tensor:
        return super().prior(deter[:, -self.settings.deter :], member, shared)

    def infer_shared_noise(
        self, deter: Tensor, posterior: Tensor, noise: Tensor | None
    ) -> tuple[Tensor | None, Tensor | float]:
        return super().infer_shared_noise(deter[:, -self.settings.deter :], posterior, noise)
