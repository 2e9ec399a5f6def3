"""Plan2Explore (Sekar et al. 2020): seek the steps on whose outcome an ensemble of predictors disagrees."""

from torch import Tensor, nn

from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.nn.layers import EnsembleLinear, Linear
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings.validation import Count, Several
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Observed, Sizes


class Disagreement(Explorer):
    """Each member predicts the mean of the next posterior from a state and the action taken in it."""

    def __init__(self, sizes: Sizes, members: Several = 8, layers: Count = 2, units: Count | None = None) -> None:
        super().__init__(sizes)
        units = units or sizes.units
        self.members, self.width = members, members * max(units, sizes.stoch)
        # The action has a map of its own, or it would start out drowned by the far wider state. There is no norm:
        # with one, members agree even on actions that were never tried.
        self.from_feature = Linear(sizes.feature, members * units)
        self.from_action = Linear(sizes.action.size, members * units)
        self.layers = nn.ModuleList(EnsembleLinear(members, units, n) for n in [*[units] * (layers - 1), sizes.stoch])

    def forward(self, feature: Tensor, action: Tensor) -> Tensor:
        """(N, F) and (N, A) to (members, N, Z)."""
        x = self.from_feature(feature) + self.from_action(bounded(action))
        x = x.unflatten(1, (self.members, -1)).transpose(0, 1)
        for layer in self.layers:
            x = layer(x.relu())
        return x

    def losses(self, world: WorldModel, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        batch = observed.batch
        target = world.rssm.latent.mean(observed.posterior[1:])
        pairs = observed.feature[:-1], batch.previous_action[1:], target, batch.is_first[1:]
        return {"ensemble": runtime.run(self._loss, *(x.flatten(0, 1) for x in pairs))}

    def _loss(self, feature: Tensor, action: Tensor, target: Tensor, crosses_reset: Tensor) -> Tensor:
        return ((self(feature, action) - target).square().sum(-1) * ~crosses_reset).mean()

    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        rows = imagined.feature[:-1].flatten(0, 1), imagined.action.flatten(0, 1)
        return runtime.run_rows(self._spread, *rows, floats_per_row=self.width).view_as(imagined.reward)

    def _spread(self, feature: Tensor, action: Tensor) -> Tensor:
        predictions = self(feature, action)
        # The root has no gradient at 0.
        return ((predictions - predictions.mean(0)).square().mean(0) + 1e-12).sqrt().mean(-1)
