"""Plan2Explore (Sekar et al. 2020) and two relatives: seek the steps on whose outcome an ensemble disagrees."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.config.validation import IntAboveOne, PositiveFloat, PositiveInt
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.exploration.information import mutual_information
from sb3_dreamer.exploration.projection import Projection
from sb3_dreamer.nn.distributions import categorical_entropy
from sb3_dreamer.nn.layers import EnsembleLinear, Linear, relu
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Observed, Sizes

_LOG_FLOOR = 1e-6
_MIN_STD = 0.1
_ENTROPY_FLOOR = 1e-3


class Ensemble(nn.Module):
    """Networks that differ by their initial weights, run as one: (N, F) and (N, A) to (members, N, outputs)."""

    def __init__(self, feature: int, action: int, outputs: int, members: int, layers: int, units: int) -> None:
        super().__init__()
        self.members = members
        # The action has a map of its own, or it would start out drowned by the far wider state. There is no norm:
        # with one, members agree even on actions that were never tried.
        self.from_feature = Linear(feature, members * units)
        self.from_action = Linear(action, members * units) if action else None
        self.layers = nn.ModuleList(EnsembleLinear(members, units, n) for n in [*[units] * (layers - 1), outputs])

    def forward(self, feature: Tensor, action: Tensor) -> Tensor:
        x = self.from_feature(feature)
        x = x if self.from_action is None else x + self.from_action(bounded(action))
        x = x.unflatten(1, (self.members, -1)).transpose(0, 1)
        for layer in self.layers:
            x = layer(relu(x))
        return x


class Disagreement(Explorer):
    """`disag`: from a state and the action taken in it, each member predicts a target `offset` steps later."""

    seeks_novelty = True

    def __init__(
        self,
        sizes: Sizes,
        members: IntAboveOne = 10,
        layers: PositiveInt = 4,
        units: PositiveInt | None = None,
        target: Literal["stoch", "deter", "feat", "embed"] = "stoch",
        offset: PositiveInt = 1,
        projection: PositiveInt | None = None,
        log: bool = False,
        action_conditioned: bool = True,
    ) -> None:
        super().__init__(sizes)
        self.members, self.units, self.deter = members, units or sizes.units, sizes.deter
        self.target, self.offset, self.log = target, offset, log
        widths = {"stoch": sizes.stoch, "deter": sizes.deter, "feat": sizes.feature, "embed": sizes.embed}
        self.projection = Projection(widths[target], projection)
        # The classes of each variable if the target is their probabilities, else 0.
        self.classes = sizes.classes if target == "stoch" and self.projection.matrix is None else 0
        self.shape = sizes.feature, sizes.action.size * action_conditioned, self._outputs()
        self.ensemble = Ensemble(*self.shape, members, layers, self.units)
        self.width = members * max(self.units, self._outputs())

    def _outputs(self) -> int:
        return self.projection.size

    def forward(self, feature: Tensor, action: Tensor) -> Tensor:
        return self.ensemble(feature, action)

    def losses(self, world: WorldModel, actor: Actor, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        batch, offset = observed.batch, self.offset
        # The posterior's mean is a less noisy target than its sample.
        deter, stoch = observed.feature[..., : self.deter], world.rssm.latent.mean(observed.posterior)
        parts = {"stoch": [stoch], "deter": [deter], "feat": [deter, stoch], "embed": [observed.embed]}
        target, episode = torch.cat(parts[self.target], -1)[offset:], batch.is_first.cumsum(0)
        action, same_episode = batch.previous_action[1 : len(target) + 1], episode[offset:] == episode[:-offset]
        pairs = observed.feature[:-offset], action, target, same_episode
        return {"ensemble": runtime.run(self._loss, *(x.flatten(0, 1) for x in pairs))}

    def _loss(self, feature: Tensor, action: Tensor, target: Tensor, counts: Tensor) -> Tensor:
        return (self._error(self(feature, action), self.projection(target)).sum(-1) * counts).mean()

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square()

    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        rows = imagined.feature[:-1].flatten(0, 1), imagined.action.flatten(0, 1)
        reward = self._score(*rows, runtime).view_as(imagined.reward)
        return reward.clamp(min=_LOG_FLOOR).log() if self.log else reward

    def _score(self, feature: Tensor, action: Tensor, runtime: Runtime) -> Tensor:
        return runtime.run_rows(self._spread, feature, action, floats_per_row=self.width)

    def _spread(self, feature: Tensor, action: Tensor) -> Tensor:
        predictions = self(feature, action)
        # The root has no gradient at 0.
        return ((predictions - predictions.mean(0)).square().mean(0) + 1e-12).sqrt().mean(-1)


class RandomPriors(Disagreement):
    """`disag_noise`: a frozen random network is added to each member, and only data can teach it to cancel that."""

    def __init__(self, sizes: Sizes, noise_scale: PositiveFloat = 1.0, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.noise_scale = noise_scale
        self.priors = Ensemble(*self.shape, self.members, 1, -(-self.units // 4)).requires_grad_(False)

    def forward(self, feature: Tensor, action: Tensor) -> Tensor:
        return self.ensemble(feature, action) + self.noise_scale * self.priors(feature, action)


class InformationGain(Disagreement):
    """`disag_info`: members predict distributions, and the reward is what the outcome would tell of which is right.

    It is summed over the target's variables. Computed for them jointly, it would saturate at ln(members).

    The same difference between members' logits gives more information where the outcome has more entropy, so noise
    is rewarded. `relative` divides by that entropy. Normal variables do not need that: noise hides their differences.
    """

    def __init__(self, sizes: Sizes, samples: PositiveInt = 10, relative: bool = False, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.samples, self.relative = samples, relative
        self.width = self.width if self.classes else max(self.width, self.members * samples * self.projection.size)

    def _outputs(self) -> int:
        return self.projection.size * (1 if self.classes else 2)

    def _log_probs(self, prediction: Tensor) -> Tensor:
        return prediction.unflatten(-1, (self.classes, -1)).log_softmax(-2)

    @staticmethod
    def _moments(prediction: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = prediction.chunk(2, -1)
        return mean, F.softplus(spread) + _MIN_STD

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.classes:
            return -target * self._log_probs(prediction).flatten(-2)
        mean, std = self._moments(prediction)
        return 0.5 * ((mean - target) / std).square() + std.log()

    def _score(self, feature: Tensor, action: Tensor, runtime: Runtime) -> Tensor:
        draws = []
        if not self.classes:
            # The draws are spread evenly over the members. All variables of one share a normal, as each counts alone.
            shift = torch.arange(self.samples, device=feature.device) + runtime.uniform(len(feature), 1)
            member = (shift * (self.members / self.samples)).long().clamp(max=self.members - 1)
            draws = [member, runtime.normal(*member.shape)]
        return runtime.run_rows(self._information, feature, action, *draws, floats_per_row=self.width)

    def _information(self, feature: Tensor, action: Tensor, *draws: Tensor) -> Tensor:
        prediction = self(feature, action)
        if self.classes:
            log_probs = self._log_probs(prediction)
            probs = log_probs.exp()
            information = (probs.mean(0) * mutual_information(log_probs, 0)).sum((1, 2))
            if not self.relative:
                return information
            noise = categorical_entropy(probs).mean(0)
            return information / (information + noise + _ENTROPY_FLOOR)
        (mean, std), (member, normal) = self._moments(prediction), (x.T[..., None] for x in draws)
        member = member.expand(-1, -1, mean.shape[-1])
        outcome = mean.gather(0, member) + std.gather(0, member) * normal
        log_density = -0.5 * ((outcome - mean[:, None]) / std[:, None]).square() - std.log()[:, None]
        return mutual_information(log_density, 0).mean(0).sum(1)
