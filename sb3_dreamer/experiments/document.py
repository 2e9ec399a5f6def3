"""YAML as people type it, with the line of every key. No text is ever evaluated."""

import ast
import re
from typing import Any, NamedTuple

import yaml

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 20, 100_000
Keys = tuple[str, ...]
_HARD_SPACE = " There is a no-break space, as web pages have them. Type a plain one."


class ConfigError(ValueError):
    """Starts with where the fault is."""


class Document(NamedTuple):
    value: Any
    places: dict[Keys, str]
    """Where each key stands, as "file:line"."""


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 1e6 for text, 010 for 8, 1:30 for 90 and 2026-01-01 for a date."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":int", ":float", ":timestamp"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_DIGITS = r"[0-9]+(_[0-9]+)*"
_NUMBER = rf"[-+]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][-+]?[0-9]+)?"
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(rf"{_NUMBER}$"), list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(node.value))


def parse(source: bytes | str, name: str, lines: bool = True) -> Document:
    """Bytes may be UTF-8 or UTF-16, with a byte-order mark. Without `lines`, every place is `name` alone."""
    if len(source) > MAX_BYTES:
        raise ConfigError(f"{name}: A config may have {MAX_BYTES:,} bytes at most.")
    try:
        loader = _Loader(source)
        node, reader = loader.get_single_node(), _Reader(loader, name, lines)
        return Document(None if node is None else reader.value(node, ()), reader.places)
    except yaml.MarkedYAMLError as error:
        where = f"{name}:{error.problem_mark.line + 1}" if lines and error.problem_mark else name
        advice = " Indent with spaces." if "'\\t'" in str(error.problem) else ""
        advice += _HARD_SPACE * ("\xa0" in (getattr(error.problem_mark, "buffer", None) or ""))
        raise ConfigError(f"{where}: This is not valid YAML: {error.problem}.{advice}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{name}: This is not UTF-8 text, at position {error.position}. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{name}: A config may be nested {MAX_DEPTH} deep at most.") from None


class _Reader:
    def __init__(self, loader: _Loader, name: str, lines: bool) -> None:
        self.loader, self.name, self.lines, self.count = loader, name, lines, 0
        self.places: dict[Keys, str] = {}

    def place(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}" if self.lines else self.name

    def check_spaces(self, node: yaml.Node) -> None:
        """YAML takes a no-break space for a letter, so one outside quotes silently changes the structure."""
        if getattr(node, "style", None) is None and "\xa0" in node.value:
            raise ConfigError(f"{self.place(node)}: {node.value!r:.80} cannot be read.{_HARD_SPACE}")

    def value(self, node: yaml.Node, keys: Keys, depth: int = 0) -> Any:
        self.count += 1
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise ConfigError(
                f"{self.place(node)}: A config may be nested {MAX_DEPTH} deep and hold {MAX_VALUES:,} values at most, "
                "with its anchors written out."
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise ConfigError(f"{self.place(node)}: The tag {node.tag!r} is not supported. A config holds data only.")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, keys, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, keys, depth + 1) for item in node.value]
        self.check_spaces(node)
        try:
            value = self.loader.construct_object(node)
            return _literal(ast.parse(value.strip(), mode="eval").body) if _is_call(value) else value
        except (ValueError, SyntaxError, KeyError, TypeError, AttributeError, MemoryError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else error
            raise ConfigError(f"{self.place(node)}: {node.value!r:.80} cannot be read: {reason}.") from None

    def mapping(self, node: yaml.MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{self.place(key)}: A key must be a name.")
            self.check_spaces(key)
            if key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise ConfigError(
                    f"{self.place(key)}: {key.value!r} is given twice, first on line {first}. Delete one."
                )
            own[key.value] = key, item
        result: dict[str, Any] = {}
        if "<<" in own:
            bases = own.pop("<<")[1]
            for base in reversed(bases.value) if isinstance(bases, yaml.SequenceNode) else [bases]:
                if not isinstance(base, yaml.MappingNode):
                    raise ConfigError(f"{self.place(bases)}: '<<' takes the anchor of a mapping, or a list of those.")
                result |= self.value(base, keys, depth)
        for name, (key, item) in own.items():
            self.places[*keys, name] = self.place(key)
            result[name] = self.value(item, (*keys, name), depth)
        return result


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
    for i, (name, _) in enumerate(pairs):
        if name in dict(pairs[:i]):
            raise ValueError(f"{name!r} is given twice")
    return dict(pairs)
