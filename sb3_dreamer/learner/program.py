"""Runs a recorded list of torch operations on memory that is allocated once. `tape.py` makes the list.

As a script, this file is the process of `worker.py`. So that it starts quickly, it imports nothing of the package, and
a program is made of built-in types.
"""

import mmap
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypedDict

import torch
from torch import Tensor

# A tensor: the number of its block of memory, its type, and its offset, shape and strides in that block.
Ref = tuple[int, torch.dtype, int, tuple[int, ...], tuple[int, ...]]
# An operator's name, its arguments and keyword arguments with a `Ref` for each tensor, and the tensors that it creates.
Call = tuple[str, list[Any], dict[str, Any], list[Ref]]
GENERATOR = "<generator>"
"""Stands for the random generator among a call's arguments."""
ALIGNMENT = 64
"""In bytes, as in torch's allocator. With another alignment, a matrix product may round differently."""
READY = 8
"""The byte of a shared file that the worker sets once it can run the file's program."""
DONE = b"\0"
"""The worker's answer. Libraries may print to the same pipe, but never this byte."""

_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# Python's bindings of these take the operator's own arguments, and cost half as much as a call through `torch.ops`.
_DIRECT = {"add", "sub", "mul", "div", "mm", "addmm", "bmm", "cat", "sigmoid", "addcmul", "lerp", "neg", "tanh"}


class Program(TypedDict):
    calls: list[Call]
    temporaries: dict[int, tuple[int, int]]
    """The start and end, in bytes, of each block that the calls create. Those never in use together overlap."""


class Memory:
    """The blocks of one program: the given ones, which outlive a run, and its temporaries."""

    def __init__(self, program: Program, given: dict[int, Tensor], scratch: Tensor) -> None:
        """The temporaries lie in `scratch`, which grows as needed. Programs that take turns can share it."""
        places = program["temporaries"]
        scratch.resize_(max([len(scratch), *(end for _, end in places.values())]))
        self.blocks = given | {number: scratch[start:end] for number, (start, end) in places.items()}

    def tensor(self, ref: Ref) -> Tensor:
        number, dtype, offset, shape, strides = ref
        block = self.blocks[number]
        start = block.storage_offset() // dtype.itemsize + offset
        return torch.empty(0, dtype=dtype).set_(block.untyped_storage(), start, shape, strides)


def bind(program: Program, memory: Memory, generator: torch.Generator) -> Callable[[], None]:
    """A function that makes the program's calls on this memory."""
    tensor = cache(memory.tensor)

    def filled(x: Any) -> Any:
        if isinstance(x, list):
            return [filled(item) for item in x]
        return tensor(x) if isinstance(x, tuple) else generator if x == GENERATOR else x

    steps = [
        _step(name, filled(args), {key: filled(x) for key, x in kwargs.items()}, filled(created))
        for name, args, kwargs, created in program["calls"]
    ]
    return partial(_run, steps)


@torch.inference_mode()
def _run(steps: Iterable[Callable[[], object]]) -> None:
    for step in steps:
        step()


def _step(name: str, args: list[Any], kwargs: dict[str, Any], created: list[Tensor]) -> Callable[[], object]:
    """One call, with its results written into `created`."""
    family, overload = name.split(".")
    operator = getattr(getattr(torch.ops.aten, family), overload)
    if not created:
        return partial(operator, *args, **kwargs)
    if family in ("_to_copy", "clone"):
        return partial(created[0].copy_, args[0])
    if family in _DIRECT:
        return partial(getattr(torch, family), *args, **kwargs, out=created[0])
    if (variant := _out_variant(operator)) is None:
        return partial(_copy_results, partial(operator, *args, **kwargs), created)
    accepted = {argument.name: argument for argument in variant._schema.arguments}
    outs = [key for key, argument in accepted.items() if argument.is_out]
    results = {outs[0]: created} if family.startswith("_foreach") else dict(zip(outs, created, strict=True))
    return partial(variant.op, *args, **{key: x for key, x in kwargs.items() if key in accepted}, **results)


@cache
def _out_variant(operator: Any) -> Any:
    """The overload that writes its results into given tensors, if there is one."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        given = (x for x in overload._schema.arguments if not x.is_out and x.name not in _TENSOR_OPTIONS)
        return [(x.name, str(x.type)) for x in given]

    # With a mask, some of the results are None.
    if any(x.name == "output_mask" for x in operator._schema.arguments):
        return None
    family = operator.overloadpacket
    overloads = (getattr(family, name) for name in family.overloads())
    writing = (overload for overload in overloads if any(x.is_out for x in overload._schema.arguments))
    return next((overload for overload in writing if inputs(overload) == inputs(operator)), None)


def _copy_results(call: Callable[[], Any], created: Sequence[Tensor]) -> None:
    results = call()
    results = [results] if isinstance(results, Tensor) else [x for x in results if x is not None]
    for target, result in zip(created, results, strict=True):
        target.copy_(result)


def serve() -> None:
    """Reads a line for each command, until the parent closes the pipe or dies.

    `open <path>` takes in a file that `Worker` has written. `run <number> <seed>` runs the program of the file with
    that number, and answers with `DONE`. `clear` forgets all files.
    """
    torch.set_num_threads(1)
    generator, scratch, programs = torch.Generator(), torch.empty(0, dtype=torch.uint8), []
    for line in sys.stdin.buffer:
        command, _, argument = line.rstrip(b"\n").partition(b" ")
        if command == b"open":
            # A file that is gone has been given up by the parent, and its `clear` is on the way.
            with suppress(FileNotFoundError):
                programs.append(_open(os.fsdecode(argument), scratch, generator))
        elif command == b"clear":
            programs.clear()
        else:
            number, seed = map(int, argument.split())
            generator.manual_seed(seed)
            programs[number]()
            os.write(sys.stdout.fileno(), DONE)


def _open(path: str, scratch: Tensor, generator: torch.Generator) -> Callable[[], None]:
    """The file starts with the position of the pickled program. Before that lie the `READY` flag and the blocks."""
    # Windows lets a second process open a temporary file only with this flag.
    with open(os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0)), "r+b") as file:
        shared = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
        file.seek(int.from_bytes(file.read(8), "little"))
        program, places = pickle.load(file)
    # Both mappings stay, and a parent that is killed leaves no file. Windows deletes it with its last handle.
    if os.name == "posix":
        os.unlink(path)
    given = {number: shared[start:end] for number, (start, end) in places.items()}
    run = bind(program, Memory(program, given, scratch), generator)
    shared[READY] = 1
    return run


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        serve()
