"""The command `goalrl`."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

from goalrl.cli.commands import make_parser
from goalrl.errors import UsageError


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status: 0, 1 if `check` found problems, 2 for bad input, 130 after Ctrl-C."""
    words = sys.argv[1:] if argv is None else argv
    try:
        arguments = make_parser().parse_args(words or ["--help"])
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.command(arguments) or 0
    except UsageError as error:
        print(f"goalrl: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("goalrl: interrupted. A run with a logdir resumes with the same command.", file=sys.stderr)
        return 130


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"goalrl: warning: {message}", file=sys.stderr)
