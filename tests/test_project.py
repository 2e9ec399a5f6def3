"""The examples run, the docs list the true settings, and imports point one way."""

import ast
import dataclasses
import re
import runpy
from pathlib import Path

import pytest

from sb3_dreamer.configure import resolve

ROOT = Path(__file__).parents[1]
# Arguments that make each example short, and something that it then prints.
EXAMPLES = {
    "demo": ({"rounds": 1, "steps": 270}, "   270 "),
    "explore_pixels": ({"steps": 10, "evaluations": 1}, "Eval num_timesteps=10"),
    "learning_curve": ({"task": "CartPole-v1", "steps": 270, "every": 270, "episodes": 1}, "CartPole-v1,0,270,"),
    "own_environment": ({"steps": 270}, "'speed': array("),
}
# A module may import from its own layer and from those after it.
LAYERS = [
    "cli",
    "dreamer persistence startup environment",
    "collector normalization",
    "policies learner",
    "envs",
    "replay",
    "saving",
    "spaces",
    "configure agent compilation hardware",
    "exploration",
    "behavior",
    "world",
    "nn settings interrupts version",
]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.render] * ("pixels" in path.stem))
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments, expected = EXAMPLES[name]
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](**arguments)
    assert expected in capsys.readouterr().out


def test_imports_point_one_way():
    depth = {name: i for i, names in enumerate(LAYERS) for name in names.split()}
    for path in set(ROOT.glob("sb3_dreamer/**/*.py")) - {ROOT / "sb3_dreamer" / "__init__.py"}:
        own = depth[path.relative_to(ROOT).parts[1].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *inside in ((prefix + alias.name).split(".") for alias in node.names):
                    assert package != "sb3_dreamer" or depth[inside[0]] >= own, (path, inside)
                    assert package not in ("gymnasium", "stable_baselines3") or own <= depth["spaces"], (path, package)


def flat_settings(settings):
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from flat_settings(value)
        elif isinstance(value, int | float) or field.name in ("image_network", "gradient"):
            yield field.name, value if isinstance(value, str) else pytest.approx(value, rel=1e-4)


def test_the_settings_page_has_the_values_of_both_presets():
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| (\S+) \|", (ROOT / "docs" / "settings.md").read_text("utf-8"), re.M)
    for column, preset in enumerate(("fast", "v3"), 1):
        cells = {row[0]: row[column].replace(",", "") for row in rows}
        documented = {name: cell.strip('`"') if "`" in cell else float(cell) for name, cell in cells.items()}
        assert documented == dict(flat_settings(resolve({"preset": preset})))
