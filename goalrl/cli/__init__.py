"""The command `goalrl`."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from goalrl.cli.commands import make_parser
from goalrl.cli.modules import allow_named_modules
from goalrl.cli.parser import Parser
from goalrl.errors import UsageError
from goalrl.run.guard import forgiving_streams


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status: 0, 1 for `check`'s problems or a sweep's failed run, 2 for bad input, 130 after Ctrl-C."""
    words = sys.argv[1:] if argv is None else argv
    search_path = list(sys.path)
    with forgiving_streams():
        try:
            return _run(words)
        finally:
            sys.path[:] = search_path


def _run(words: Sequence[str]) -> int:
    try:
        first = Parser(add_help=False, allow_abbrev=False)
        first.add_argument("--algo", nargs="?")
        algo = argparse.ArgumentParser.parse_known_args(first, words)[0].algo
        if algo and ":" in algo:
            allow_named_modules([algo], opens_runs=True)
        arguments = make_parser(algo).parse_args(words or ["--help"])
        if arguments.opens_runs:  # For the other commands that depends on their arguments.
            allow_named_modules([getattr(arguments, "env", None)], opens_runs=True)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.command(arguments) or 0
    except UsageError as error:
        print(f"goalrl: error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("goalrl: interrupted. A run resumes with the same command and its --logdir.", file=sys.stderr)
        return 130


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print(f"goalrl: warning: {message}", file=sys.stderr)
