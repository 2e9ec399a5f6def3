"""YAML as people type it, with the line of every key. No text is ever evaluated."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml

from sb3_dreamer.config.validation import Keys

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 20, 100_000
_UNDEFINED = "undefined alias"


class ConfigError(ValueError):
    """Starts with where the fault is."""


class _Pair(NamedTuple):
    key: yaml.Node
    value: yaml.Node


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 1e6 for text, 010 for 8, 1:30 for 90 and 2026-01-01 for a date."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":int", ":float", ":timestamp"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Leaves a faulty alias to whoever reads its entry. As in the standard, an anchor may be defined anew."""
        event = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        elif event.anchor in self.anchors:
            self.aliased.add(self.anchors[event.anchor])
        else:
            return yaml.ScalarNode(_UNDEFINED, event.anchor, self.get_event().start_mark)
        return super().compose_node(parent, index)

    def __init__(self, source: bytes | str) -> None:
        super().__init__(source)
        self.aliased: set[yaml.Node] = set()


_DIGITS = r"[0-9]+(_[0-9]+)*"
_NUMBER = rf"[-+]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][-+]?[0-9]+)?"
_NOT_FINITE = r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(rf"({_NUMBER}|{_NOT_FINITE})$"), list("-+.0123456789")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(node.value))


class Document:
    """A mapping of entries, each of which is read only when it is asked for. So a mistake stays within its entry."""

    def __init__(self, source: bytes | str, name: str, lines: bool = True, keep_code: bool = False) -> None:
        """Without `lines`, every place is `name` alone. With `keep_code`, a `dict(...)` that holds code stays text."""
        if len(source) > MAX_BYTES:
            raise ConfigError(f"{name}: A config may have {MAX_BYTES:,} bytes at most.")
        self.name, self._lines, self._count = name, lines, 0
        self._keep_code = keep_code
        self._entries: dict[str, list[_Pair]] = {}
        self.places: dict[Keys, str] = {}
        """Where each key that has been read stands, as "file:line"."""
        with self._explained():
            self._loader = _Loader(source)
            self._root = self._loader.get_single_node()

    def read(self) -> Any:
        """The whole of it."""
        with self._explained():
            return None if self._root is None else self._value(self._root, ())

    def entries(self) -> list[str]:
        """The keys at the top, in order."""
        if not isinstance(self._root, yaml.MappingNode):
            raise ConfigError(
                f"{self.name}: A config must map environment ids to their settings, as in `CartPole-v1: {{...}}`."
            )
        self._entries = self._pairs(self._root, 0)
        self.places |= {(name,): self._place(pairs[0].key) for name, pairs in self._entries.items()}
        return list(self._entries)

    def entry(self, name: str) -> Any:
        """The value of one of `entries`."""
        with self._explained():
            return self._value(self._only(self._entries[name]).value, (name,))

    def is_aliased(self, name: str) -> bool:
        """Whether one of `entries` serves others through its anchor."""
        return self._entries[name][0].value in self._loader.aliased

    def holds_keys(self, name: str) -> bool:
        return isinstance(self._entries[name][0].value, yaml.MappingNode)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            where = f"{self.name}:{mark.line + 1}" if self._lines and mark else self.name
            reason = ", ".join(filter(None, (error.context, error.problem)))
            raise ConfigError(
                f"{where}: This is not valid YAML: {reason}. Indent with spaces, and put one after each colon."
            ) from None
        except yaml.reader.ReaderError as error:
            raise ConfigError(
                f"{self.name}: This is not UTF-8 text, at position {error.position}. Save it as UTF-8."
            ) from None
        except RecursionError:
            raise ConfigError(f"{self.name}: A config may be nested {MAX_DEPTH} deep at most.") from None

    def _place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}" if self._lines else self.name

    def _admit(self, node: yaml.Node, depth: int) -> None:
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_VALUES:
            raise ConfigError(
                f"{self._place(node)}: A config may be nested {MAX_DEPTH} deep and hold {MAX_VALUES:,} values at most, "
                "with its anchors written out."
            )
        if node.tag == _UNDEFINED:
            raise ConfigError(f"{self._place(node)}: *{node.value} is an undefined alias. Put &{node.value} above it.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise ConfigError(f"{self._place(node)}: The tag {node.tag!r} is not supported. A config holds data only.")

    def _value(self, node: yaml.Node, keys: Keys, depth: int = 0) -> Any:
        self._admit(node, depth)
        if isinstance(node, yaml.MappingNode):
            pairs = {name: self._only(given) for name, given in self._pairs(node, depth).items()}
            self.places |= {(*keys, name): self._place(pair.key) for name, pair in pairs.items()}
            return {name: self._value(pair.value, (*keys, name), depth + 1) for name, pair in pairs.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, keys, depth + 1) for item in node.value]
        try:
            value = self._loader.construct_object(node)
            return _literal(ast.parse(value.strip(), mode="eval").body) if _is_call(value) else value
        except (ValueError, SyntaxError, KeyError, TypeError, AttributeError, MemoryError) as error:
            if self._keep_code and isinstance(error, ValueError) and _is_call(node.value):
                return node.value
            reason = error.msg if isinstance(error, SyntaxError) else error
            raise ConfigError(f"{self._place(node)}: {node.value!r:.80} cannot be read: {reason}.") from None

    def _pairs(self, node: yaml.MappingNode, depth: int) -> dict[str, list[_Pair]]:
        """By name, each time that it is given. Those of `<<` count where the mapping has none of its own."""
        own: dict[str, list[_Pair]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{self._place(key)}: A key must be a name.")
            own.setdefault(key.value, []).append(_Pair(key, value))
        inherited: dict[str, list[_Pair]] = {}
        if "<<" in own:
            bases = self._only(own.pop("<<")).value
            for base in reversed(bases.value) if isinstance(bases, yaml.SequenceNode) else [bases]:
                self._admit(base, depth + 1)
                if not isinstance(base, yaml.MappingNode):
                    raise ConfigError(f"{self._place(bases)}: '<<' takes the anchor of a mapping, or a list of those.")
                inherited |= self._pairs(base, depth + 1)
        return inherited | own

    def _only(self, pairs: list[_Pair]) -> _Pair:
        if len(pairs) > 1:
            again, first = pairs[1].key, pairs[0].key.start_mark.line + 1
            raise ConfigError(
                f"{self._place(again)}: {again.value!r} is given twice, first on line {first}. Delete one."
            )
        return pairs[0]


def _is_call(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("dict(")


def _literal(node: ast.expr) -> Any:
    """The zoo's `dict(...)`, of plain values only."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(k.arg for k in keywords):
            pairs = [(keyword.arg, _literal(keyword.value)) for keyword in keywords]
        case ast.Dict(keys=names, values=values) if all(isinstance(name, ast.Constant) for name in names):
            pairs = [(_literal(name), _literal(x)) for name, x in zip(names, values, strict=True) if name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Constant(value=None | str() | int() | float()) | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
        case _:
            raise ValueError(
                f"{ast.unparse(node)} is code, and only numbers, quoted text, lists and dict(...) are read"
            )
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return dict(pairs)
