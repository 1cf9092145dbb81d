"""A file that a command writes: checked before the work, and there whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from goalrl.errors import UsageError
from goalrl.stored.storage import PathLike


def check_output(output: PathLike, suffixes: Sequence[str]) -> Path:
    path = Path(output).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name of the output must end in {' or '.join(suffixes)}, and {output} does not.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Make it first, or choose another output.")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        cause = "it is a folder" if path.is_dir() else "its folder is read-only"
        raise UsageError(f"Cannot write {path}: {cause}. Choose another output.")
    return path


@contextlib.contextmanager
def drafting(path: Path, prefix: str = ".goalrl-") -> Iterator[Path]:
    """A file or a folder to write, which takes the place of `path` only if all goes well."""
    try:
        with tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent) as folder:
            draft = Path(folder) / f"draft{path.suffix.lower()}"
            yield draft
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Could not write {path}: {error}") from error


def write_text(path: Path, text: str) -> None:
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
