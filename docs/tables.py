"""Rewrites the tables of settings in the docs from the code: `python docs/tables.py`."""

import ast
import dataclasses
import inspect
import itertools
import re
from pathlib import Path
from typing import Any, get_args, get_type_hints

from sb3_dreamer.configure import resolve
from sb3_dreamer.settings import schema

PAGES = [Path(__file__).with_name("settings.md")]
COLUMNS = {"`fast`": ("fast", ()), "`v3`": ("v3", ())}


def meanings(group: type) -> dict[str, str]:
    """The docstring of each field that has one, and whether the field is fixed."""
    (definition,) = ast.parse(inspect.getsource(group)).body
    hints, found = get_type_hints(group, include_extras=True), {}
    for field, text in itertools.pairwise(definition.body):
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
            name = field.target.id
            found[name] = " ".join(text.value.value.split()) + " Fixed." * (schema.FIXED in get_args(hints[name]))
    return found


def cell(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else f"{value:g}".replace("e-0", "e-")
    return f"`{value!r}`".replace("'", '"')


def table(path: str) -> str:
    groups = []
    for preset, traits in COLUMNS.values():
        group = resolve({"preset": preset}, traits)
        for name in path.split(".")[1:]:
            group = getattr(group, name)
        groups.append(group)
    rows = [["Key", *COLUMNS, "Meaning"], ["---"] * (len(COLUMNS) + 2)]
    for name, meaning in meanings(type(groups[0])).items():
        values = [getattr(group, name) for group in groups]
        if not (dataclasses.is_dataclass(values[0]) or isinstance(values[0], dict)):
            rows.append([f"`{name}`", *map(cell, values), meaning])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def rewritten(page: Path) -> str:
    """The page, with a fresh table after each comment such as `<!-- settings.model_kwargs -->`."""
    pattern = r"(<!-- (settings[\w.]*) -->\n\n)(?:\|.*\n)*"
    return re.sub(pattern, lambda found: found[1] + table(found[2]), page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), "utf-8")
