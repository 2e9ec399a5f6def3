"""A goal that rides in the state, where heads, actors and critics read it, and that the dynamics never see.

The carry is then [goal; h; z]. So there is no dynamics of goals to learn, a replayed step may be given any goal, and a
goal from the episode's future cannot tell the prior what will happen.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import Style
from sb3_dreamer.settings import ModelSettings, PolicySettings
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.rssm import RSSM, Carry
from sb3_dreamer.world.specs import ObservationSpec


class GoalEncoder(nn.Module):
    """Gives [goal; embedding of the other keys]. A goal that is no image stays as `Inputs` gives it."""

    def __init__(self, specs: Mapping[str, ObservationSpec], settings: PolicySettings) -> None:
        super().__init__()
        goals = {key: spec for key, spec in specs.items() if spec.is_goal}
        self.goal = Encoder(goals, replace(settings, encoder_layers=0, embed_size=None))
        self.others = Encoder({key: spec for key, spec in specs.items() if key not in goals}, settings)
        self.size = self.goal.size + self.others.size

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([self.goal(inputs), self.others(inputs)], -1)


class GoalRSSM(RSSM):
    """Takes the goal from the front of each embedding, and keeps it through imagined steps. `deter` includes it."""

    def __init__(self, action_size: int, encoder: GoalEncoder, settings: ModelSettings, style: Style) -> None:
        super().__init__(action_size, encoder.others.size, settings, style)
        self.goal = encoder.goal.size
        self.deter += self.goal

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keep, action_input, embed_input = super().prepare(previous_action, embed[:, self.goal :], is_first)
        return keep, action_input, torch.cat([embed[:, : self.goal], embed_input], -1)

    def observe(
        self, carry: Carry, keep: Tensor, action_input: Tensor, embed_input: Tensor, noise: Tensor | None
    ) -> tuple[Carry, Tensor]:
        goal, embed_input = embed_input.tensor_split([self.goal], -1)
        carry, posterior = super().observe(carry[:, self.goal :], keep, action_input, embed_input, noise)
        return torch.cat([goal, carry], -1), posterior

    def imagine(self, carry: Carry, action: Tensor, *noise: Tensor | None) -> Carry:  # type: ignore[override]
        return torch.cat([carry[:, : self.goal], super().imagine(carry[:, self.goal :], action, *noise)], -1)

    def prior(self, deter: Tensor, member: Tensor | None = None, shared: Tensor | None = None) -> Tensor:
        return super().prior(deter[:, -self.settings.deter :], member, shared)

    def explain(self, deter: Tensor, posterior: Tensor, noise: Tensor | None) -> tuple[Tensor | None, Tensor | float]:
        return super().explain(deter[:, -self.settings.deter :], posterior, noise)
