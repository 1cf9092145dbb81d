"""Does what a release's docs show still run? `python -m benchmarks.released_docs COMMIT [NAME ...]`

Runs the Python blocks of each page of that commit, and each of its examples, on the work tree, with few steps. Names
choose among the files. The status is 1 if any fails.
"""

import argparse
import contextlib
import importlib
import io
import os
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import goalrl
from benchmarks.commits import extract

MOST_STEPS, MOST_EPISODES, EXAMPLE_STEPS = 600, 2, 30
_train, _evaluate = goalrl.train, goalrl.evaluate


def train_briefly(env: object = None, **rest: Any) -> Any:
    clock = "updates" if env is None and rest.keys() & {"dataset", "updates"} else "steps"
    return _train(env, **rest | {clock: min(rest.get(clock, MOST_STEPS), MOST_STEPS)})


def evaluate_briefly(*both: Any, **rest: Any) -> Any:
    return _evaluate(*both, **rest | {"episodes": MOST_EPISODES})


def blocks(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_page(page: Path) -> dict[str, object]:
    """Gives the names that its blocks define."""
    namespace: dict[str, object] = {"__name__": "manual"}
    with mock.patch.multiple(goalrl, train=train_briefly, evaluate=evaluate_briefly):
        for number, block in enumerate(blocks(page), 1):
            exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)
    return namespace


def failure_of(path: Path) -> str | None:
    goalrl.set_seed(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            if path.suffix == ".py":
                importlib.import_module(path.stem).main(steps=EXAMPLE_STEPS)
            else:
                run_page(path)
        except Exception:
            return traceback.format_exc()
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        extract(args.commit, release := Path(name), "README.md", "docs", "examples")
        sys.path.insert(0, str(release / "examples"))
        for path in [*filter(blocks, sorted(release.rglob("*.md"))), *sorted(release.glob("examples/*.py"))]:
            if not args.names or path.stem in args.names:
                failure = failure_of(path)
                failures += failure is not None
                print(f"{path.relative_to(release)}: {failure or 'runs'}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
