"""The coordinates in which a weight matrix's gradients are uncorrelated, as in SOAP (Vyas et al. 2024).

An optimiser that scales each entry on its own acts nearly as a second-order method there.
"""

import torch
from torch import Tensor

from sb3_dreamer.nn.layers import Precision

# Along a shorter side there is nothing to gain, and along a longer one the rotation costs more than the layer.
_SIDES = range(3, 385)
_DECAY = 0.98


class Eigenbasis:
    """For each side of a matrix: the running covariance of its gradients, and an estimate of the eigenvectors.

    It serves a stack of matrices, (N, rows, columns), each with a basis of its own. The methods work in place.
    """

    def __init__(self, like: Tensor, precision: Precision) -> None:
        self.dtype = precision.dtype_for(like.numel() * max(like.shape[1:]))
        """Of the products in each step. `refresh` computes in float32."""
        sides = {axis: side for axis, side in enumerate(like.shape[1:]) if side in _SIDES}
        self.covariances = {axis: like.new_zeros(len(like), side, side) for axis, side in sides.items()}
        self.vectors = {
            axis: torch.eye(side, device=like.device).repeat(len(like), 1, 1) for axis, side in sides.items()
        }

    def track(self, gradient: Tensor) -> None:
        gradient = gradient.to(self.dtype)
        for axis, covariance in self.covariances.items():
            rows = gradient.mT if axis else gradient
            covariance.lerp_(rows.bmm(rows.mT).float(), 1 - _DECAY)

    def enter(self, x: Tensor) -> None:
        _rotate(x, {axis: vectors.to(self.dtype) for axis, vectors in self.vectors.items()})

    def leave(self, x: Tensor) -> None:
        _rotate(x, {axis: vectors.to(self.dtype).mT for axis, vectors in self.vectors.items()})

    def refresh(self, momentum: Tensor, square: Tensor) -> None:
        """Takes one step of orthogonal iteration, and moves the two moments into the new basis."""
        turns = {}
        for axis, old in self.vectors.items():
            covariance = self.covariances[axis]
            largest = covariance.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
            # The added identity keeps the old vectors wherever there has been no gradient.
            product = (covariance / largest) @ old + 1e-9 * old
            order = (old * product).sum(1, keepdim=True).argsort(descending=True, stable=True)
            new = torch.linalg.qr(product.gather(2, order.expand_as(product))).Q
            turns[axis] = old.mT @ new
            old.copy_(new)
        _rotate(momentum, turns)
        _rotate(square, {axis: turn.square() for axis, turn in turns.items()})

    def state_dict(self) -> dict[str, Tensor]:
        parts = {"covariance": self.covariances, "vectors": self.vectors}
        return {f"{name}{axis}": x for name, by_axis in parts.items() for axis, x in by_axis.items()}


def _rotate(x: Tensor, rotations: dict[int, Tensor]) -> None:
    rotated = x
    for axis, rotation in rotations.items():
        rotated = rotated.to(rotation.dtype)
        rotated = rotated.bmm(rotation) if axis else rotation.mT.bmm(rotated)
    x.copy_(rotated)
