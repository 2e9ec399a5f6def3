"""The examples run, and the docs list the true settings."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Arguments that make each example short, and something that it then prints.
EXAMPLES = {
    "demo": ({"rounds": 1, "steps": 270}, "   270 "),
    "explore_pixels": ({"steps": 10, "evaluations": 1}, "Eval num_timesteps=10"),
    "miniworld_room": ({"steps": 10, "episodes": 1}, "Mean return: "),
    "own_sampler": ({"steps": 200, "half_life": 0.1}, "end in the newest 1."),
    "own_encoder": ({"steps": 264}, "in 96 numbers"),
    "own_explorer": ({"steps": 270}, "The heat maps are in"),
    "planning": ({"steps": 270, "length": 2}, "was asked for 2.8"),
    "real_time": ({"seconds": 0.2}, "4 actions"),
    "own_representation": ({"steps": 270}, "Mean return: "),
    "stock": ({"steps": 270, "episodes": 2}, "The optimum is 1"),
    "own_environment": ({"steps": 270}, "'speed': array("),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.render] * (path.stem in ("explore_pixels", "miniworld_room")))
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments, expected = EXAMPLES[name]
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](**arguments)
    assert expected in capsys.readouterr().out


def test_the_docs_list_the_true_settings():
    tables = runpy.run_path(str(ROOT / "docs" / "tables.py"))
    for page in tables["PAGES"]:
        assert re.search(r"\| `(learning_rate|--env ID)` \|", page.read_text("utf-8"))
        assert page.read_text("utf-8") == tables["rewritten"](page), "Run `python docs/tables.py`."
