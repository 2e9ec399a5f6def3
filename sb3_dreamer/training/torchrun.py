"""Joining the other processes of a `torchrun`."""

import atexit
import os

import torch
import torch.distributed as dist

from sb3_dreamer.policies import supported_device


def join(asked: torch.device | str) -> torch.device:
    """Joins them, if there are any and the program has not. Returns this process's own device of that kind."""
    device = supported_device(asked)
    if not dist.is_available() or int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if device.index is None else device
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return device
