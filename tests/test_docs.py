"""The manual's code runs, and its links lead somewhere."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import goalrl
from tests.test_public_api import MODULES

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
MOST_STEPS, MOST_EPISODES = 600, 2


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
@pytest.mark.filterwarnings("ignore")
def test_the_code_runs(page, tmp_path, monkeypatch, backends):
    train, evaluate = goalrl.train, goalrl.evaluate
    monkeypatch.setattr(
        goalrl, "train", lambda env, steps=MOST_STEPS, **rest: train(env, steps=min(steps, MOST_STEPS), **rest)
    )
    monkeypatch.setattr(goalrl, "evaluate", lambda *both, **rest: evaluate(*both, **rest | {"episodes": MOST_EPISODES}))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for block in blocks(page):
        exec(compile(block, name(page), "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public(backends):
    text = (ROOT / "docs" / "api.md").read_text()
    names = {name for module in MODULES for name in importlib.import_module(module).__all__}
    assert {name for name in names if not re.search(rf"`{name}[`(]", text)} == set()


@pytest.mark.parametrize("page", ["training.md", "hindsight.md"])
def test_the_tables_give_the_defaults_of_train(page):
    tables = re.findall(r"^\| Setting \| Default \|.*?(?=^$|\Z)", (ROOT / "docs" / page).read_text(), re.S | re.M)
    documented = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", "".join(tables), re.M)
    settings = goalrl.train("goalrl/PointReach-v0", steps=0, progress=False).settings
    assert documented
    assert [ast.literal_eval(value) for _, value in documented] == [settings[key] for key, _ in documented]
