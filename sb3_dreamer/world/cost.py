"""The head that predicts `info["cost"]`."""

from torch import Tensor, nn

from sb3_dreamer.config import ModelSettings
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.outputs import AdaptiveTwoHot
from sb3_dreamer.world.specs import Sizes

_BINS, _BIN_LIMIT = 63, 15


class CostHead(nn.Module):
    """Under every preset it predicts the mean, which is what a limit bounds, and takes costs of any size."""

    def __init__(self, sizes: Sizes, settings: ModelSettings) -> None:
        super().__init__()
        self.output = AdaptiveTwoHot(_BINS, _BIN_LIMIT)
        self.mlp = MLP(sizes.feature, sizes.units, settings.reward_layers, sizes.style, self.output.size, scale=0.0)

    def forward(self, feature: Tensor) -> Tensor:
        """The expected cost of arriving at each of the (N, F) states."""
        return self.output.mean(self.mlp(feature))

    def loss(self, feature: Tensor, cost: Tensor) -> Tensor:
        return self.output.loss(self.mlp(feature), cost[:, None])[:, 0]

    def update_statistics(self, cost: Tensor) -> None:
        self.output.calibrate(cost)
        self.output.track(cost)
