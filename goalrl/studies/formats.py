"""Rows as CSV, Markdown, LaTeX or columns on a terminal. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from goalrl.studies.studies import as_text

Cells = Sequence[Sequence[str]]
"""The headings, and then the rows."""

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-`'"},  # Options of the row before, or ligatures.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Numbers in full, and nothing for None."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    csv.writer(text).writerows(map(_csv_cell, row) for row in [keys, *(map(row.get, keys) for row in rows)])
    return text.getvalue()


def _csv_cell(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, int | float | None):
        return value
    text = as_text(value)
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r\n]", text) else text


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def latex_text(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def latex_number(text: str) -> str:
    return text.replace("-", "$-$").replace("inf", r"$\infty$")


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def as_columns(cells: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_markdown(cells: Cells, texts: int) -> str:
    """The first `texts` columns are set to the left, and the others to the right."""
    rule = ["---"] * texts + ["--:"] * (len(cells[0]) - texts)
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], rule, *cells[1:]])


def as_latex(cells: Cells, texts: int) -> str:
    """A `tabular` that needs no package."""
    head, *rows = (" & ".join(row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{{'l' * texts}{'r' * (len(cells[0]) - texts)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}"])
