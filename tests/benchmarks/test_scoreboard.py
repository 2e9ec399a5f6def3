import json

import numpy as np
import pytest
from rich.console import Console

from examples.stock import optimum
from sb3_dreamer.benchmarks import scoreboard, scores, suites
from sb3_dreamer.benchmarks.suites import SUITES, Trial
from sb3_dreamer.benchmarks.tasks import Stock
from sb3_dreamer.cli import main
from sb3_dreamer.experiments.curves import read_curves


@pytest.mark.long
def test_a_suite_compares_settings_and_goes_on_from_its_finished_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(suites.SUITES, "quick", [Trial("sb3_dreamer/Ruin-v0", 10, 2, optimum=0.1)])
    monkeypatch.setenv("COLUMNS", "200")
    command = ["bench", "--suite", "quick", "--seeds", "1", "--folder", str(tmp_path), "--jobs", "1"]
    main(command)
    (first,) = tmp_path.iterdir()
    written = first.stat().st_mtime_ns
    main([*command, "--compare", "gamma=0.5", "policy_kwargs.units=8"])
    assert first.stat().st_mtime_ns == written
    assert len([curve for path in tmp_path.iterdir() for curve in read_curves(path, "")]) == 2
    output = capsys.readouterr().out
    assert output.count("defaults, seed 1") == output.count("gamma=0.5 policy_kwargs.units=8, seed 1") == 1
    assert "optimum 0.1" in output


def test_the_table_gives_the_last_return_and_not_the_best(monkeypatch):
    trial = Trial("dm_control/cheetah-run-v0", 50_000)
    returns = {1: [700, 100], 2: [300, 500], 3: [410, 400]}
    monkeypatch.setattr(scoreboard, "curve", lambda job, _: [{"return": x, "seconds": 90} for x in returns[job.seed]])
    console = Console(width=200, record=True)
    console.print(scoreboard.table([scoreboard.Job(trial, seed, "[b]", {}) for seed in returns], None))
    (row,) = (line for line in console.export_text().splitlines() if "cheetah" in line)
    assert [cell.strip() for cell in row.split("│")[3:8]] == ["[b]", "400", "100; 500; 400", "2 of 3", "1.5"]
    assert "DreamerV3 308" in row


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


def test_the_score_table_gives_tasks_kinds_their_mean_and_the_worst(monkeypatch):
    first, second, third = Trial("a", 1, kind="x"), Trial("b", 1, kind="x"), Trial("c", 1, kind="y")
    last = {first: [0.9, 0.1, 0.6], second: [1, 1, 1], third: [0.2, 0.2, 0.3]}
    monkeypatch.setattr(scoreboard, "curve", lambda job, _: [{"score": 5}, {"score": last[job.trial][job.seed]}])
    console = Console(width=200, record=True)
    console.print(scoreboard.score_table([scoreboard.Job(t, seed, "", {}) for seed in range(3) for t in last], None))
    rows = [line.split("│") for line in console.export_text().splitlines() if "│" in line]
    cells = {row[1].strip(): row[3].strip() for row in rows}
    assert cells["a"] == "0.60 (0.90; 0.10; 0.60)"
    assert [cells[name] for name in ("x", "y", "mean", "worst kind")] == ["0.80", "0.20", "0.50", "0.20 (y)"]


def test_an_interval_needs_five_seeds():
    # Student's t for four degrees of freedom is 2.776, and the standard error is 0.707.
    assert scoreboard.spread([1, 2, 3, 4, 5]) == "mean 3 ± 2"
    assert scoreboard.spread([1, 2, 3, 4]) == "1; 2; 3; 4"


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
