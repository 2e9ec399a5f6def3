"""Truth beside prediction: films for images, and line plots for vectors."""

import io
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from sb3_dreamer.world.specs import ObservationSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Cell = tuple[int, int]

_FILM_SIDE, _MAX_PLOTS = 96, 12
# The inches between two panels, for their tick labels and titles.
_LABEL_WIDTH, _LABEL_HEIGHT = 0.95, 0.65
_GRID_COLOURS = np.array([[230, 60, 50], [50, 190, 80], [60, 110, 240], [240, 200, 40], [190, 70, 220], [40, 200, 210]])


class Picture(NamedTuple):
    data: bytes
    suffix: str


def in_colour(images: np.ndarray, spec: ObservationSpec, bounds: tuple[float, float]) -> np.ndarray:
    """(T, B, *spec.shape) to (T, B, height, width, 3) between 0 and 1. Of stacked frames it shows the last."""
    axis = spec.height_axis + 2
    x = np.moveaxis(images, (axis, axis + 1), (2, 3)).reshape(*images.shape[:2], *spec.resolution, -1)
    x = np.clip((x - bounds[0]) / max(bounds[1] - bounds[0], 1e-12), 0, 1)
    if spec.binary and spec.channels > 1:
        return np.clip(x @ np.resize(_GRID_COLOURS, (spec.channels, 3)) / 255, 0, 1)
    return x[..., -3:] if spec.channels % 3 == 0 else x[..., -1:].repeat(3, -1)


def film(rows: Sequence[np.ndarray], watched: int) -> Picture:
    """A GIF with a row for each of (T, B, height, width, 3). Its top is green while the model watches, then red."""
    grid = np.concatenate([np.concatenate(list(row.swapaxes(0, 1)), 2) for row in rows], 1)
    zoom = max(1, _FILM_SIDE // max(rows[0].shape[2:4]))
    grid = np.pad(grid.repeat(zoom, 1).repeat(zoom, 2), ((0, 0), (4, 0), (0, 0), (0, 0)))
    grid[:watched, :4, :, 1] = grid[watched:, :4, :, 0] = 0.8
    first, *rest = (Image.fromarray((255 * frame).round().astype(np.uint8)) for frame in grid)
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=100, loop=0)
    return Picture(file.getvalue(), ".gif")


def plots(truth: np.ndarray, prediction: np.ndarray | None, watched: int, names: Sequence[str]) -> Picture:
    """The first entries of (T, ...) vectors over time. With a prediction, they are shaded while the model watches."""
    columns = min(3, len(names))
    rows = -(-len(names[:_MAX_PLOTS]) // columns)
    figure = _figure(rows, columns, 3.2 if columns > 1 else 6.4, 1.8)
    for i, name in enumerate(names[:_MAX_PLOTS]):
        axes = _panel(figure, (rows, columns, i + 1), name)
        axes.plot(truth.reshape(len(truth), -1)[:, i], color="0.2", label="truth", marker="." if len(truth) < 9 else "")
        if prediction is not None:
            axes.plot(prediction.reshape(len(truth), -1)[:, i], color="tab:red", label="prediction")
            axes.axvspan(0, watched - 1, color="0.92", label="watched")
    if prediction is not None:
        figure.legend(*axes.get_legend_handles_labels(), loc="upper center", ncols=3, frameon=False, fontsize=8)
    return _png(figure)


def horizons(accuracies: Mapping[str, Mapping[int, tuple[float, float, float]]]) -> Picture:
    """For each key, its error and the baseline's above its coverage, against the steps ahead."""
    columns = min(4, len(accuracies))
    rows = -(-len(accuracies) // columns)
    figure = _figure(2 * rows, columns, 3.2, 2)
    for i, (name, by_horizon) in enumerate(accuracies.items()):
        steps, (error, baseline, coverage) = list(by_horizon), np.array(list(by_horizon.values())).T
        place = i + i // columns * columns + 1
        upper = _panel(figure, (2 * rows, columns, place), name, ylabel="error")
        upper.plot(steps, error, ".-", color="tab:red", label="model")
        upper.plot(steps, baseline, ".-", color="0.5", label="nothing changes")
        upper.set_ylim(bottom=0)
        lower = _panel(figure, (2 * rows, columns, place + columns), "", sharex=upper, ylim=(-0.03, 1.03))
        lower.set(xlabel="steps ahead", ylabel="coverage")
        lower.plot(steps, coverage, ".-", color="tab:red")
        lower.axhline(0.9, color="0.5", linestyle=":")
        lower.locator_params("x", integer=True)
    figure.legend(*upper.get_legend_handles_labels(), loc="upper center", ncols=2, frameon=False, fontsize=8)
    return _png(figure)


def heat_maps(maps: Mapping[str, Mapping[Cell, float]], logarithmic: Collection[str] = (), columns: int = 4) -> Picture:
    """A panel for each named map. Cells that it lacks are grey."""
    cells = np.array([cell for values in maps.values() for cell in values])
    low, high, columns = cells.min(0), cells.max(0), min(columns, len(maps))
    rows = -(-len(maps) // columns)
    figure = _figure(rows, columns, 3.6, 2.8)
    for i, (name, values) in enumerate(maps.items()):
        grid = np.full(high - low + 1, np.nan)
        grid[tuple((np.array(list(values)) - low).T)] = list(values.values())
        axes = _panel(figure, (rows, columns, i + 1), name, facecolor="0.85")
        axes.locator_params(integer=True)
        extent = low[0] - 0.5, high[0] + 0.5, high[1] + 0.5, low[1] - 0.5
        figure.colorbar(axes.imshow(grid.T, extent=extent, norm="log" if name in logarithmic else None), shrink=0.8)
    return _png(figure)


def _figure(rows: int, columns: int, width: float, height: float) -> "Figure":
    """For panels of this size in inches, with their labels. An automatic layout would take longer than the drawing."""
    from matplotlib.figure import Figure  # It would add half a second to importing the package.

    size = width * columns + 0.2, height * rows + 0.3
    left, bottom, right, top = _LABEL_WIDTH / size[0], 0.5 / size[1], 1 - 0.2 / size[0], 1 - 0.55 / size[1]
    gaps = _LABEL_WIDTH / (width - _LABEL_WIDTH), _LABEL_HEIGHT / (height - _LABEL_HEIGHT)
    figure = Figure(figsize=size)
    figure.subplots_adjust(left, bottom, right, top, *gaps)
    return figure


def _panel(figure: "Figure", place: tuple[int, int, int], title: str, **options: Any) -> "Axes":
    axes = figure.add_subplot(*place, **options)
    # Without `y`, matplotlib measures every tick label to place the title.
    axes.set_title(title, parse_math=False, fontsize=10, y=1)
    axes.locator_params(nbins=4)
    return axes


def _png(figure: "Figure") -> Picture:
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return Picture(file.getvalue(), ".png")
