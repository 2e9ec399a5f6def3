"""Rewrites the tables of settings and of options in the docs from the code: `python docs/tables.py`."""

import argparse
import ast
import functools
import inspect
import itertools
import re
from pathlib import Path
from typing import Any, get_args, get_type_hints

from sb3_dreamer import cli
from sb3_dreamer.arguments import resolve
from sb3_dreamer.config.presets import PRESETS
from sb3_dreamer.config.validation import FIXED

DOCS = Path(__file__).parent
PAGES = [DOCS / "settings.md", DOCS / "recipes.md", DOCS / "commands.md"]
RECIPES = ["v1", "v2", "minatar", "genrl", "empowerment"]
# The settings that the page opens with, by group.
COMMON = {
    "settings": (
        "learning_rate buffer_size learning_starts batch_size batch_length train_ratio train_freq horizon gamma "
        "cost_limit"
    ),
    "settings.policy_kwargs": (
        "units observations standardize image_shrink features_extractor_class features_extractor_kwargs action_masks "
        "task_size"
    ),
    "settings.model_kwargs": "deter hidden latent vector_scale image_scale reward_scale terminal_weight kl_budget",
    "settings.actor_critic_kwargs": "gradient target_entropy target_choice_entropy offline_scale",
    "settings.schedule_kwargs": "ratio_falls_after long_length search_after real_time_hz",
}


def meanings(group: type) -> dict[str, str]:
    """The docstring of each field that has one, and whether the field is fixed."""
    (definition,) = ast.parse(inspect.getsource(group)).body
    hints, found = get_type_hints(group, include_extras=True), {}
    for field, text in itertools.pairwise(definition.body):
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
            name = field.target.id
            found[name] = " ".join(text.value.value.split()) + (" Fixed." if FIXED in get_args(hints[name]) else "")
    return found


def shown(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}".replace("e-0", "e-")
    return f"`{value!r}`".replace("'", '"')


def group_of(path: str, preset: str, *traits: str) -> Any:
    return functools.reduce(getattr, path.split(".")[1:], resolve({"preset": preset}, traits))


def cell(path: str, name: str, preset: str) -> str:
    """The value, and in brackets any other that it has for one kind of actions."""
    written = functools.reduce(lambda group, key: group.get(key, {}), path.split(".")[1:], PRESETS[preset][""])
    if written.get(name) == "auto":
        return shown("auto")
    base = shown(getattr(group_of(path, preset), name))
    others = {kind: shown(getattr(group_of(path, preset, kind), name)) for kind in ("continuous", "discrete")}
    return " ".join([base, *(f"({kind}: {value})" for kind, value in others.items() if value != base)])


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def options(command: str) -> str:
    getattr(cli, command).add_arguments(parser := argparse.ArgumentParser(add_help=False))
    formatter, rows = parser._get_formatter(), []
    for action in parser._actions:
        usage = formatter._format_action_invocation(action).replace("{", "").replace("}", "")
        rows.append([f"`{usage}`", action.help])
    return markdown(["Argument", "Meaning"], rows)


def table(kind: str, path: str) -> str:
    """A command's options, a group's common or other settings, or those in which the recipes differ from `v3`."""
    if kind == "options":
        return options(path)
    described = meanings(type(group_of(path, "v3")))
    if kind != "recipes":
        common = COMMON.get(path, "").split()
        names = common if kind == "common" else [name for name in described if name not in common]
        rows = [[f"`{name}`", cell(path, name, "fast"), cell(path, name, "v3"), described[name]] for name in names]
        return markdown(["Key", "`fast`", "`v3`", "Meaning"], rows)
    rows = []
    for name in described:
        v3, *others = (cell(path, name, preset) for preset in ("v3", *RECIPES))
        if set(others) != {v3}:
            rows.append([f"`{name}`", v3, *("" if value == v3 else value for value in others)])
    return markdown(["Key", *(f"`{name}`" for name in ("v3", *RECIPES))], rows)


def rewritten(page: Path) -> str:
    """The page, with a fresh table after each comment such as `<!-- other settings.model_kwargs -->`."""
    pattern = r"(<!-- (common|other|recipes|options) ([\w.]*) -->\n\n)(?:\|.*\n)*"
    return re.sub(pattern, lambda found: found[1] + table(found[2], found[3]), page.read_text("utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), "utf-8")
