import tracemalloc

import numpy as np
import pytest

from sb3_dreamer.experiments import curves
from sb3_dreamer.experiments.folder import RunFolder


def drawn(values, steps=None):
    steps = [np.arange(len(run)) for run in values] if steps is None else steps
    runs = [curves.Curve("A-v0", False, 1, {}, x, x, np.array(y, float)) for x, y in zip(steps, values, strict=True)]
    return curves.figure(runs, "return").axes[0]


def test_the_line_is_the_interquartile_mean_which_outliers_do_not_move():
    axes = drawn([[x, 2 * x] for x in (-1000, 0, 1, 2, 3, 6, 7, 5000)])
    assert [list(line.get_ydata()) for line in axes.lines] == [[3, 6]]
    assert len(axes.collections) == 1


def test_few_seeds_are_shown_themselves_and_get_no_interval():
    axes = drawn([[0, 1, 2], [2, 3], [4, 8]])
    assert [list(line.get_ydata()) for line in axes.lines] == [[2, 4], [0, 1, 2], [2, 3], [4, 8]]
    assert not axes.collections


def test_runs_with_no_time_in_common_are_shown_themselves():
    assert len(drawn([[1, 2]] * 5, [np.array([i, i + 0.5]) for i in range(5)]).lines) == 6


def test_the_interval_has_the_width_that_theory_gives():
    values = np.random.default_rng(0).normal(size=(200, 30))
    low, high = curves.interval(values)
    # For a normal distribution, the interquartile mean has 1.195 times the variance of the mean.
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * (1.195 / 200) ** 0.5, rel=0.05)


def test_thinning_averages_what_picking_would_alias():
    x, y = curves.downsample(np.arange(10_000.0), np.arange(10_000.0) % 2)
    assert (x[0], x[-1], set(y)) == (9.5, 9989.5, {0.5})


def logged(path, lines, keys):
    RunFolder(path).write("A-v0", 0, {}, {"env_kwargs": {}, "policy": "MlpPolicy"})
    rest = "".join(f', "{key}": 0.5' for key in keys)
    RunFolder(path).metrics.write_text("".join(f'{{"steps": {t}, "time/seconds": {t}{rest}}}\n' for t in range(lines)))


def test_a_long_log_takes_a_few_times_the_memory_of_the_drawn_columns(tmp_path):
    lines = 20_000
    logged(tmp_path, lines, "abcdef")
    drawn([[0, 1]])  # Matplotlib fills its caches.
    tracemalloc.start()
    try:
        curves.figure(list(curves.read_curves(tmp_path, "a")), "a")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * (3 * 8 * lines)


def test_a_seed_that_has_not_logged_yet_is_left_out_by_name(tmp_path):
    logged(tmp_path / "seed-0", 3, "a")
    logged(tmp_path / "seed-1", 3, "b")
    with pytest.warns(UserWarning, match="seed-1 is left out"):
        assert len(list(curves.read_curves(tmp_path, "a"))) == 1
