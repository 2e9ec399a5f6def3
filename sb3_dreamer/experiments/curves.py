"""Learning curves of several runs and seeds."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_dreamer.envs.dm_control import ACTION_REPEAT
from sb3_dreamer.experiments.folder import RunFolder, read_lines
from sb3_dreamer.settings.validation import suggestion


class Curve(NamedTuple):
    task: str
    pixels: bool
    repeat: int
    settings: dict[str, Any]
    """Flat. Curves with the same are seeds of one experiment."""
    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{k}": x for k, x in _flat(value).items()} if isinstance(value, dict) else {key: value}
    return flat


def read_curves(path: Path, metric: str) -> Iterator[Curve]:
    """From a run's folder, a folder of those, or a JSON file that `bench --learning` wrote."""
    if path.is_file():
        yield from _from_bench(path)
        return
    records = sorted(path.glob("**/run.json"))
    if not records:
        raise FileNotFoundError(f"There is no run in {path}.")
    for folder in (RunFolder(record.parent) for record in records):
        record, every = folder.read(), read_lines(folder.metrics)
        rows = [row for row in every if isinstance(row.get(metric), int | float)]
        if not rows:
            raise ValueError(
                f"{folder.path} has not logged {metric!r}. {suggestion(metric, {k for row in every for k in row})}"
            )
        timed = np.array([(row["steps"], row["time/seconds"]) for row in every if "time/seconds" in row])
        steps, values = np.array([(row["steps"], row[metric]) for row in rows], float).T
        run, settings = record["resolved"], _flat(record["given"])
        settings.pop("n_timesteps", None)
        pixels = run["env_kwargs"].get("pixels", run["policy"] == "CnnPolicy")
        repeat = run["env_kwargs"].get("action_repeat") or ACTION_REPEAT
        yield Curve(record["env"], pixels, repeat, settings, steps, np.interp(steps, *timed.T), values)


def _from_bench(path: Path) -> Iterator[Curve]:
    try:
        record = json.loads(path.read_bytes())
        for run in record["runs"]:
            columns = np.array([(point["steps"], point["seconds"], point["return"]) for point in run["points"]]).T
            yield Curve(run["task"], record["pixels"], ACTION_REPEAT, {"": run["algorithm"]}, *columns)
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is neither a run's folder nor a file of `sb3-dreamer bench --learning`.") from None


def summary(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Where all seeds have data: the mean, and the ends of its 95% bootstrap interval."""
    grid = np.unique(np.concatenate(xs))
    grid = grid[(grid >= max(x[0] for x in xs)) & (grid <= min(x[-1] for x in xs))]
    values = np.array([np.interp(grid, x, y) for x, y in zip(xs, ys, strict=True)])
    weights = np.random.default_rng(0).multinomial(len(xs), [1 / len(xs)] * len(xs), 2000) / len(xs)
    return grid, values.mean(0), *np.percentile(weights @ values, [2.5, 97.5], axis=0)


def published(task: str, pixels: bool) -> dict[str, list[tuple[int, float]]]:
    """By method: simulator steps and mean returns on a dm-control task."""
    wanted = "pixels" if pixels else "state", task.removeprefix("dm_control/").removesuffix("-v0").replace("-", "_")
    scores: dict[str, list[tuple[int, float]]] = {}
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if (row["observation"], row["task"]) == wanted:
                scores.setdefault(row["method"], []).append((int(row["simulator_steps"]), float(row["mean_return"])))
    return scores


def _label(curve: Curve, others: Sequence[Curve]) -> str:
    own = [(key, x) for key, x in curve.settings.items() if not key or any(c.settings.get(key) != x for c in others)]
    return ", ".join(f"{key}={x}" if key else x for key, x in own) or "Dreamer"


def _draw(axes: Axes, curves: Sequence[Curve], against: str, with_published: bool) -> None:
    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        groups.setdefault(_label(curve, curves), []).append(curve)
    for label, seeds in groups.items():
        x, mean, low, high = summary([getattr(curve, against) for curve in seeds], [curve.values for curve in seeds])
        label = f"{label} ({len(seeds)} seed{'s' * (len(seeds) > 1)})".replace("$", r"\$")
        (line,) = axes.plot(x, mean, label=label, marker="." if len(x) < 30 else None)
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    end = max(curve.steps[-1] for curve in curves) * curves[0].repeat
    for method, scores in published(curves[0].task, curves[0].pixels).items() if with_published else ():
        steps, returns = np.array([score for score in scores if score[0] <= end] or scores[:1]).T
        axes.plot(steps / curves[0].repeat, returns, "s--", markersize=4, linewidth=1, label=f"{method}, published")
    axes.legend(fontsize=8, frameon=False)


def figure(curves: Sequence[Curve], metric: str, against: str = "steps", with_published: bool = False) -> Figure:
    """A panel for each task, and in it a line for each set of runs that differ by their seed alone."""
    tasks = list(dict.fromkeys((curve.task, curve.pixels) for curve in curves))
    columns = 1 if len(tasks) == 1 else 2 if len(tasks) in (2, 4) else 3
    rows = -(-len(tasks) // columns)
    drawn = Figure(figsize=(4.5 * columns, 3.25 * rows), layout="constrained")
    for i, task in enumerate(tasks):
        axes = drawn.add_subplot(rows, columns, i + 1, xlabel=against)
        axes.set_title(task[0] + ", from pixels" * task[1], parse_math=False, fontsize=10)
        axes.set_ylabel(metric, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        _draw(axes, [curve for curve in curves if (curve.task, curve.pixels) == task], against, with_published)
    return drawn
