"""What processes that train one model together share. With a single process, each function leaves its input as it is.

All ranks must make the same calls in the same order.
"""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def mean(x: Tensor) -> Tensor:
    """Over the ranks, without a gradient."""
    if count() == 1:
        return x
    total = x.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total.div_(count())


def all_gather(x: Tensor) -> Tensor:
    """The rows of all ranks."""
    if count() == 1:
        return x
    parts = [torch.empty_like(x) for _ in range(count())]
    dist.all_gather(parts, x.contiguous())
    return torch.cat(parts)


def all_reduce_min(number: int) -> int:
    if count() == 1:
        return number
    # Such as "cpu:gloo,cuda:nccl". A group that the user's program has made may have NCCL alone.
    devices = [entry.partition(":")[0] for entry in dist.get_backend_config().split(",")]
    return int(all_gather(torch.tensor([number], device="cpu" if "cpu" in devices else devices[0])).min())


def all_agree(condition: bool) -> bool:
    return bool(all_reduce_min(int(condition)))


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    if count() > 1:
        for tensor in tensors:
            dist.broadcast(tensor.detach(), 0)
