import json

import pytest

from sb3_dreamer.cli import main


def test_bench_prints_the_figures_that_it_writes(tmp_path, capsys):
    path = tmp_path / "new" / "bench.json"
    main(
        ["bench", "--workloads", "W1", "--no-compile", "--seconds", "0", "--precision", "float32", "--json", str(path)]
    )
    figures, table = json.loads(path.read_text())["workloads"]["W1"], capsys.readouterr().out
    assert (figures["parameters"], figures["precision"]) == (640_867, "float32")
    assert f"{figures['update_ms']:.1f}" in table


def test_an_unknown_workload_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--workloads", "W9"])
    assert "fast-pixels" in capsys.readouterr().err
