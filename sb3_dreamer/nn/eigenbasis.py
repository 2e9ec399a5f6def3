"""The coordinates in which a weight matrix's gradients are uncorrelated, as in SOAP (Vyas et al. 2024).

An optimiser that scales each entry on its own acts nearly as a second-order method there.
"""

import torch
from torch import Tensor

# Along a shorter side there is nothing to gain, and along a longer one the rotation costs more than the layer.
_SIDES = range(3, 385)
_DECAY = 0.98


class Eigenbasis:
    """For each side of a matrix: the running covariance of its gradients, and an estimate of the eigenvectors."""

    def __init__(self, like: Tensor) -> None:
        axes = [axis for axis, side in enumerate(like.shape) if side in _SIDES]
        self.covariances = {axis: like.new_zeros(like.shape[axis], like.shape[axis]) for axis in axes}
        self.vectors = {axis: torch.eye(like.shape[axis], device=like.device) for axis in axes}

    def track(self, gradient: Tensor) -> None:
        for axis, covariance in self.covariances.items():
            rows = gradient.T if axis else gradient
            covariance.addmm_(rows, rows.T, beta=_DECAY, alpha=1 - _DECAY)

    def enter(self, x: Tensor) -> Tensor:
        return _rotate(x, self.vectors)

    def leave(self, x: Tensor) -> Tensor:
        return _rotate(x, {axis: vectors.T for axis, vectors in self.vectors.items()})

    def refresh(self, momentum: Tensor, square: Tensor) -> None:
        """Takes one step of orthogonal iteration, and moves the two moments into the new basis, in place."""
        turns = {}
        for axis, old in self.vectors.items():
            covariance = self.covariances[axis]
            # The added identity keeps the old vectors wherever there has been no gradient.
            product = (covariance / covariance.abs().max().clamp(min=1e-30)) @ old + 1e-9 * old
            order = (old * product).sum(0).argsort(descending=True, stable=True)
            new = torch.linalg.qr(product[:, order]).Q
            turns[axis] = old.T @ new
            old.copy_(new)
        momentum.copy_(_rotate(momentum, turns))
        square.copy_(_rotate(square, {axis: turn.square() for axis, turn in turns.items()}))

    def state_dict(self) -> dict[str, Tensor]:
        parts = {"covariance": self.covariances, "vectors": self.vectors}
        return {f"{name}{axis}": x for name, by_axis in parts.items() for axis, x in by_axis.items()}


def _rotate(x: Tensor, rotations: dict[int, Tensor]) -> Tensor:
    for axis, rotation in rotations.items():
        x = x @ rotation if axis else rotation.T @ x
    return x
