import json

import numpy as np
import pytest
import rich
from rich.console import Console

from examples.stock import optimum
from sb3_dreamer.benchmarks import scoreboard, scores, suites
from sb3_dreamer.benchmarks.suites import SUITES, Trial
from sb3_dreamer.benchmarks.tasks import Stock
from sb3_dreamer.cli import main
from sb3_dreamer.experiments.curves import read_curves


@pytest.mark.long
def test_a_suite_compares_settings_and_goes_on_from_its_finished_runs(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(suites.SUITES, "quick", [Trial("sb3_dreamer/Ruin-v0", 10, 2, optimum=0.1)])
    monkeypatch.setattr(rich.get_console(), "width", 200)
    command = ["bench", "--suite", "quick", "--seeds", "1", "--folder", str(tmp_path), "--jobs", "1"]
    main(command)
    (first,) = tmp_path.iterdir()
    written = first.stat().st_mtime_ns
    main([*command, "--compare", "gamma=0.5", "policy_kwargs.units=8"])
    assert first.stat().st_mtime_ns == written
    assert len([curve for path in tmp_path.iterdir() for curve in read_curves(path, "")]) == 2
    output = capfd.readouterr().out
    assert output.count("defaults, seed 1") == output.count("gamma=0.5 policy_kwargs.units=8, seed 1") == 1
    assert "optimum 0.1" in output


def rows_of_the_table(folder, curves, figure):
    """By its first cell, the other cells of each row. `curves` has each trial's figures, by seed and evaluation."""
    jobs = []
    for trial, seeds in curves.items():
        for seed, values in enumerate(seeds):
            jobs.append(scoreboard.Job(trial, seed, "[b]", {}))
            jobs[-1].file(folder).write_text(json.dumps({"runs": [{"points": [{figure: x} for x in values]}]}))
    console = Console(width=200, record=True)
    console.print(scoreboard.table(jobs, folder))
    text = console.export_text()
    assert "[b]" in text
    rows = [[cell.strip() for cell in line.split("│")[1:-1]] for line in text.splitlines() if "│" in line]
    return {name: cells for name, *cells in rows}


def test_the_table_gives_the_last_return_and_not_the_best(tmp_path):
    trial = Trial("dm_control/cheetah-run-v0", 50_000)
    rows = rows_of_the_table(tmp_path, {trial: [[700, 100], [300, 500], [410, 400]]}, "return")
    _, returns, others = rows[trial.task]
    assert returns == "400 (100; 500; 400)"
    assert "DreamerV3 308" in others


@pytest.mark.medium
def test_the_wide_suite_scores_the_tasks_of_a_kind(tmp_path, monkeypatch, capsys):
    trial = Trial("sb3_dreamer/Outlier-v0", 10, 2, kind="chance")
    monkeypatch.setitem(suites.SUITES, "wide", [trial, Trial("Pendulum-v1", 10, kind="bodies")])
    main(["bench", "--suite", "wide", "--tasks", "chance", "--seeds", "1", "--folder", str(tmp_path), "--jobs", "1"])
    (file,) = tmp_path.iterdir()
    last = json.loads(file.read_bytes())["runs"][0]["points"][-1]
    assert last["score"] == pytest.approx((last["return"] - last["random"]) / (25 - last["random"]))
    assert f"{last['score']:.2f} ({last['score']:.2f})" in capsys.readouterr().out
    assert scores.score(trial.task, 1) == last["score"]


def test_the_score_table_gives_tasks_kinds_their_mean_and_the_worst(tmp_path):
    first, second, third = Trial("a", 1, kind="x"), Trial("b", 1, kind="x"), Trial("c", 1, kind="y")
    last = {first: [0.9, 0.1, 0.6], second: [1, 1, 1], third: [0.2, 0.2, 0.3]}
    rows = rows_of_the_table(tmp_path, {trial: [[5, x] for x in seeds] for trial, seeds in last.items()}, "score")
    assert rows["a"] == ["1", "0.60 (0.90; 0.10; 0.60)"]
    assert [rows[name][1] for name in ("x", "y", "mean", "worst kind")] == ["0.80", "0.20", "0.50", "0.20 (y)"]


def test_no_held_out_task_is_in_another_suite():
    assert not {t.task for t in SUITES["held-out"]} & {
        t.task for t in SUITES["quick"] + SUITES["full"] + SUITES["wide"]
    }


def test_the_stock_optimum_is_what_its_policy_earns():
    (orders, value), shop, profits = optimum(Stock()), Stock(), []
    for seed in range(300):
        (stock,), _ = shop.reset(seed=seed)
        for _ in range(shop.days):
            (stock,), profit, *_ = shop.step(orders[int(stock)])
            profits.append(profit)
    assert np.sum(profits) / 300 == pytest.approx(value, rel=0.02)
    assert {t.optimum for t in SUITES["quick"] if "Stock" in t.task} == {round(value, 2)}
