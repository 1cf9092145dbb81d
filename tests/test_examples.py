"""Each example runs to its end, with few steps."""

import importlib
import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name, backends, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)  # Imported by name, so that a spawned process finds it too.
    importlib.import_module(name).main(steps=30)
    assert re.search(r"Success rate: \d+%", capsys.readouterr().out)
