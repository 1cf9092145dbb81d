"""Settings in a file: TOML as people save it, or the `run.json` of a run to repeat."""

import codecs
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from goalrl.cli import settings
from goalrl.errors import UsageError, unknown
from goalrl.run import storage
from goalrl.run.checkpoints import RECORD


def read(name: str) -> dict[str, Any]:
    """Keywords of `goalrl.train`, and `env`."""
    path = Path(name).expanduser()
    path = path / RECORD if path.is_dir() else path
    if not path.is_file():
        raise UsageError(f"There is no file {path}. --config takes a TOML file, a run.json or a run's logdir.")
    try:
        values = _read_run(path) if path.suffix.lower() == ".json" else _read_toml(path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    texts = {"env", *settings.TEXTS}
    known = texts | settings.FIELDS.keys()
    chosen: dict[str, Any] = {}
    for written, value in values.items():
        key = written.strip().lower().replace("-", "_")
        if key not in known:
            raise UsageError(f"{path}: {unknown('setting', written, known)}")
        if key in chosen:
            raise UsageError(f"{path} sets {key} twice.")
        if key in texts and not isinstance(value, str | None):
            raise UsageError(f"{path}: {key} must be text in quotes, not {value!r}.")
        # TOML has no null, so "none" stands for it; and a number may have been put in quotes.
        chosen[key] = settings.literal(value) if isinstance(value, str) and key not in texts else value
    return chosen


def _read_run(path: Path) -> dict[str, Any]:
    try:
        record = storage.read_json(path).get("record", {})
    except storage.DamagedError:
        raise UsageError(f"{path} is not a sound {RECORD} of a run. Write settings of your own in TOML.") from None
    for key, value in record.items():
        if found := re.search(r'"(<[^"]+>)"', json.dumps(value)):
            raise UsageError(f"{path}: {key} held {found[1]}, which was made in Python. Repeat the run from there.")
    return record


def _read_toml(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell's > writes.
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig")))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def as_toml(values: Mapping[str, Any]) -> str:
    """Text that `read` turns back into `values`."""
    kept = {key: value for key, value in values.items() if value is not None or key not in settings.TEXTS}
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in kept.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, Mapping | list) and _holds_none(value):  # `read` takes JSON in quotes, which has a null.
        value = json.dumps(value)
    if isinstance(value, float):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps("none" if value is None else value, ensure_ascii=False)


def _holds_none(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, Mapping) else value
    return value is None or (isinstance(items, list) and any(map(_holds_none, items)))
