"""The snippets of each page run, in their order and shortened, and its commands and configs are understood."""

import re
import shlex
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import sb3_dreamer
from docs.studies import publish
from sb3_dreamer import Dreamer, cli
from sb3_dreamer.experiments import config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ")
    return [
        shlex.split(line, True) for line in re.findall(r"(?:^sb3-dreamer|-m sb3_dreamer) (.*)", lines, re.MULTILINE)
    ]


def pages_with(find):
    return [
        pytest.param(page, id=page.stem, marks=[pytest.mark.render] * ("dm_control/" in str(find(page))))
        for page in PAGES
        if find(page)
    ]


def capped(method, position, name, most):
    def short(*args, **kwargs):
        args = [min(x, most) if i == position else x for i, x in enumerate(args)]
        return method(*args, **{key: min(x, most) if key == name else x for key, x in kwargs.items()})

    return short


def brief(learn):
    """Just enough steps for four updates, of which the last has long windows."""

    def short(model, total_timesteps, *args, **kwargs):
        model.learning_starts = 40
        return learn(model, min(total_timesteps, 56), *args, **kwargs)

    return short


@pytest.mark.parametrize("page", pages_with(lambda page: blocks(page, "python")))
def test_the_snippets_run(page, tmp_path, monkeypatch, request):
    if re.search("hf:|hub", "".join(blocks(page, "python"))):
        request.getfixturevalue("hub")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Dreamer, "learn", brief(Dreamer.learn))
    monkeypatch.setattr(Dreamer, "learn_offline", capped(Dreamer.learn_offline, 1, "n_updates", 2))
    monkeypatch.setattr(Dreamer, "adapt", capped(Dreamer.adapt, 2, "n_updates", 2))
    monkeypatch.setattr(PPO, "learn", capped(PPO.learn, 1, "total_timesteps", 1))
    names = {"__name__": "snippet"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    assert "Dreamer" in names


@pytest.mark.parametrize("page", pages_with(commands))
def test_the_commands_are_understood(page):
    for words in commands(page):
        arguments = cli.parser().parse_args(words)
        if words[0] == "train":
            assert config.load(arguments.env, arguments.config, arguments.set)["n_timesteps"] > 0


def test_the_first_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands(ROOT / "docs" / "commands.md")[:5]:
        cli.main([*words, "--steps=40", "--eval-episodes=1"] if words[0] == "train" else words)
    assert {"pendulum.gif", "curves.png", "report.html", "policy.onnx"} <= {path.name for path in tmp_path.rglob("*")}


def test_the_config_gives_what_it_says(tmp_path):
    (path := tmp_path / "config.yml").write_text(blocks(ROOT / "docs" / "commands.md", "yaml")[0])
    chosen = config.load("dm_control/walker-walk-v0", str(path))
    assert (chosen["n_timesteps"], chosen.env_options()) == (100_000, {"pixels": True, "image_size": 32})
    assert chosen.arguments()["policy_kwargs"] == {"units": 256}


def test_the_api_page_names_every_export():
    named = re.findall(r"(?:::: sb3_dreamer\.|`)(\w+)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    assert set(sb3_dreamer.__all__) <= set(named)


def test_the_architecture_page_has_every_folder_and_no_stale_path():
    text, package = (ROOT / "docs" / "architecture.md").read_text("utf-8"), ROOT / "sb3_dreamer"
    paths = set(re.findall(r"`(\w+/(?:\w+\.py)?|\w+\.py)`", text))
    assert {f"{path.parent.name}/" for path in package.glob("*/__init__.py")} <= paths
    assert [path for path in paths if not ((package / path).exists() or (ROOT / path).exists())] == []


def test_the_readme_links_to_pages_that_exist():
    links = re.findall(r"]\((docs/[^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_results_are_those_of_the_data():
    assert publish.PAGE.read_text("utf-8") == publish.rewritten(), "Run `python -m docs.studies.publish`."
    assert f"score **{publish.wide_mean():.2f}**" in (ROOT / "README.md").read_text("utf-8")
