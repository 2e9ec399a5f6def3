"""What the agent would see in a state, on a scale where differences that it could not see are small."""

import torch
from torch import Tensor, nn

from sb3_dreamer.exploration.projection import Projection
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.moments import move_towards
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.specs import Observed, Sizes


class Outcomes(nn.Module):
    """A head that predicts a fixed projection of the observation. An outcome is its output plus a standard normal.

    The state itself would not do as an outcome: it is a function of the action, even of one that changes nothing. The
    head reads the deterministic state, which has not yet seen its observation, so noise that the agent does not control
    ends up in the residual. The outputs are whitened by the residual's covariance, with a floor of `resolution` times
    the length of a typical step.
    """

    count: Tensor
    covariance: Tensor
    squared_step: Tensor
    whitening: Tensor

    def __init__(self, sizes: Sizes, size: int, resolution: float) -> None:
        super().__init__()
        self.deter, self.resolution = sizes.deter, resolution
        self.projection = Projection(sum(map(flat_width, sizes.observations.values())), size)
        self.size = self.projection.size
        self.head = MLP(sizes.deter, sizes.units, 1, sizes.style, self.size, scale=0.0)
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("covariance", torch.zeros(self.size, self.size))
        self.register_buffer("squared_step", torch.zeros(()))
        self.register_buffer("whitening", torch.zeros(self.size, self.size))

    def forward(self, feature: Tensor) -> Tensor:
        """(..., F) to the mean of the outcome, (..., size)."""
        return self.head(feature[..., : self.deter]) @ self.whitening

    def loss(self, observed: Observed, runtime: Runtime) -> Tensor:
        """The head's loss. The batch also moves the scale."""
        # Nothing can foresee an episode's first observation.
        loss, *moments = runtime.run(self._errors, observed.feature, observed.inputs, ~observed.batch.is_first)
        with torch.no_grad():
            self.count += 1
            for average, value in zip((self.covariance, self.squared_step), moments, strict=True):
                move_towards(average, ranks.mean(value), (1 / self.count).clamp(min=0.02))
            # The other two terms keep the matrix invertible in float32.
            floor = self.resolution**2 * self.squared_step + 1e-5 * self.covariance.diagonal().sum() + 1e-12
            identity = torch.eye(self.size, device=floor.device)
            root = torch.linalg.cholesky_ex(self.covariance + floor * identity).L
            move_towards(self.whitening, torch.linalg.solve_triangular(root, identity, upper=False).T, 1.0)
        return loss

    def _errors(self, feature: Tensor, inputs: dict[str, Tensor], counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        target = self.projection(torch.cat([x.flatten(2) for x in inputs.values()], -1))
        mean = self.head(feature[..., : self.deter])
        residual, pairs = ((mean - target) * counts[..., None]).flatten(0, 1), counts[1:] & counts[:-1]
        covariance = residual.detach().T @ residual.detach() / counts.sum().clamp(min=1)
        squared_step = (mean.detach().diff(dim=0).square().sum(-1) * pairs).sum() / pairs.sum().clamp(min=1)
        return residual.square().sum(-1).mean(), covariance, squared_step
