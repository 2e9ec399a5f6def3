import json

import pytest

from sb3_dreamer import Dreamer
from sb3_dreamer.benchmarks import learning
from sb3_dreamer.benchmarks.workloads import VECTOR, Noise, stage_ms
from sb3_dreamer.cli import main
from tests.support import Samples, tiny


def bench(tmp_path, arguments):
    path = tmp_path / "new" / "bench.json"
    main(["bench", *arguments.split(), "--json", str(path)])
    return json.loads(path.read_text())


@pytest.mark.medium
def test_bench_prints_the_figures_that_it_writes(tmp_path, capsys):
    chosen = "--workloads fast --explorers disag --replay-sizes 1e3"
    record = bench(tmp_path, f"{chosen} --no-compile --seconds 0 --precision float32")
    figures, table = record["workloads"]["fast"], capsys.readouterr().out
    assert figures["parameters"] == Dreamer("MlpPolicy", Noise(VECTOR)).learner.optimizers.parameter_count
    for name in ("update_ms", "gradients_ms", "imagination_ms", "optimiser_ms", "predict_ms"):
        assert f"{figures[name]:.2f}" in table
    assert f"{record['explorers']['disag']['times_greedy']:.2f}" in table
    assert f"1,000 steps: {record['sample_ms']['1000']:.3f} ms" in table


@pytest.mark.parametrize(("pipelined", "more"), [(False, set()), (True, {"imagination_ms"})])
def test_the_stages_are_the_passes_that_train(pipelined, more):
    model = tiny(schedule_kwargs={"pipelined": pipelined}).learn(20)
    assert stage_ms(model, 0).keys() == {"gradients_ms", "optimiser_ms"} | more


def test_learning_trains_both_algorithms_on_each_seed(tmp_path, capsys):
    runs = bench(tmp_path, "--learning --tasks CartPole-v1 --seeds 4 --steps 25 --every 10 --episodes 2")["runs"]
    assert [(run["algorithm"], run["seed"]) for run in runs] == [("Dreamer", 4), ("PPO", 4)]
    assert [[point["steps"] for point in run["points"]] for run in runs] == [[10, 20, 25]] * 2
    assert f"{runs[1]['points'][0]['return']:.4g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("task", "baseline"), [("dm_control/cartpole-swingup-v0", "SAC"), ("MiniGrid-Empty-5x5-v0", "PPO")]
)
def test_the_baseline_takes_each_suite(task, baseline):
    assert learning.baseline_for(task) == baseline
    (point,) = learning.curve({"device": "cpu"}, baseline, task, seed=0, steps=3, every=3, episodes=1, pixels=False)
    assert point["steps"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--workloads W9", "fast-pixels"),
        ("--steps 100", "--steps would be ignored without --learning"),
        ("--learning --seconds 1", "--seconds would be ignored with --learning"),
        ("--learning --every 0", "at least 1"),
        ("--suite quick --tasks Pendulum-v0", "Pendulum-v1"),
        ("--suite quick --compare n_envs=2", "cannot change n_envs"),
        ("--suite quick --compare seed=2", "seed is not part of a config"),
        ("--suite quick --compare gama=0.9", "gamma"),
        ("--suite quick --steps 5", "--steps would be ignored with --suite"),
        ("--learning --jobs 2", "--jobs would be ignored with --learning"),
    ],
)
def test_a_bad_flag_is_named(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *arguments.split()])
    assert message in f"{stop.value} {capsys.readouterr().err}"


def test_an_evaluation_ends_where_an_episode_does_not(monkeypatch):
    monkeypatch.setattr("sb3_dreamer.envs.wrappers._MOST_STEPS", 8)
    points = learning.curve({"device": "cpu"}, "PPO", lambda: Samples(length=None), 0, 1, 1, 2, False)
    assert points[0]["return"] == 8
