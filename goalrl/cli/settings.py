"""The settings of `goalrl.train` as flags, made from their dataclasses."""

import argparse
import ast
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from goalrl.api.plan import SETTINGS_TYPES, HindsightSettings, RunSettings
from goalrl.api.presets import ALGORITHMS, PRESETS
from goalrl.errors import UsageError, unknown

CHOICES = {
    "algo": f"{', '.join(ALGORITHMS)}; by default the spaces decide",
    "backend": "torch or tf; by default torch if it is installed",
    "logdir": "where to keep the run; the same command on the same folder resumes",
    "preset": f"{' or '.join(PRESETS)}: a named set of settings",
    "demonstrations": "the id of a local Minari dataset",
    "eval_env": "the id of another env to evaluate on",
}
"""The keywords of `train` that are text, and no setting of a dataclass."""
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def fields() -> Iterator[tuple[type, dataclasses.Field[Any]]]:
    """Each setting once, with the class that explains it."""
    seen = set()
    for kind in SETTINGS_TYPES:
        for base in reversed(kind.__mro__[:-2]):
            for field in dataclasses.fields(base):
                if field.name not in seen:
                    seen.add(field.name)
                    yield kind, field


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, meaning in CHOICES.items():
        parser.add_argument(*_spellings(name), dest=name, default=argparse.SUPPRESS, help=meaning)
    titles = {RunSettings: "the run", HindsightSettings: "replay and hindsight"}
    groups = {kind: parser.add_argument_group(title) for kind, title in titles.items()}
    agents = parser.add_argument_group("the agent", "These differ by algorithm: --print-config shows the defaults.")
    for kind, field in fields():
        shown = f" (default: {field.default})" if kind in groups and isinstance(field.default, int | float) else ""
        options: dict[str, Any] = {"dest": field.name, "default": argparse.SUPPRESS}
        add = groups.get(kind, agents).add_argument
        flag, *others = _spellings(field.name)
        nargs = "?" if field.type is bool else "+" if _is_collection(field) else None
        options_with_value = options | {"nargs": nargs, "metavar": "X"} | ({"const": "true"} if nargs == "?" else {})
        add(flag, help=field.metadata["meaning"] + shown, **options_with_value)
        for other in others:
            add(other, help=argparse.SUPPRESS, **options_with_value)
        if field.type is bool:
            add(f"--no-{flag[2:]}", action="store_const", const="false", help=argparse.SUPPRESS, **options)


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))


def _is_collection(field: dataclasses.Field[Any]) -> bool:
    return field.name in ("env_kwargs", "strategy") or "tuple" in str(field.type)


def from_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given."""
    given = vars(arguments)
    chosen = {name: given[name] for name in CHOICES if name in given}
    for _, field in fields():
        if field.name in given:
            chosen[field.name] = _parse(field, given[field.name])
    return chosen


def _parse(field: dataclasses.Field[Any], words: Any) -> Any:
    if isinstance(words, str):
        return literal(words)
    if "tuple" not in str(field.type):
        is_name = field.name == "strategy" and len(words) == 1 and words[0].isidentifier()
        return words[0] if is_name else parse_mapping(field.name, words)
    items = [literal(item) for item in " ".join(words).strip("[]()").replace(",", " ").split()]
    return None if items == [None] else items


def literal(text: str) -> Any:
    """A number, list or dict as JSON or Python writes it, true, false or none, or else the text itself."""
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def parse_mapping(name: str, words: Sequence[str]) -> dict[str, Any]:
    """From `key=value` words, or one dict."""
    if len(words) == 1 and isinstance(whole := literal(words[0]), dict):
        return whole
    if not all("=" in word for word in words):
        raise UsageError(f"{name} takes key=value pairs or a JSON object, not {' '.join(words)!r}.")
    return {key: literal(value) for key, _, value in (word.partition("=") for word in words)}


def refuse_unknown(leftover: Sequence[str], parser: argparse.ArgumentParser) -> None:
    if flags := [word.partition("=")[0] for word in leftover if word.startswith("--")]:
        raise unknown("setting", flags[0], [flag for flag in parser._option_string_actions if "_" not in flag])
    if leftover:
        raise UsageError(f"Unexpected argument {leftover[0]!r}. See: {parser.prog} --help")
