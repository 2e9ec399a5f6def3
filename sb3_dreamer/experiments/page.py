"""A run as one HTML page that needs no other file."""

import base64
import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_dreamer.experiments.curves import downsample
from sb3_dreamer.experiments.folder import RunFolder, read_columns, read_lines
from sb3_dreamer.experiments.verdict import BASELINES, Verdict, find_verdict
from sb3_dreamer.queries.open_loop import Accuracy

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222; }
img { max-width: 100%; } figure { margin: 1rem 0; } figcaption { color: #666; } pre { overflow-x: auto; }
td, th { padding: 0.15rem 1.5rem 0.15rem 0; text-align: left; vertical-align: top; }
table { display: block; overflow-x: auto; border-collapse: collapse; } th { border-bottom: 1px solid #ccc; }
#verdict { border-left: 6px solid #888; background: #f5f5f5; padding: 0.5rem 1rem; margin: 1rem 0; }
#verdict h2 { margin: 0.5rem 0; } #verdict.learned { border-color: #2a2; } #verdict.failed { border-color: #c33; }
"""
_GROUPS = {"Returns": ("eval/", "rollout/"), "Training": ("train/",), "Diagnostics": ("replay/",), "Cost": ("time/",)}
_OPEN_LOOP = (
    "An error is a root mean square in the key's own units, or for symbols the share that is wrong. A coverage well "
    "under 90% means that the model's futures vary less than it errs."
)
_NOT_DRAWN = ("time/total_timesteps", "time/time_elapsed", "time/episodes", "time/seconds", "train/n_updates")
_MOST_ENTRIES = 500


def _image(data: bytes, kind: str, caption: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return f'<figure><img src="{source}" alt="{escape(caption)}"><figcaption>{escape(caption)}</figcaption></figure>'


def _table(head: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    def line(cells: Iterable[Any], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line(head, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _verdict(verdict: Verdict) -> str:
    kind = {True: "learned", False: "failed", None: "unknown"}[verdict.learned]
    text = f"<h2>{escape(verdict.headline)}</h2><p>{escape(verdict.explanation)}</p>"
    return f'<section id="verdict" class="{kind}">{text}</section>'


def _checks(verdict: Verdict) -> list[str]:
    rows = [
        (check.part, "passed", check.finding) if check.passed else (check.part, "FAILED", " ".join(check[2:]))
        for check in verdict.checks
    ]
    return [_table(("Part", "Result", "Finding"), rows)] if rows else []


def _returns(evaluations: Sequence[Mapping[str, Any]], columns: dict[str, np.ndarray]) -> list[str]:
    if not evaluations:
        return []
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    whole = figure.add_subplot(1, 2, 1, title="Return of an episode", xlabel="timesteps")
    steps, returns = [row["steps"] for row in evaluations], [row["returns"] for row in evaluations]
    whole.plot(steps, [row["mean_return"] for row in evaluations], ".-", label="the policy")
    whole.fill_between(steps, list(map(min, returns)), list(map(max, returns)), alpha=0.15)
    for (name, others), style in zip(evaluations[-1].get("baselines", {}).items(), ("--", ":"), strict=False):
        whole.plot([0, steps[-1]], [np.mean(others)] * 2, style, color="0.3", label=BASELINES[name])
    whole.legend(fontsize=8)
    if "held_out/real_return" in columns:
        short = figure.add_subplot(1, 2, 2, title="Return within the horizon", xlabel="timesteps", sharex=whole)
        short.plot(*columns["held_out/real_return"], ".-", label="real")
        short.plot(*columns["held_out/imagined_return"], ".-", color="tab:red", label="imagined")
        short.plot(*columns["held_out/imagined_random_return"], ".--", color="0.3", label="imagined, random actions")
        short.legend(fontsize=8)
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    caption = "Left: the mean and range of each evaluation. Right: from the states of its episodes."
    return [_image(file.getvalue(), "png", caption)]


def _curves(columns: dict[str, np.ndarray], prefixes: tuple[str, ...]) -> list[str]:
    drawn = (key for key in columns if key.startswith(prefixes) and "/open_loop/" not in key and key not in _NOT_DRAWN)
    series = {key: columns[key] for key in drawn}
    if not series:
        return []
    lines = -(-len(series) // 4)
    figure = Figure(figsize=(11, 2 * lines), layout="constrained")
    for i, key in enumerate(sorted(series)):
        axes = figure.add_subplot(lines, 4, i + 1)
        axes.plot(*downsample(*series[key]), marker="." if series[key].shape[1] < 30 else None)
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
    table = _table(head, ((*where, *cells) for where, cells in sorted(rows.items())))
    return [f"<p>At step {latest:,.0f}. {_OPEN_LOOP}</p>{table}"]


def _entries(folder: Path) -> list[str]:
    """A row for each entry of a vector, on new episodes if those were long enough."""
    paths = (folder / f"{source}_entries.csv" for source in ("held_out", "replay"))
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return []
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            cells = rows.setdefault((row["key"], row["index"]), {"Entry": row["name"]})
            cells[f"{row['horizon']} ahead"] = (
                f"{float(row['error']):.2g}\N{NO-BREAK SPACE}({float(row['baseline']):.2g})"
            )
    shown = list(rows.values())[:_MOST_ENTRIES]
    text = (
        f"At step {int(row['steps']):,}, in each entry's own units, with the error of “nothing changes” in brackets. "
        f"These are {len(shown):,} of the {len(rows):,} entries in {folder.name}/{path.name}."
    )
    return [f"<p>{escape(text)}</p>{_table(list(shown[0]), (cells.values() for cells in shown))}"]


def _latest(folder: Path) -> dict[str, str]:
    """By name, the last of the pictures whose names differ only by their step."""
    latest: dict[str, tuple[int, Path]] = {}
    for path in sorted(folder.glob("*_*")):
        name, _, step = path.stem.rpartition("_")
        if step.isdigit() and path.suffix in (".gif", ".png"):
            latest[name] = max(latest.get(name, (0, path)), (int(step), path))
    return {
        name: _image(path.read_bytes(), path.suffix[1:], f"{name}, step {step:,}")
        for name, (step, path) in latest.items()
    }


def _figures_at(step: int, columns: dict[str, np.ndarray]) -> dict[str, float]:
    """What was logged at this step, and the `train/` figures that were the latest then."""
    figures = {}
    for key, (steps, values) in columns.items():
        if len(known := values[steps <= step if key.startswith("train/") else steps == step]):
            figures[key] = float(known[-1])
    return figures


def page(folder: RunFolder) -> str:
    record, evaluations = folder.read(), read_lines(folder.evaluations)
    columns = read_columns(folder.metrics, lambda key: True)
    facts = {
        "Folder": folder.path.resolve().name,
        "Seed": record["seed"],
        "Steps": f"{max((x[0, -1] for x in columns.values()), default=0):,.0f}",
    }
    if evaluations:
        best = max(evaluations, key=lambda row: row["mean_return"])
        facts["Last evaluation"] = f"{evaluations[-1]['mean_return']:.4g}"
        facts["Best evaluation"] = f"{best['mean_return']:.4g}, at step {best['steps']:,}"
    figures = _figures_at(evaluations[-1]["steps"], columns) if evaluations else {}
    verdict, dreams = find_verdict(evaluations, figures, record["resolved"]), _latest(folder.reports)
    sections = {name: _curves(columns, prefixes) for name, prefixes in _GROUPS.items()}
    sections = {
        "Returns": _returns(evaluations, columns) + sections.pop("Returns"),
        "Checks": _checks(verdict),
        "Actions over an episode": [dreams.pop("held_out_actions")] if "held_out_actions" in dreams else [],
        "Videos": list(_latest(folder.videos).values()),
        "Dreams": list(dreams.values()),
        "Error of each entry": _entries(folder.reports),
        "Open-loop accuracy": _open_loop(columns),
    } | sections
    for name, key in {"Settings": "resolved", "Versions": "versions"}.items():
        sections[name] = [f"<pre>{escape(json.dumps(record[key], indent=2))}</pre>"]
    table = "".join(f"<tr><td>{name}</td><td>{escape(str(value))}</td></tr>" for name, value in facts.items())
    body = "\n".join(f"<h2>{name}</h2>\n{''.join(parts)}" for name, parts in sections.items() if parts)
    title = escape(f"Dreamer on {record['env']}")
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">\n'
        f"<title>{title}</title><style>{_STYLE}</style>\n<h1>{title}</h1>\n{_verdict(verdict)}\n"
        f"<table>{table}</table>\n{body}\n</html>\n"
    )
