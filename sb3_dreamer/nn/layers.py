"""Layers with DreamerV3's initialisation. Feature maps are channels-last, and every layer returns float32."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The standard deviation of a unit normal cut to [-2, 2] is 1 / 1.1368.
_TRUNCATION_GAIN = 1.1368


class Precision(NamedTuple):
    """The number format of matrix products that have at least `min_product` multiplications. Others are float32."""

    dtype: torch.dtype = torch.float32
    min_product: int = 0

    def dtype_for(self, multiplications: int) -> torch.dtype:
        return self.dtype if multiplications >= self.min_product else torch.float32


class Affine(nn.Module):
    """A weight and a bias, and the number format in which the weight is multiplied."""

    def __init__(
        self, shape: tuple[int, ...], bias: tuple[int, ...], fan_in: int, fan_out: int, scale: float = 1.0
    ) -> None:
        super().__init__()
        weight = nn.init.trunc_normal_(torch.empty(shape), a=-2.0, b=2.0)
        self.weight = nn.Parameter(weight * (scale * _TRUNCATION_GAIN / math.sqrt(fan_in)))
        self.bias = nn.Parameter(torch.zeros(bias))
        self.fans, self.scale = fan_in + fan_out, scale
        self.precision = Precision()

    def product(self, x: Tensor, weight: Tensor, plus: Tensor | None = None) -> Tensor:
        dtype = self.precision.dtype_for(x.numel() * weight.shape[-1])
        if dtype != torch.float32:
            y = (x.to(dtype) @ weight.to(dtype)).float()
        elif plus is not None and x.ndim == 2:
            return torch.addmm(plus, x, weight)
        else:
            y = x @ weight
        return y if plus is None else y + plus


def set_precision(module: nn.Module, precision: Precision) -> None:
    """For every matrix product and convolution of the module."""
    for layer in module.modules():
        if isinstance(layer, Affine):
            layer.precision = precision


@torch.no_grad()
def use_glorot(module: nn.Module, keep_scales: bool) -> None:
    """Draws all weights anew as Keras does. Output layers that start small or at zero stay so if `keep_scales`."""
    for layer in module.modules():
        if isinstance(layer, Affine):
            layer.weight.uniform_(-1, 1).mul_(math.sqrt(6 / layer.fans) * (layer.scale if keep_scales else 1))


def dropped(x: Tensor, rate: float, uniform: Tensor) -> Tensor:
    """Dropout, with `uniform` draws in the shape of `x`."""
    return x * (uniform >= rate) / (1 - rate)


def relu(x: Tensor) -> Tensor:
    """Compiled, torch's own keeps a boolean mask for its gradient. A CPU writes that slower than it runs the layer."""
    if torch.compiler.is_compiling() and x.requires_grad and x.is_cpu:
        return x * x.detach().relu().sign()
    return x.relu()


def shrink_weights(modules: Iterable[nn.Module], share: Tensor) -> None:
    """Takes this share away from the matrices that are being trained."""
    if weights := [p.data for module in modules for p in module.parameters() if p.requires_grad and p.ndim > 1]:
        torch._foreach_mul_(weights, 1 - share)


def is_frozen(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


@contextmanager
def frozen(*modules: nn.Module) -> Iterator[None]:
    """Gradients of what is computed inside pass through these modules without reaching their parameters."""
    affected = modules if torch.is_grad_enabled() else ()
    parameters = [p for module in affected for p in module.parameters() if p.requires_grad]
    try:
        for parameter in parameters:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


class Linear(Affine):
    def __init__(self, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__((inputs, outputs), (outputs,), inputs, outputs, scale)

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x, self.weight, self.bias)

    def partial(self, x: Tensor, start: int, plus: Tensor) -> Tensor:
        """`plus`, and what the inputs from position `start` on, given as `x`, add to the output."""
        return self.product(x, self.weight[start : start + x.shape[-1]], plus)


class BlockLinear(Affine):
    """Cuts input and output into equal blocks, each with its own matrix. Every block also reads `shared` inputs."""

    def __init__(self, inputs: int, outputs: int, blocks: int, shared: int = 0) -> None:
        # As in DreamerV3, the fan-in is that of all blocks together.
        super().__init__((inputs // blocks + shared, outputs), (outputs,), inputs + blocks * shared, outputs)
        self.blocks = blocks

    def forward(self, x: Tensor, shared: Tensor | None = None) -> Tensor:
        """(N, inputs) and (N, shared) to (N, outputs)."""
        own = x.shape[-1] // self.blocks
        matrices = self.weight[:own].unflatten(1, (self.blocks, -1)).transpose(0, 1)
        y = self.product(x.unflatten(1, (self.blocks, own)).transpose(0, 1), matrices).transpose(0, 1).flatten(1)
        if shared is not None:
            y = y + self.product(shared, self.weight[own:])
        return y + self.bias


class EnsembleLinear(Affine):
    """Independent linear maps, run as one batched product: (members, N, inputs) to (members, N, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__((members, inputs, outputs), (members, 1, outputs), inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x, self.weight) + self.bias


class Style(NamedTuple):
    """What follows the linear map of a hidden layer."""

    norm: str = "rms"
    activation: str = "silu"


class NormAct(nn.Module):
    """A norm over the last axis, then the activation."""

    def __init__(self, width: int, style: Style) -> None:
        super().__init__()
        self.kind = style.norm
        self.activation = relu if style.activation == "relu" else getattr(F, style.activation)
        if self.kind != "none":
            self.gain = nn.Parameter(torch.ones(width))
        if self.kind == "layer":
            self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "rms":
            x = x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-4) * self.gain
        elif self.kind == "layer":
            x = torch.layer_norm(x, x.shape[-1:], self.gain, self.shift, 1e-3)
        return self.activation(x)


class Dense(nn.Module):
    """A hidden layer: linear, norm, activation."""

    def __init__(self, inputs: int, outputs: int, style: Style) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs)
        self.norm = NormAct(outputs, style)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x))


class MLP(nn.Sequential):
    """`layers` dense layers, then a linear output if `outputs` is given."""

    def __init__(
        self, inputs: int, units: int, layers: int, style: Style, outputs: int | None = None, scale: float = 1.0
    ) -> None:
        super().__init__(*(Dense(units if i else inputs, units, style) for i in range(layers)))
        if outputs is not None:
            self.add_module("output", Linear(units if layers else inputs, outputs, scale))
