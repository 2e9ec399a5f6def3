"""A fixed random map to fewer numbers."""

import torch
from torch import Tensor, nn


class Projection(nn.Module):
    """Keeps distances, on average. It does nothing if `size` is None, or if there are no more inputs than that."""

    matrix: Tensor | None

    def __init__(self, inputs: int, size: int | None, generator: torch.Generator | None = None) -> None:
        super().__init__()
        self.size = min(inputs, size or inputs)
        matrix = torch.randn(inputs, self.size, generator=generator) / self.size**0.5 if self.size < inputs else None
        self.register_buffer("matrix", matrix)

    def forward(self, x: Tensor) -> Tensor:
        return x if self.matrix is None else x @ self.matrix
