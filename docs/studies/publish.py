"""Rewrites the tables of results.md, and draws its pictures, from the files in docs/data/."""

import json
import re
import statistics
from collections.abc import Iterable

from matplotlib.figure import Figure

from docs.studies import limits
from docs.studies.records import DOCS, read
from docs.tables import markdown
from sb3_dreamer.benchmarks.scores import by_kind
from sb3_dreamer.benchmarks.suites import SUITES, Trial
from sb3_dreamer.queries.pictures import heat_maps
from tests.exploration import grids

PAGE = DOCS / "results.md"
PENDULUM_NAMES, PENDULUM_SOLVED = {"Dreamer": "Dreamer", "SAC": "SB3's SAC", "SBX": "SBX's SAC"}, -200


def each_seed(values: Iterable[float], form: str) -> str:
    return "; ".join(format(value, form) for value in values).replace("-", "−")


def short_name(trial: Trial) -> str:
    return re.sub(r".*/|-v\d+$", "", trial.task)


def suite_scores(suite: str) -> dict[Trial, list[float]]:
    runs = [(case.split()[0], run["score"]) for case, run in read(suite).items()]
    return {trial: [score for task, score in runs if task == trial.task] for trial in SUITES[suite]}


def wide_mean() -> float:
    return statistics.mean(by_kind(suite_scores("wide")).values())


def wide_table() -> str:
    scores, rows = suite_scores("wide"), []
    for kind, score in by_kind(scores).items():
        tasks = (f"{short_name(trial)} {each_seed(x, '.2f')}" for trial, x in scores.items() if trial.kind == kind)
        rows.append([f"`{kind}`", f"{score:.2f}", ", ".join(tasks)])
    return markdown(["Kind", "Score", "Each task and seed"], [*rows, ["**Mean**", f"**{wide_mean():.2f}**", ""]])


def draw_wide() -> None:
    scores, axes = suite_scores("wide"), Figure((9, 3.8), layout="constrained").subplots()
    kinds = list(by_kind(scores))
    for place, (trial, seeds) in enumerate(scores.items()):
        axes.plot([place] * len(seeds), seeds, "o", color=f"C{kinds.index(trial.kind)}", alpha=0.6)
    for level in (0, 1):
        axes.axhline(level, color="grey", linestyle=":")
    axes.set_xticks(range(len(scores)), map(short_name, scores), rotation=60, ha="right", fontsize=8)
    axes.set_ylabel("score")
    axes.figure.savefig(DOCS / "pictures" / "wide.png", dpi=90)


def control_table() -> str:
    data, rows = read("control"), []
    for trial in SUITES["full"]:
        if trial.name in data:
            published, returns = trial.published(), [curve[-1] for curve in data[trial.name]["returns"].values()]
            means = statistics.mean(returns), published["DreamerV3"], max(published.values())
            rows.append((short_name(trial), each_seed(returns, ".0f"), *means))
    rows.append(("**Mean**", "", *(statistics.mean(column) for column in list(zip(*rows, strict=True))[2:])))
    header = ["Task", "Each seed", "Mean", "DreamerV3, published", "The best published"]
    return markdown(header, [[name, seeds, *(f"{x:.0f}" for x in means)] for name, seeds, *means in rows])


def pendulum_curves() -> dict[str, list[list[dict]]]:
    runs = read("pendulum")["runs"]
    return {name: [run["points"] for run in runs if run["algorithm"] == key] for key, name in PENDULUM_NAMES.items()}


def pendulum_table() -> str:
    rows = []
    for name, curves in pendulum_curves().items():
        solved = [next(x for x in points if x["return"] >= PENDULUM_SOLVED) for points in curves]
        steps, seconds = ([point[key] for point in solved] for key in ("steps", "seconds"))
        rows.append([name, each_seed(steps, ","), each_seed(seconds, ".1f"), f"**{statistics.median(seconds):.1f}**"])
    return markdown(["Algorithm", "Steps", "Seconds", "Median seconds"], rows)


def draw_pendulum() -> None:
    axes = Figure((6, 2.8), layout="constrained").subplots()
    for number, (name, curves) in enumerate(pendulum_curves().items()):
        for points in curves:
            (line,) = axes.plot(*([x[key] for x in points] for key in ("seconds", "return")), f"C{number}")
        line.set_label(name)
    axes.axhline(PENDULUM_SOLVED, color="grey", linestyle=":")
    axes.set(xlabel="seconds", ylabel="return")
    axes.legend()
    axes.figure.savefig(DOCS / "pictures" / "pendulum.png", dpi=90)


def timing_table() -> str:
    header, rows = ["Observation", "`exploration`", "Cores", "Steps", "Seconds", "ms per step", "Peak MB"], []
    for run in map(json.loads, (DOCS / "data" / "timing.jsonl").read_text("utf-8").splitlines()):
        case = "pixels" if run["pixels"] else "state", f"`{run['exploration']}`", str(run["cores"]), f"{run['steps']:,}"
        rows.append([*case, f"{run['seconds']:.1f}", f"{run['second_half_step_ms']:.2f}", f"{run['peak_mb']:,}"])
    return markdown(header, rows)


