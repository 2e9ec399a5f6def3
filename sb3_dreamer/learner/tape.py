"""Records a pass on a CPU, as a CUDA graph does on a GPU, so that it can be replayed without its Python or autograd.

A replay makes the same calls to the same kernels, so it changes no bit. It leaves out views, allocations, results that
nothing reads, and calls that repeat an earlier one, such as the cast of a weight at each step of a rollout.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from sb3_dreamer.learner.program import ALIGNMENT, GENERATOR, Call, Memory, Program, Ref, bind
from sb3_dreamer.nn.runtime import Result

aten = torch.ops.aten


class Tape(Generic[Result]):
    """The operations of `function(*inputs)`. Recording has no effect on any tensor, or on the generator.

    The function must do the same work on every call, keep all its state in tensors that it changes in place, and draw
    only from `generator`.
    """

    def __init__(
        self, function: Callable[..., Result], inputs: tuple[Any, ...], generator: torch.Generator, scratch: Tensor
    ) -> None:
        before = generator.get_state()
        recorder = _Recorder()
        try:
            with recorder:
                leaves, structure = tree_flatten(function(*inputs))
        finally:
            recorder.undo()
            generator.set_state(before)
        entries, same = _without_repeats(recorder.entries)
        refs = {i: _renamed(recorder.ref(x), same) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self.results = {ref[0] for ref in refs.values()} - recorder.given.keys()
        self.given = recorder.given | {n: torch.empty(recorder.sizes[n], dtype=torch.uint8) for n in self.results}
        """The blocks that outlive a replay, as bytes: weights, state, inputs and results."""
        entries = _without_unused(entries, set(self.given))
        used = {number for entry in entries for number in entry.blocks}
        self.reads = used & recorder.given.keys()
        self.changes = {number for entry in entries for number in entry.written} & self.reads
        places = _places(entries, {number: recorder.sizes[number] for number in used - self.given.keys()})
        self.program = Program(calls=[entry.call for entry in entries], temporaries=places)
        self._memory, self._generator = Memory(self.program, self.given, scratch), generator
        outputs = [self._memory.tensor(refs[i]) if i in refs else x for i, x in enumerate(leaves)]
        self.outputs: Result = tree_unflatten(outputs, structure)
        """Each replay overwrites them."""

    @cached_property
    def replay(self) -> Callable[[], None]:
        return bind(self.program, self._memory, self._generator)


class _Entry(NamedTuple):
    call: Call
    written: frozenset[int]
    """The blocks that the call changes in place."""
    is_random: bool
    blocks: frozenset[int] = frozenset()
    """All that it reads, changes or creates, once repeats are removed."""


class _Operator(NamedTuple):
    """What recording needs of an operator's schema, which is slow to read."""

    is_view: bool
    is_random: bool
    depends_on_values: bool
    """Whether it reads a value into Python, or gives a result whose shape depends on values."""
    names: list[str]
    written: list[str]
    tensors: set[str]


