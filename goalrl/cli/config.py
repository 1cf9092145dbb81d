"""Settings in a file: TOML as people save it, or the `run.json` of a run to repeat."""

import codecs
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from goalrl.cli import settings
from goalrl.cli.modules import allow_named_modules, is_in_a_run
from goalrl.errors import UsageError, unknown
from goalrl.privacy import located
from goalrl.rows import State
from goalrl.run.checkpoints import RECORD
from goalrl.settings import refuse_removed
from goalrl.stored import storage
from goalrl.stored.migrations import upgrade
from goalrl.training.plan import NOTES, ask_again
from goalrl.trees import is_deeper

_LONG_KEY = r"""(\.[ \t]*([\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){200}"""
"""A dotted key of hundreds of parts. The parser's time and memory grow with the square of their number."""


def locate(name: str) -> Path:
    path = Path(name).expanduser()
    return path / RECORD if path.is_dir() else path


def is_from_a_run(name: str) -> bool:
    """Whether the file is a run's record, or any other that came in a run's folder."""
    path = locate(name).absolute()
    return path.suffix.lower() == ".json" or is_in_a_run(path.parent) or is_in_a_run(path.resolve().parent)


def read(name: str, algo: object = None) -> State:
    """Keywords of `goalrl.train`, and `env`. `algo` is what the command names."""
    path = locate(name)
    if not path.is_file():
        raise UsageError(f"There is no file {path}. --config takes a TOML file, a run.json or a run's logdir.")
    try:
        values = _read_run(path) if path.suffix.lower() == ".json" else _read_toml(path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise _too_deep(path) from None
    texts = {"env", *settings.TEXTS}
    if algo is None and not is_from_a_run(name):
        allow_named_modules([algo := values.get("algo")], opens_runs=False)
    # Which algorithm a run's record names is refused later, with the way out.
    is_foreign = algo is None and ":" in str(values.get("algo"))
    known = {*texts, "columns"} | (values.keys() if is_foreign else settings.fields_of(algo).keys())
    chosen: State = {}
    for written, value in values.items():
        key = written.strip().lower().replace("-", "_")
        if key not in known and key in ("seeds", "vary", "processes"):
            raise UsageError(f"{path}: a config file holds the settings of one run. Give --{key} to goalrl sweep.")
        if key not in known:
            refuse_removed(key)
            ask_again({key: value}, path)
            raise UsageError(f"{path}: {unknown('setting', written, known)}")
        if key in chosen:
            raise UsageError(f"{path} sets {key} twice.")
        if key in texts and not isinstance(value, str | None):
            raise UsageError(f"{path}: {key} must be text in quotes, not {value!r}.")
        # TOML has no null, so "none" stands for it; and a number may have been put in quotes.
        chosen[key] = settings.literal(value) if isinstance(value, str) and key not in texts else value
    return chosen


def _read_run(path: Path) -> State:
    try:
        record = (run := storage.read_json(path)).get("record", {})
    except storage.DamagedError:
        record = None
    if not isinstance(record, dict):
        raise UsageError(f"{path} is not a sound {RECORD} of a run. Restore it, or write the settings in TOML.")
    record = upgrade("run", run | {"record": _shallow(record, path), "identity": {}}, path)["record"]
    return {key: value for key, value in located(record, path.parent).items() if key not in NOTES}


def _read_toml(path: Path) -> State:
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's > writes.
    try:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig"))
        if re.search(_LONG_KEY, text):
            raise _too_deep(path)
        return _shallow(tomllib.loads(text), path)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def _shallow(values: State, path: Path) -> State:
    if is_deeper(values, settings.DEEPEST + 1):
        raise _too_deep(path)
    return values


def _too_deep(path: Path) -> UsageError:
    return UsageError(f"{path} has a value that is nested more than {settings.DEEPEST} deep. Make it flatter.")


def as_toml(values: Mapping[str, object]) -> str:
    """Text that `read` turns back into `values`."""
    kept = {key: value for key, value in values.items() if value is not None or key not in settings.TEXTS}
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in kept.items())


def _toml_value(value: object) -> str:
    if isinstance(value, Mapping | list) and _holds_none(value):  # `read` takes JSON in quotes, which has a null.
        value = json.dumps(value)
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps("none" if value is None else value, ensure_ascii=False)


def _holds_none(value: object) -> bool:
    items = list(value.values()) if isinstance(value, Mapping) else value
    return value is None or (isinstance(items, list) and any(map(_holds_none, items)))
