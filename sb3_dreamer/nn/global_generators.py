"""torch's global generators, which belong to the user, but from which layers such as `Dropout` draw."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seed_from(generator: torch.Generator, purpose: str) -> int:
    """A seed that follows from the generator's state, which does not move. Each purpose gets another."""
    return zlib.crc32(generator.get_state().numpy().tobytes() + purpose.encode())


@contextmanager
def global_draws_from(generator: torch.Generator, device: torch.device) -> Iterator[None]:
    """Seeds the global generators by the state of `generator`, which does not move, and restores them afterwards.

    So a user's module draws the same numbers after a model is loaded, with nothing more in its file.
    """
    borrowed = [torch.default_generator]
    if device.type == "cuda":
        borrowed.append(
            torch.cuda.default_generators[torch.cuda.current_device() if device.index is None else device.index]
        )
    states, seed = [each.get_state() for each in borrowed], seed_from(generator, "global")
    try:
        for each in borrowed:
            each.manual_seed(seed)
        yield
    finally:
        for each, state in zip(borrowed, states, strict=True):
            each.set_state(state)