@cache
def _describe(operator: Any) -> _Operator:
    tags, arguments = operator.tags, operator._schema.arguments
    return _Operator(
        operator.is_view or operator is aten._unsafe_view.default or torch.Tag.inplace_view in tags,
        torch.Tag.nondeterministic_seeded in tags,
        torch.Tag.data_dependent_output in tags or torch.Tag.dynamic_output_shape in tags,
        [x.name for x in arguments],
        [x.name for x in arguments if x.alias_info is not None and x.alias_info.is_write],
        {x.name for x in arguments if isinstance(x.type, torch.TensorType)},
    )


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[_Entry] = []
        self.sizes: list[int] = []
        self.given: dict[int, Tensor] = {}
        self._numbers: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self._originals: dict[int, Tensor] = {}
        self._constants: dict[str, Tensor] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A tensor that Python code has just made must start from its first value in every replay.
        operator = aten.clone.default if operator is aten.lift_fresh.default else operator
        kwargs, facts = kwargs or {}, _describe(operator)
        if facts.is_view:
            return operator(*args, **kwargs)
        if facts.depends_on_values and not _indexes_by_numbers(operator, args):
            raise RuntimeError(f"{operator} makes the work depend on a tensor's values")
        named = dict(zip(facts.names, args, strict=False))
        written = frozenset(ref[0] for ref in _refs(self._plain([(named | kwargs)[name] for name in facts.written])))
        for number in (number for number in written if number in self.given and number not in self._originals):
            self._originals[number] = self.given[number].clone()
        operands = [self._operand(x, args[0]) if name in facts.tensors else x for name, x in named.items()]
        plain = self._plain(operands), {key: self._plain(x) for key, x in kwargs.items()}
        result = operator(*args, **kwargs)
        results = () if written else result if isinstance(result, list | tuple) else [result]
        call = operator.__name__, *plain, [self.ref(x, is_new=True) for x in results if x is not None]
        self.entries.append(_Entry(call, written, facts.is_random))
        return result

    def _operand(self, value: Any, first: Any) -> Any:
        """A number that the operator would make a tensor of at each call is made one now."""
        if isinstance(value, int | float) and isinstance(first, Tensor) and first.dtype == torch.float32:
            return self._constants.setdefault(repr(value), torch.tensor(value, dtype=torch.float32))
        return value

    def _plain(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [self._plain(item) for item in x]
        return self.ref(x) if isinstance(x, Tensor) else GENERATOR if isinstance(x, torch.Generator) else x

    def ref(self, x: Tensor, is_new: bool = False) -> Ref:
        storage = x.untyped_storage()
        if storage not in self._numbers:
            self._numbers[storage] = len(self.sizes)
            if not is_new:
                self.given[len(self.sizes)] = torch.empty(0, dtype=torch.uint8).set_(storage)
            self.sizes.append(storage.nbytes())
        return self._numbers[storage], x.dtype, int(x.storage_offset()), tuple(x.shape), x.stride()

    def undo(self) -> None:
        for number, original in self._originals.items():
            self.given[number].copy_(original)


def _indexes_by_numbers(operator: Any, args: Any) -> bool:
    """Only a boolean index makes the shape of the result depend on values."""
    return operator is aten.index.Tensor and all(index is None or index.dtype != torch.bool for index in args[1])


def _refs(x: Any) -> Iterator[Ref]:
    if isinstance(x, tuple):
        yield x
    elif isinstance(x, list):
        for item in x:
            yield from _refs(item)


def _renamed(x: Any, same: dict[int, int]) -> Any:
    if isinstance(x, list):
        return [_renamed(item, same) for item in x]
    return (same.get(x[0], x[0]), *x[1:]) if isinstance(x, tuple) else x


def _without_repeats(entries: list[_Entry]) -> tuple[list[_Entry], dict[int, int]]:
    """Common subexpression elimination. Also returns the block that stands for each one that is no longer made."""
    changing = {number for entry in entries for number in entry.written}
    kept, same, known = [], dict[int, int](), dict[str, list[int]]()
    versions: Counter[int] = Counter()
    for entry in entries:
        name, args, kwargs, created = entry.call
        args, kwargs = _renamed(args, same), {key: _renamed(x, same) for key, x in kwargs.items()}
        numbers, read = [ref[0] for ref in created], [ref[0] for ref in _refs([args, list(kwargs.values())])]
        if numbers and not entry.is_random and changing.isdisjoint(numbers):
            key = repr((name, args, kwargs, [versions[number] for number in read]))
            if known.setdefault(key, numbers) is not numbers:
                same.update(zip(numbers, known[key], strict=True))
                continue
        versions.update(entry.written)
        kept.append(entry._replace(call=(name, args, kwargs, created), blocks=frozenset(read + numbers)))
    return kept, same


def _without_unused(entries: list[_Entry], needed: set[int]) -> list[_Entry]:
    """Dead code elimination. A draw stays, because it moves the generator."""
    kept = []
    for entry in reversed(entries):
        if entry.is_random or not needed.isdisjoint([*entry.written, *(ref[0] for ref in entry.call[3])]):
            needed |= entry.blocks
            kept.append(entry)
    return kept[::-1]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _places(entries: list[_Entry], sizes: dict[int, int]) -> dict[int, tuple[int, int]]:
    """Gives each block the place of its size that was freed last, which is the likeliest to be in the cache."""
    last_use = {number: i for i, entry in enumerate(entries) for number in entry.blocks}
    places, free, end = dict[int, tuple[int, int]](), defaultdict[int, list[tuple[int, int]]](list), 0
    for i, entry in enumerate(entries):
        own = sorted(number for number in entry.blocks if number in sizes)
        for number in (number for number in own if number not in places):
            size = aligned(sizes[number])
            if not free[size]:
                free[size].append((end, end := end + size))
            places[number] = free[size].pop()
        for number in (number for number in own if last_use[number] == i):
            free[aligned(sizes[number])].append(places[number])
    return places
