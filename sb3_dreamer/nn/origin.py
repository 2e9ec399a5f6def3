"""Numbers that are far from zero and move little, measured so that float32 keeps their movement."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.distributions import symexp, symlog

# An entry that moves by more than this share of its size keeps enough digits as it is.
_STEADY = 0.01
# With a greater gain, the square of a result could overflow.
_MAX_GAIN = 1e9


class Origin(nn.Module):
    """Gives `gain * (symlog(x) - symlog(origin))` in float32, from `x - origin`, which is taken in the data's type.

    Standardising removes both constants, so the origin changes only what is lost to rounding. The gain makes small
    moves come out in their own units. Without `symlog`, the result is `x - origin`.
    """

    value: Tensor
    chosen: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, symlog: bool) -> None:
        super().__init__()
        self.symlog = symlog
        self.register_buffer("value", torch.zeros(shape, dtype=dtype))
        self.register_buffer("chosen", torch.tensor(False))

    def forward(self, x: Tensor) -> Tensor:
        difference = (x.to(self.value.dtype) - self.value).float()
        if not self.symlog:
            return difference
        origin = self.value.float()
        sign, size = origin.sign(), origin.abs()
        radius = size + 1
        near = sign * torch.log1p(sign * difference / radius)
        far = symlog(x.float()) - sign * size.log1p()
        return radius.clamp(max=_MAX_GAIN) * torch.where(difference.abs() < size / 2, near, far)

    def restore(self, x: Tensor, exact: bool, eager: bool = False) -> Tensor:
        """The inverse of `forward`: in the data's type if `exact`, and otherwise in float32, with a gradient.

        An `eager` call is never compiled or recorded, so it may take a shortcut that depends on the origin's value.
        """
        origin = self.value if exact else self.value.float()
        if not self.symlog:
            return origin + _as_type(x, origin.dtype)
        if eager and not origin.any():
            return _as_type(x.abs().expm1().copysign(x), origin.dtype)
        sign, size = self.value.sign().float(), self.value.float().abs()
        x = x / (size + 1).clamp(max=_MAX_GAIN)
        difference = sign * (size + 1) * torch.expm1((sign * x).clamp(max=1))
        far = _as_type(symexp(x + sign * size.log1p()), origin.dtype)
        return torch.where(difference.abs() < size / 2, origin + _as_type(difference, origin.dtype), far)

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """The first batch of (N, *shape) sets the origin for good: to its first row where it is steady, else to 0."""
        steady = (x.float() - x[0].float()).abs().amax(0) < _STEADY * x[0].float().abs()
        value = ranks.all_gather(torch.where(steady, x[:1], 0).to(self.value.dtype))[0]
        self.value.copy_(torch.where(self.chosen, self.value, value))
        self.chosen.fill_(True)


def _as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if dtype.is_floating_point else x.round().clamp(-9.2e18, 9.2e18).to(dtype)
