"""`goalrl eval`: the figures of one run or of many, for a reader or for a script."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from goalrl.cli import settings
from goalrl.errors import UsageError
from goalrl.evaluation.episodes import Evaluation
from goalrl.evaluation.evaluation import evaluate
from goalrl.outputs.outputs import check_output, write_text
from goalrl.rows import State
from goalrl.studies import formats
from goalrl.studies.studies import as_text, find_runs
from goalrl.training.loading import load_policy
from goalrl.training.trust import stored_env
from goalrl.trees import map_leaves


def report(arguments: argparse.Namespace, options: State) -> None:
    if arguments.json and arguments.csv == "-":
        raise UsageError("Only one of --json and --csv can be printed. Give --csv a file.")
    output = check_output(arguments.csv, (".csv",)) if arguments.csv not in (None, "-") else None
    runs = find_runs(arguments.runs)
    rows = [row for run, result in _evaluate_all(runs, arguments, options) for row in _rows(run, result, arguments)]
    is_single = [Path(run).expanduser() for run in arguments.runs] == runs[:1] and not arguments.each_episode
    if output:
        write_text(output, formats.as_csv(rows))
    if arguments.csv == "-":
        print(formats.as_csv(rows).replace("\r\n", "\n"), end="")
    elif arguments.json:
        for row in rows:
            print(json.dumps({key: value for key, value in row.items() if key != "run" or not is_single}))
    elif is_single:
        _print_one(rows[0])
    else:
        print(formats.as_columns([list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]))


def _evaluate_all(runs: list[Path], arguments: argparse.Namespace, options: State) -> Iterator[tuple[Path, Evaluation]]:
    given = {name: getattr(arguments, name) for name in ("goals", "reset_options")}
    options = options | {name: settings.literal(text) for name, text in given.items() if text is not None}
    # All are looked at first, so that the last one's fault does not cost the others' time.
    envs = [stored_env(run, arguments.env, options["env_kwargs"], options["max_episode_length"]) for run in runs]
    for run, (env, env_kwargs, length) in zip(runs, envs, strict=True):
        policy = load_policy(run, backend=arguments.backend, which=arguments.which)
        own: State = {"env_kwargs": env_kwargs, "max_episode_length": length}
        yield run, evaluate(policy, env, **options | own)


def _rows(run: Path, result: Evaluation, arguments: argparse.Namespace) -> list[State]:
    if not arguments.each_episode:
        return [{"run": str(run), **vars(result)}]
    episodes = [{key: value for key, value in vars(each).items() if key != "info"} for each in result.results]
    return [{"run": str(run), **map_leaves(lambda leaf: np.asarray(leaf).tolist(), each)} for each in episodes]


def _cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else formats.printable(as_text(value))


def _print_one(row: State) -> None:
    if row["success_rate"] is not None:
        print(f"success rate  {row['success_rate']:.0%} (at any step {row['any_success_rate']:.0%})")
    print(f"mean return   {row['mean_return']:.2f}\nmean length   {row['mean_length']:.1f}")
    print(f"episodes      {row['episodes']}")
