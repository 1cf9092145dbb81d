"""argparse, with errors of one line."""

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

from goalrl.errors import UsageError, unknown
from goalrl.settings import refuse_removed


class Parser(argparse.ArgumentParser):
    """Takes underscores for the dashes in a flag, and names the nearest flag to an unknown one."""

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        arguments, leftover = super().parse_known_args([_with_dashes(word) for word in args or ()], namespace)
        if flags := [word.partition("=")[0] for word in leftover if word.startswith("--")]:
            refuse_removed(flags[0].removeprefix("--").removeprefix("no-").replace("-", "_"))
            raise unknown("setting", flags[0], [flag for flag in self._option_string_actions if flag != "-h"])
        if leftover:
            self.error(f"Unexpected argument {leftover[0]!r}")
        return arguments, leftover

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def _with_dashes(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word
