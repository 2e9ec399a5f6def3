"""Representations that never redraw the observation, and so need not keep what is of no use in it."""

import torch
from torch import Tensor

from sb3_dreamer.config import Settings
from sb3_dreamer.config.validation import NonNegativeFloat, PositiveInt
from sb3_dreamer.nn.layers import MLP, Linear
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Observed, Sizes


class Nothing(Representation):
    """`none`: reward, termination and the KL terms alone shape the state."""

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        return {}


class Inverse(Representation):
    """`inverse`: a state and the next observation must give away the action between them.

    The next observation is read by its embedding. The next state would not do: the action is one of its inputs.
    """

    def __init__(
        self, sizes: Sizes, settings: Settings, scale: NonNegativeFloat = 1.0, layers: PositiveInt = 4
    ) -> None:
        super().__init__(sizes, settings)
        self.scale, self.spec = scale, sizes.action
        self.network = MLP(sizes.feature + sizes.embed, sizes.units, layers, sizes.style, sizes.action.size)

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        batch = observed.batch
        pairs = observed.feature[:-1], observed.embed[1:], batch.previous_action[1:], batch.is_first[1:]
        return {
            "inverse": self.scale * runtime.run(self._loss, *(x.flatten(0, 1) for x in pairs)).view_as(batch.reward[1:])
        }

    def _loss(self, feature: Tensor, embed: Tensor, action: Tensor, crosses_reset: Tensor) -> Tensor:
        guess, *logits = self.network(torch.cat([feature, embed], -1)).split(self.spec.widths, -1)
        numbers, *choices = bounded(action).split(self.spec.widths, -1)
        error = 0.5 * (guess - numbers).square().sum(-1)
        for group, x, chosen in zip(self.spec.groups, logits, choices, strict=True):
            error = error - (chosen * x.unflatten(1, group).log_softmax(1).flatten(1)).sum(-1)
        return error * ~crosses_reset


class Redundancy(Representation):
    """`redundancy` (R2-Dreamer): each entry of a projected state must follow its own of the embedding, and no other.

    This is the loss of Barlow Twins.
    """

    def __init__(
        self, sizes: Sizes, settings: Settings, scale: NonNegativeFloat = 0.05, off_diagonal: NonNegativeFloat = 5e-4
    ) -> None:
        super().__init__(sizes, settings)
        self.scale, self.off_diagonal = scale, off_diagonal
        self.projection = Linear(sizes.feature, sizes.embed)
        del self.projection.bias  # Standardising would take it out again.

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        rows = observed.feature.flatten(0, 1), observed.embed.detach().flatten(0, 1)
        return {"redundancy": self.scale * runtime.run(self._loss, *rows)}

    def _loss(self, feature: Tensor, embed: Tensor) -> Tensor:
        own, seen = _standardized(self.projection.product(feature, self.projection.weight)), _standardized(embed)
        diagonal = (own * seen).mean(0)
        # The squares of all correlations sum to the same by rows as by entries, and the rows are often fewer.
        by_rows = len(own) < own.shape[1]
        squares = ((own @ own.T) * (seen @ seen.T) if by_rows else (own.T @ seen).square()).sum() / len(own) ** 2
        return (diagonal - 1).square().sum() + self.off_diagonal * (squares - diagonal.square().sum())


def _standardized(x: Tensor) -> Tensor:
    centred = x - x.mean(0)
    return centred * torch.rsqrt(centred.square().mean(0) + 1e-8)
