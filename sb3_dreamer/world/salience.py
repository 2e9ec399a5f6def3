"""`salience_grid`: coarse maps of where an image differs from the mean image, whatever the size of what differs.

A small object's pixels at two nearby places have nothing in common. From pixels alone, a state therefore holds an
arbitrary code for each place that it has seen, and the reward head cannot generalise to new ones. These maps change
smoothly with an object's position. The encoder reads them, and the state must reconstruct them.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sb3_dreamer.world.specs import ObservationSpec

# The deviation of the Gaussian blur, in cells of the grid.
_BLUR = 0.6
# About the mean of a map's entries.
_CENTER = 0.7


class Salience(nn.Module):
    """One map for each channel, of where that channel differs more than the others do, and one for all channels.

    Each map has the same norm, unless it is nearly empty. So a ball of four pixels counts as much as a large paddle.
    """

    def __init__(self, specs: Mapping[str, ObservationSpec], grid: int) -> None:
        super().__init__()
        self.grid, self.keys = grid, [key for key, spec in specs.items() if grid and spec.kind == "image"]
        self.size = sum(grid**2 * (specs[key].channels + 1) for key in self.keys)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """What `Inputs` gives, to (N, size)."""
        return torch.cat([self._maps(inputs[key]) for key in self.keys], -1)

    def _maps(self, image: Tensor) -> Tensor:
        difference = image.permute(0, 3, 1, 2).contiguous().abs()
        common = difference.mean(1, keepdim=True)
        energy = torch.cat([(difference - common).relu(), common], 1).square()
        rows, columns = (self._kernel(side, image.device) for side in image.shape[1:3])
        mass = (rows @ (energy @ columns.T)).flatten(2)
        return (self.grid * (mass / (mass.sum(-1, keepdim=True) + 1)).sqrt()).flatten(1) - _CENTER

    def _kernel(self, side: int, device: torch.device) -> Tensor:
        """(grid, side): the weight of each row or column of pixels in each cell."""
        cells, pixels = (torch.linspace(0, self.grid - 1, count, device=device) for count in (self.grid, side))
        return torch.exp(-0.5 * ((pixels - cells[:, None]) / _BLUR).square())
