"""Learning curves of several runs and seeds."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

from sb3_dreamer.benchmarks.suites import published_curves
from sb3_dreamer.config.validation import suggestion
from sb3_dreamer.envs.dm_control import ACTION_REPEAT
from sb3_dreamer.experiments.folder import RunFolder, each_line, read_columns
from sb3_dreamer.utils.user_warnings import warn

_MOST_POINTS = 500
# With fewer runs, a bootstrap interval is little more than their range, so the runs themselves are drawn.
_FEWEST_FOR_AN_INTERVAL = 5


class Curve(NamedTuple):
    task: str
    pixels: bool
    repeat: int
    settings: dict[str, Any]
    """With dotted keys. Curves with equal settings are seeds of one experiment."""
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
    folders = [RunFolder(record.parent) for record in records]
    logs = [read_columns(folder.metrics, {metric, "time/seconds"}.__contains__) for folder in folders]
    if not any(metric in log for log in logs):
        logged = {key for folder in folders for row in each_line(folder.metrics) for key in row}
        raise ValueError(f"{path} has not logged {metric!r}. {suggestion(metric, logged)}")
    for folder, log in zip(folders, logs, strict=True):
        if metric not in log:
            warn(f"{folder.path} is left out, because it has not logged {metric!r}.")
            continue
        record, (steps, values) = folder.read(), log[metric]
        run, settings = record["resolved"], _flat(record["given"])
        settings = {key: x for key, x in settings.items() if key.partition(".")[0] not in ("n_timesteps", "names")}
        pixels = run["env_kwargs"].get("pixels", run["policy"] == "CnnPolicy")
        repeat = run["env_kwargs"].get("action_repeat") or ACTION_REPEAT
        yield Curve(record["env"], pixels, repeat, settings, steps, np.interp(steps, *log["time/seconds"]), values)


def _from_bench(path: Path) -> Iterator[Curve]:
    try:
        record = json.loads(path.read_bytes())
        for run in record["runs"]:
            columns = np.array([(point["steps"], point["seconds"], point["return"]) for point in run["points"]]).T
            yield Curve(run["task"], record["pixels"], ACTION_REPEAT, {"": run["algorithm"]}, *columns)
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is neither a run's folder nor a file of `sb3-dreamer bench --learning`.") from None


def downsample(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """No more points than a picture can show, each the mean of its neighbours."""
    edges = np.linspace(0, len(x), min(len(x), _MOST_POINTS) + 1).round().astype(int)
    return np.add.reduceat(x, edges[:-1]) / np.diff(edges), np.add.reduceat(y, edges[:-1]) / np.diff(edges)


def aligned(runs: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Points of the horizontal axis where all runs have data, and the (runs, points) values there."""
    grid = np.unique(np.concatenate([x for x, _ in runs]))
    grid = grid[(grid >= max(x[0] for x, _ in runs)) & (grid <= min(x[-1] for x, _ in runs))]
    if len(grid) > _MOST_POINTS:
        grid = np.linspace(grid[0], grid[-1], _MOST_POINTS)
    return grid, np.array([np.interp(grid, x, y) for x, y in runs])


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean without the lowest and the highest quarter, which is rounded down to whole runs."""
    return stats.trim_mean(values, 0.25, axis)


def interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the interquartile mean's 95% percentile bootstrap interval, over the runs."""
    options = {"n_resamples": 2000, "batch": 50, "method": "percentile", "rng": np.random.default_rng(0)}
    return tuple(stats.bootstrap((values,), interquartile_mean, **options).confidence_interval)


def published(task: str, pixels: bool) -> dict[str, list[tuple[int, float]]]:
    """By method: simulator steps and mean returns on a dm-control task. A point or two make no curve."""
    curves = published_curves(task, pixels) if task.startswith("dm_control/") else {}
    return {
        method: [(ACTION_REPEAT * steps, score) for steps, score in curve.items()]
        for method, curve in curves.items()
        if len(curve) > 2
    }


def _label(curve: Curve, others: Sequence[Curve]) -> str:
    own = [(key, x) for key, x in curve.settings.items() if not key or any(c.settings.get(key) != x for c in others)]
    return ", ".join(f"{key}={x}" if key else x for key, x in own) or "Dreamer"


def _draw_seeds(axes: Axes, runs: Sequence[tuple[np.ndarray, np.ndarray]], label: str) -> None:
    x, values = aligned(runs)
    label = f"{label} ({len(runs)} seed{'s' if len(runs) > 1 else ''})".replace("$", r"\$")
    (line,) = axes.plot(
        x, interquartile_mean(values) if len(x) else [], label=label, marker="." if len(x) < 30 else None
    )
    if len(runs) >= _FEWEST_FOR_AN_INTERVAL and len(x):
        axes.fill_between(x, *interval(values), color=line.get_color(), alpha=0.2, linewidth=0)
    elif len(runs) > 1:
        for run in runs:
            axes.plot(*run, color=line.get_color(), alpha=0.4, linewidth=0.7, marker="_" if len(run[0]) < 2 else None)


def _draw(axes: Axes, curves: Sequence[Curve], against: str, with_published: bool) -> None:
    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        groups.setdefault(_label(curve, curves), []).append(curve)
    for label, seeds in groups.items():
        _draw_seeds(axes, [downsample(getattr(curve, against), curve.values) for curve in seeds], label)
    end = max(curve.steps[-1] for curve in curves) * curves[0].repeat
    others = published(curves[0].task, curves[0].pixels) if with_published else {}
    for method, scores in others.items():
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
        axes.set_title(f"{task[0]}, from pixels" if task[1] else task[0], parse_math=False, fontsize=10)
        axes.set_ylabel(metric, parse_math=False)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        _draw(axes, [curve for curve in curves if (curve.task, curve.pixels) == task], against, with_published)
    return drawn