def workloads_table() -> str:
    rows = []
    for name, run in read("workloads").items():
        ours, *peers = (run[f"{key}_ms"] for key in ("ours", "official", "sheeprl"))
        rows.append([name, *(f"{x:,}" for x in (ours, *peers)), f"{min(peers) / ours:.1f}"])
    return markdown(["Workload", "Ours, ms", "The official agent, ms", "SheepRL, ms", "Faster peer over ours"], rows)


def headline_table() -> str:
    rows = [
        [f"{run['steps'][-1]:,}", f"{run['minutes']}", f"{run['final']:.0f}", f"{run['random']:.0f}"]
        for run in read("runs").values()
    ]
    return markdown(["Steps", "Minutes", "Return", "Random actions"], rows)


def draw_headline() -> None:
    axes = Figure((6, 2.4), layout="constrained").subplots()
    for run in read("runs").values():
        axes.plot(run["steps"], run["returns"], "o-")
    axes.set(xlabel="steps", ylabel="return", xlim=(0, None), ylim=(0, 1000))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.figure.savefig(DOCS / "pictures" / "headline.png", dpi=90)


def maze_table() -> str:
    by_name: dict[str, list[dict]] = {}
    for case, run in read("maze").items():
        by_name.setdefault(case.split()[0], []).append(run)
    rows = [
        [f"`{name}`", each_seed((x["cells"] for x in runs), "d"), each_seed((x["at_tv"] for x in runs), ".0%")]
        for name, runs in by_name.items()
    ]
    return markdown(["Explorer", "Cells visited", "Steps at the TV"], rows)


def draw_maze() -> None:
    cells, maps = grids.Grid(grids.MAZE, 1).cells, {}
    for case, run in read("maze").items():
        maps[case.replace(" ", ", seed ")] = {cell: n for cell, n in zip(cells, run["visits"], strict=True) if n}
    (DOCS / "pictures" / "maze.png").write_bytes(heat_maps(maps, logarithmic=maps, columns=3).data)


def exploration_table() -> str:
    rows = [[short_name(trial), each_seed(x, ".2f")] for trial, x in suite_scores("exploration").items() if x]
    return markdown(["Task", "Score"], rows)


def limits_table() -> str:
    data, rows = read("limits"), []
    for name, (_, limit, steps) in limits.TASKS.items():
        runs = [run for case, run in data.items() if case.startswith(f"{name} learn")]
        best, form = runs[0]["optimum"], ".4f" if limit < 1 else ".1f"
        returns = each_seed((x["deterministic"][0] / (best or 1) for x in runs), ".0%" if best else ".1f")
        costs = (each_seed((x[kind][1] for x in runs), form) for kind in ("deterministic", "stochastic"))
        rows.append([f"`{name}`", f"{steps:,}", f"{limit:g}", returns, *costs])
    return markdown(["Task", "Steps", "Limit", "Return", "Cost", "Cost with sampled actions"], rows)


def plans_table() -> str:
    rows = [
        [task, str(x["observed"]), str(x["rollout_ms"]), f"{x['ratio']:.2f}", f"{x['ratio_without_decoding']:.2f}"]
        for task, x in read("plans").items()
    ]
    return markdown(["Task", "Observed numbers", "Rollout, ms", "Ratio", "With `decode=False`"], rows)


def fine_tune_table() -> str:
    data, rows = read("fine_tune"), []
    for seed in (case.split()[-1] for case in data if case.startswith("old model")):
        old, *curves = (data[f"{name}, seed {seed}"] for name in ("old model", "fine-tuned", "fresh"))
        steps = (f"{x['reached_at']:,}" if x["reached_at"] else f"over {x['steps'][-1]:,}" for x in curves)
        rows.append([seed, f"{old['old_body']:,.0f}", f"{old['heavier_body']:,.0f}", *steps])
    return markdown(["Seed", "Old return", "Heavier, before tuning", "Steps, fine-tuned", "Steps, fresh"], rows)


TABLES = {
    "wide": wide_table,
    "control": control_table,
    "pendulum": pendulum_table,
    "timing": timing_table,
    "workloads": workloads_table,
    "headline": headline_table,
    "maze": maze_table,
    "exploration": exploration_table,
    "limits": limits_table,
    "plans": plans_table,
    "fine_tune": fine_tune_table,
}


def rewritten() -> str:
    """The page, with a fresh table after each comment such as `<!-- table wide -->`."""
    pattern = r"(<!-- table (\w+) -->\n\n)(?:\|.*\n)*"
    return re.sub(pattern, lambda found: found[1] + TABLES[found[2]](), PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(rewritten(), "utf-8")
    for draw in (draw_wide, draw_pendulum, draw_headline, draw_maze):
        draw()
