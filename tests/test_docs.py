"""The manual's code runs, and its links lead somewhere."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import goalrl
from benchmarks.released_docs import blocks, run_page
from goalrl.cli.commands import make_parser
from goalrl.cli.settings import FIELDS
from tests.test_public_api import MODULES

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return str(page.relative_to(ROOT))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
@pytest.mark.filterwarnings("ignore")
def test_the_code_runs(page, tmp_path, monkeypatch, backends):
    monkeypatch.chdir(tmp_path)
    assert len(run_page(page)) > 2


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / path if path else page, heading) for path, heading in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [heading for path, heading in targets if heading and heading not in anchors(path)] == []


@pytest.mark.parametrize("example", ["own_algorithm.py", "own_explorer.py"])
def test_the_walkthrough_shows_the_examples_as_they_are(example):
    source, page = (ROOT / "examples" / example).read_text(), (ROOT / "docs" / "own-algorithm.md").read_text()
    classes = [ast.get_source_segment(source, node) for node in ast.parse(source).body if type(node) is ast.ClassDef]
    assert classes
    assert [text for text in classes if text not in page] == []


def test_the_command_line_page_names_every_command_and_flag():
    text = (ROOT / "docs" / "command-line.md").read_text()
    (commands,) = (action.choices for action in make_parser()._actions if isinstance(action.choices, dict))
    actions = [action for parser in commands.values() for action in parser._actions if action.dest not in FIELDS]
    flags = {action.option_strings[0] for action in actions if action.option_strings and action.dest != "help"}
    assert {word for word in (*commands, *flags) if not re.search(rf"`{word}[` ]", text)} == set()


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
