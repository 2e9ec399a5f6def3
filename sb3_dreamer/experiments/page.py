"""A run as one HTML page that needs no other file."""

import base64
import io
import json
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sb3_dreamer.experiments.curves import thinned
from sb3_dreamer.experiments.folder import RunFolder, read_columns, read_lines
from sb3_dreamer.queries.open_loop import Accuracy

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
img { max-width: 100%; } figure { margin: 1rem 0; } figcaption { color: #666; } pre { overflow-x: auto; }
td { padding: 0 1.5rem 0 0; }
"""
_GROUPS = {"Returns": ("eval/", "rollout/"), "Training": ("train/",), "Diagnostics": ("replay/",), "Cost": ("time/",)}
_OPEN_LOOP = (
    "An error is a root mean square in the key's own units, or for symbols the share that is wrong. A coverage well "
    "under 90% means that the model's futures vary less than it errs."
)
_NOT_DRAWN = ("time/total_timesteps", "time/time_elapsed", "time/episodes", "time/seconds", "train/n_updates")


def _image(data: bytes, kind: str, caption: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return f'<figure><img src="{source}" alt="{escape(caption)}"><figcaption>{escape(caption)}</figcaption></figure>'


def _curves(columns: dict[str, np.ndarray], prefixes: tuple[str, ...]) -> list[str]:
    series = {key: x for key, x in columns.items() if key.startswith(prefixes) and "/open_loop/" not in key}
    if not series:
        return []
    lines = -(-len(series) // 4)
    figure = Figure(figsize=(11, 2 * lines), layout="constrained")
    for i, key in enumerate(sorted(series)):
        axes = figure.add_subplot(lines, 4, i + 1)
        axes.plot(*thinned(*series[key]), marker="." if series[key].shape[1] < 30 else None)
        axes.set_title(key, parse_math=False, fontsize=9)
        axes.tick_params(labelsize=8)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return [_image(file.getvalue(), "png", "Against timesteps.")]


def _open_loop(columns: dict[str, np.ndarray]) -> list[str]:
    """A table of the latest report's figures."""
    figures = {key: x[:, -1] for key, x in columns.items() if "/open_loop/" in key}
    latest = max((step for step, _ in figures.values()), default=0)
    rows: dict[tuple[str, str, int], list[str]] = {}
    for key, (step, value) in figures.items():
        source, _, rest = key.partition("/open_loop/")
        name, _, figure = rest.rpartition("/")
        kind, _, horizon = figure.partition("_")
        if step == latest:
            cells = rows.setdefault((source, name, int(horizon)), [""] * len(Accuracy._fields))
            cells[Accuracy._fields.index(kind)] = f"{value:.0%}" if kind == "coverage" else f"{value:.3g}"
    if not rows:
        return []
    head = "Data", "Key", "Steps ahead", "Error", "Error of “nothing changes”", "Coverage of 90% intervals"
    lines = [head, *((*where, *cells) for where, cells in sorted(rows.items()))]
    table = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in line)}</tr>" for line in lines)
    return [f"<p>At step {latest:,.0f}. {_OPEN_LOOP}</p><table>{table}</table>"]


def _latest(folder: Path) -> list[str]:
    """Of the pictures whose names differ only by their step, the last."""
    latest: dict[str, tuple[int, Path]] = {}
    for path in sorted(folder.glob("*_*")):
        name, _, step = path.stem.rpartition("_")
        if step.isdigit() and path.suffix in (".gif", ".png"):
            latest[name] = max(latest.get(name, (0, path)), (int(step), path))
    return [
        _image(path.read_bytes(), path.suffix[1:], f"{name}, step {step:,}") for name, (step, path) in latest.items()
    ]


def page(folder: RunFolder) -> str:
    record, evaluations = folder.read(), read_lines(folder.evaluations)
    columns = read_columns(folder.metrics, lambda key: key not in _NOT_DRAWN)
    facts = {
        "Folder": folder.path.resolve().name,
        "Seed": record["seed"],
        "Steps": f"{max((x[0, -1] for x in columns.values()), default=0):,.0f}",
    }
    if evaluations:
        best = max(evaluations, key=lambda row: row["mean_return"])
        facts["Last evaluation"] = f"{evaluations[-1]['mean_return']:.4g}"
        facts["Best evaluation"] = f"{best['mean_return']:.4g}, at step {best['steps']:,}"
    sections = {name: _curves(columns, prefixes) for name, prefixes in _GROUPS.items()}
    sections = {
        "Returns": sections.pop("Returns"),
        "Videos": _latest(folder.videos),
        "Dreams": _latest(folder.reports),
        "Open-loop accuracy": _open_loop(columns),
    } | sections
    for name, key in {"Settings": "resolved", "Versions": "versions"}.items():
        sections[name] = [f"<pre>{escape(json.dumps(record[key], indent=2))}</pre>"]
    table = "".join(f"<tr><td>{name}</td><td>{escape(str(value))}</td></tr>" for name, value in facts.items())
    body = "\n".join(f"<h2>{name}</h2>\n{''.join(parts)}" for name, parts in sections.items() if parts)
    title = escape(f"Dreamer on {record['env']}")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>{title}</title><style>{_STYLE}</style>\n<h1>{title}</h1>\n<table>{table}</table>\n{body}\n</html>\n"
    )
