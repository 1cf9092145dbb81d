"""A run's folder may be a stranger's, so nothing in it chooses code to run."""

import importlib.machinery
import importlib.util
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from goalrl.envs.instances.making import SUITES
from goalrl.errors import UsageError
from goalrl.privacy import located
from goalrl.run.checkpoints import logdir_of, read_record
from goalrl.stored.storage import PathLike
from goalrl.training.plan import ask_again


def refuse_stored_code(stored: Mapping[str, object], source: object) -> None:
    """Refuse a setting that would import a module, or take code from elsewhere.

    `stored` holds the settings that are about to be taken from `source`, without those that the user has named.
    """
    for key, value in stored.items():
        if key in ("env", "eval_env", "algo") and isinstance(value, str) and _names_code(value):
            effect = "import a module"
        elif key == "env_kwargs" and any(map(_may_be_imported, _texts(value))):  # As highway-env's config can.
            effect = "let the env import a module"
        elif key == "ray_address" and value not in (None, "", "auto", "local"):
            effect = "join a cluster, which can run code here"
        elif key == "demonstrations" and isinstance(value, str) and _leaves_datasets(value):
            effect = "open a dataset outside Minari's folder, which can name code"
        else:
            continue
        way = (
            "give that value with --env-kwargs" if key == "env_kwargs" else f"pass --{key.replace('_', '-')} {value!r}"
        )
        raise UsageError(
            f"{source} has {key}={value!r:.200}, which would {effect}. Only you can ask for that: "
            f"if you trust it, {way} ({key}= in Python)."
        )


def stored_env(
    run: PathLike, env: object, env_kwargs: Mapping[str, object] | None, max_episode_length: int | None
) -> tuple[object, Mapping[str, object], int | None]:
    """The env to play a run on, its arguments and its time limit. The run's own fill in what is not given."""
    record, given = located(read_record(run), logdir_of(run)), dict(env_kwargs or {})
    if "updates" in record:  # It was trained on a dataset.
        named = record.get("eval_env")
        record = record | {"env": named if isinstance(named, str) and not named.startswith("<") else None}
        if env is None and not record["env"]:
            raise UsageError(f"{run} was trained on a dataset, and names no env. Name one with --env.")
    is_maker = callable(env) or (isinstance(env, str) and ":" in env and env.rpartition(":")[2].isidentifier())
    # A run on an env that was made in Python has no name for it, so a class or a function is taken to be that one.
    if env is not None and (env != record["env"] if record.get("env") else not is_maker):
        return env, given, max_episode_length
    if not (env or record.get("env")):
        raise UsageError(f"{run} was trained on an env that was made in Python. Name it with --env my_module:MyEnv.")
    refuse_stored_code({"env": None if env else record["env"]}, run)
    length = record.get("max_episode_length") if max_episode_length is None else max_episode_length
    return env or record["env"], with_stored_arguments(record, given, run), length


def with_stored_arguments(record: Mapping[str, object], given: Mapping[str, object], run: object) -> dict[str, object]:
    """The env's arguments in a run's record, under those that are `given`."""
    if not isinstance(arguments := record.get("env_kwargs") or {}, dict):
        raise UsageError(f"The record of {run} is damaged: its env_kwargs are {arguments!r:.80}. Restore its run.json.")
    taken = {key: value for key, value in arguments.items() if key not in given}
    refuse_stored_code({"env_kwargs": taken}, run)
    ask_again({"env_kwargs": taken}, run)
    return {**taken, **given}


def _names_code(name: str) -> bool:
    """A known suite may be imported for an id, but none of its functions called."""
    module, colon, rest = name.rpartition(":")
    return bool(colon) and not (module in SUITES and re.search(r"-v\d+$", rest))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _may_be_imported(text: str) -> bool:
    """Whether it reads as `module.name` or `module:name`, of a module that is here. Looking imports nothing."""
    first, *rest = re.split("[.:]", text, maxsplit=1)
    if not rest or not first or first in SUITES or "\0" in first:
        return False
    here = importlib.machinery.PathFinder.find_spec(first, [str(Path.cwd())])
    return first == "__main__" or bool(here or importlib.util.find_spec(first))


def _leaves_datasets(dataset_id: str) -> bool:
    path = PurePosixPath(dataset_id.replace("\\", "/"))
    return path.is_absolute() or ".." in path.parts or ":" in dataset_id
