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
    values = _read_run(path) if path.suffix == ".json" else _read_toml(path)
    texts = {"env", *settings.CHOICES}
    known = texts | {field.name for _, field in settings.fields()}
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
    return dict(storage.read_json(path).get("record", {}))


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
    kept = {key: value for key, value in values.items() if value is not None or key not in settings.CHOICES}
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in kept.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps("none" if value is None else value, ensure_ascii=False)
