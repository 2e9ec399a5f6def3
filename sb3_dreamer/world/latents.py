"""The stochastic part of the state. `raw` is (..., width) from a network, and a sample is (..., size)."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sb3_dreamer.config import ModelSettings
from sb3_dreamer.nn.distributions import (
    categorical_entropy,
    categorical_kl,
    mixed_softmax,
    normal_entropy,
    normal_kl,
    one_hot,
    sample_one_hot,
)
from sb3_dreamer.nn.runtime import Runtime


def _sigmoid2(x: Tensor) -> Tensor:
    return 2 * torch.sigmoid(x / 2)


_STDS: dict[str, Callable[[Tensor], Tensor]] = {"softplus": F.softplus, "sigmoid": torch.sigmoid, "sigmoid2": _sigmoid2}


class Latent(ABC):
    width: int
    size: int
    classes = 0

    @abstractmethod
    def noise(self, runtime: Runtime, *shape: int) -> Tensor:
        """(*shape, V): the draws for `sample`."""

    @abstractmethod
    def sample(self, raw: Tensor, noise: Tensor | None) -> Tensor:
        """A differentiable sample, or the mode if `noise` is None."""

    @abstractmethod
    def mean(self, raw: Tensor) -> Tensor:
        """(..., size): the centre of the samples."""

    @abstractmethod
    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        """(...): KL(p ‖ q), summed over the variables."""

    @abstractmethod
    def entropy(self, raw: Tensor) -> Tensor: ...

    def pack(self, sample: Tensor) -> Tensor:
        """A sample as the replay stores it."""
        return sample

    def unpack(self, packed: Tensor) -> Tensor:
        return packed


class Categorical(Latent):
    """One-hot variables with straight-through gradients."""

    def __init__(self, settings: ModelSettings) -> None:
        self.layout, self.unimix = (settings.classes, settings.variables), settings.unimix
        self.classes = settings.classes
        self.width = self.size = settings.classes * settings.variables

    def probs(self, raw: Tensor) -> Tensor:
        """(..., K, V)"""
        return mixed_softmax(raw.unflatten(-1, self.layout), self.unimix)

    def noise(self, runtime: Runtime, *shape: int) -> Tensor:
        return runtime.uniform(*shape, self.layout[1])

    def sample(self, raw: Tensor, noise: Tensor | None) -> Tensor:
        return sample_one_hot(self.probs(raw), noise).flatten(-2)

    def mean(self, raw: Tensor) -> Tensor:
        return self.probs(raw).flatten(-2)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        return categorical_kl(self.probs(p), self.probs(q))

    def entropy(self, raw: Tensor) -> Tensor:
        return categorical_entropy(self.probs(raw))

    def pack(self, sample: Tensor) -> Tensor:
        classes = torch.arange(self.layout[0], device=sample.device)[:, None]
        return (sample.unflatten(-1, self.layout) * classes).sum(-2).to(torch.uint8)

    def unpack(self, packed: Tensor) -> Tensor:
        return one_hot(packed.int(), self.layout[0]).flatten(-2)


class Normal(Latent):
    """Independent normal variables, reparameterised."""

    def __init__(self, settings: ModelSettings) -> None:
        self.size, self.width, self.min_std = settings.variables, 2 * settings.variables, settings.latent_min_std
        self.std = _STDS[settings.latent_std]

    def moments(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = raw.chunk(2, -1)
        return mean, self.std(spread) + self.min_std

    def noise(self, runtime: Runtime, *shape: int) -> Tensor:
        return runtime.normal(*shape, self.size)

    def sample(self, raw: Tensor, noise: Tensor | None) -> Tensor:
        return raw[..., : self.size] if noise is None else torch.addcmul(*self.moments(raw), noise)

    def mean(self, raw: Tensor) -> Tensor:
        return self.sample(raw, None)

    def kl(self, p: Tensor, q: Tensor) -> Tensor:
        return normal_kl(*self.moments(p), *self.moments(q))

    def entropy(self, raw: Tensor) -> Tensor:
        return normal_entropy(self.moments(raw)[1])


class TanhNormal(Normal):
    """A normal's sample through tanh. The divergence and the entropy are those of the normal."""

    def sample(self, raw: Tensor, noise: Tensor | None) -> Tensor:
        return torch.tanh(super().sample(raw, noise))


LATENTS: dict[str, type[Categorical | Normal]] = {
    "categorical": Categorical,
    "normal": Normal,
    "tanh_normal": TanhNormal,
}
