"""Running a module of this tree on the library of another commit. It does not import goalrl itself."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", "-C", ROOT, *arguments], check=True, stdout=subprocess.PIPE).stdout


def extract(commit: str, folder: Path, *paths: str) -> None:
    with tarfile.open(fileobj=io.BytesIO(git("archive", commit, *paths))) as archive:
        archive.extractall(folder, filter="data")


def call_at(commit: str | None, function: str, *arguments: object) -> None:
    """Call `module:function` with text arguments, in an empty folder and on one thread. None is the work tree."""
    module, name = function.split(":")
    with tempfile.TemporaryDirectory() as library, tempfile.TemporaryDirectory() as folder:
        if commit:
            extract(commit, Path(library), "goalrl")
        threads = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
        variables = os.environ | threads | {"PYTHONPATH": os.pathsep.join([library, str(ROOT)])}
        code = f"import sys, {module}; {module}.{name}(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=folder, env=variables, check=True)
