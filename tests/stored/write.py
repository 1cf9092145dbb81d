"""Store one of everything as a release writes it: `python -m tests.stored.write NAME [COMMIT]`.

That makes `tests/fixtures/releases/NAME.tar.xz` with the library of the commit, or else of the work tree. What that
library cannot make is named and left out.
"""

import argparse
import contextlib
import json
import os
import pickle
import re
import shutil
import tarfile
import warnings
from pathlib import Path

from benchmarks.commits import ROOT, call_at

RELEASES = ROOT / "tests" / "fixtures" / "releases"


def write(archive):
    """Runs in an empty folder, in a process of its own."""
    import goalrl
    from goalrl.cli import main
    from tests.stored import samples

    warnings.simplefilter("ignore")
    os.environ["MINARI_DATASETS_PATH"] = str(Path("minari").absolute())
    Path("pickles").mkdir()
    expected = {}

    def keep(name, thing):
        Path(f"pickles/{name}").write_bytes(pickled := pickle.dumps(thing))
        expected[f"pickles/{name}"] = samples.conduct(pickle.loads(pickled))

    for name, call in samples.RUNS.items():
        with _unless_refused(logdir := f"runs/{name}"):
            run = goalrl.train(**samples.SMALL | call | samples.code_of(name), logdir=logdir)
            has_paths = hasattr(run.replay, "n_transitions_stored")
            parts = {"agent": run.agent, "policy": run.policy} | ({"replay": run.replay} if has_paths else {})
            expected[logdir] = {part: samples.conduct(thing) for part, thing in parts.items()}
            if Path(logdir, "best").exists():
                expected[logdir]["best"] = samples.conduct(goalrl.load_policy(logdir, which="best"))
            for part in samples.PICKLED.get(name, ()):
                keep(f"{name}_{part}", parts[part])
        if name == "auxiliary_heads" and hasattr(goalrl, "sweep"):
            main(["collect", logdir, "--output", samples.COLLECTED, "--episodes", "3", "--noise", "0.5"])
            settings = samples.SMALL | {"steps": 20, "eval_every": 10, "eval_episodes": 1, "processes": 1}
            goalrl.sweep(samples.POINT, logdir="study", seeds=1, vary={"replay_k": [1, 2]}, **settings)
    for name, make in samples.OBJECTS.items():
        with _unless_refused(name):
            keep(name, thing := make())
            if name.endswith(("Buffer", "Queue")):
                Path("states").mkdir(exist_ok=True)
                Path(f"states/{name}").write_bytes(pickle.dumps(thing.save()))
    Path("spec.json").write_text(json.dumps(samples.nested_spec().to_json()))
    Path("expected.json").write_text(json.dumps(expected))
    _pack(archive)


@contextlib.contextmanager
def _unless_refused(name):
    import gymnasium

    from goalrl import UsageError

    try:
        yield
    except (UsageError, AttributeError, ImportError, TypeError, gymnasium.error.NameNotFound) as error:
        print(f"Left out {name}: {error!r:.150}")
        shutil.rmtree(name, ignore_errors=True)


def _pack(archive):
    for spare in ("tensorboard", "ckpt-0"):
        for folder in list(Path().rglob(spare)):
            shutil.rmtree(folder)
    local = re.compile("|".join(re.escape(f"{place}/") for place in (Path.cwd().parent, ROOT, Path.home())).encode())
    files = sorted(path for path in Path().rglob("*") if path.is_file() and path.name != ".lock")
    if telling := [str(path) for path in files if local.search(path.read_bytes())]:
        raise SystemExit(f"These hold a path of this machine: {telling}")
    with tarfile.open(archive, "x:xz") as packed:
        for path in files:
            entry = tarfile.TarInfo(path.as_posix())  # Without owner or time.
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                packed.addfile(entry, file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("commit", nargs="?")
    args = parser.parse_args()
    if (target := RELEASES / f"{args.name}.tar.xz").exists():
        parser.error(f"There is a {target.name} already, and a fixture is never rewritten.")
    RELEASES.mkdir(exist_ok=True)
    call_at(args.commit, "tests.stored.write:write", target)
