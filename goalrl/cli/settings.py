"""The settings of `goalrl.train` as flags, made from their dataclasses."""

import argparse
import ast
import dataclasses
import functools
import itertools
import json
import re
import typing
from collections.abc import Iterator, Sequence

from goalrl.errors import UsageError
from goalrl.rows import State
from goalrl.training.plan import SETTINGS_TYPES, HindsightSettings, RunSettings, find_algorithm
from goalrl.training.presets import ALGORITHMS, PRESETS

TEXTS = {
    "algo": ("NAME", f"{', '.join(ALGORITHMS)}, or module:Class; by default the spaces decide"),
    "backend": ("NAME", "torch or tf; by default torch if it is installed"),
    "logdir": (
        "FOLDER",
        "Where to keep the run, by default a new folder under runs/. One that is there resumes, with or without ENV",
    ),
    "from_checkpoint": ("RUN", "Start a new run from the agent of this one, or of one of its ckpt-* folders"),
    "preset": ("NAME", f"{' or '.join(PRESETS)}: a named set of settings"),
    "dataset": (
        "FILE_OR_ID",
        "A file, a folder, a local dataset's name or a run, to learn from with or without an ENV",
    ),
    "demonstrations": ("FILE_OR_ID", "The same, for good episodes to fill the buffer with"),
    "eval_env": ("ID", "An env to evaluate on, and never to train on; it gets the same env-kwargs and time limit"),
}
"""The keywords of `train` that are text, and no setting of a dataclass."""
FIELDS: dict[str, dataclasses.Field[object]] = {}
"""Every setting. Where several classes have one, the first explains it."""
for _field in itertools.chain(*map(dataclasses.fields, SETTINGS_TYPES)):
    FIELDS.setdefault(_field.name, _field)
DEEPEST = 32
_MAPPINGS = ("env_kwargs", "strategy")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def fields_of(algo: object) -> dict[str, dataclasses.Field[object]]:
    """Every setting, with those of an algorithm that is named as `module:Class`."""
    own = dataclasses.fields(find_algorithm(algo)[1].settings_type) if isinstance(algo, str) and ":" in algo else ()
    return FIELDS | {field.name: field for field in own if field.name not in FIELDS}


def add_flags(parser: argparse.ArgumentParser, algo: str | None) -> None:
    """A flag that is not given stays out of the result, so that it overrides nothing."""
    for name, (metavar, meaning) in TEXTS.items():
        parser.add_argument(flag(name), default=argparse.SUPPRESS, metavar=metavar, help=meaning)
    add_columns(parser)
    group = functools.cache(parser.add_argument_group)
    for name, field in fields_of(algo).items():
        add = functools.partial(group(_title(name)).add_argument, dest=name, default=argparse.SUPPRESS)
        meaning = field.metadata.get("meaning", "").replace("%", "%%")
        if name in RunSettings.names() + HindsightSettings.names() and isinstance(field.default, int | float):
            meaning += f" (default: {field.default})"
        add(flag(name), help=meaning, **_shape(field))
        if field.type is bool:
            add(flag(f"no_{name}"), action="store_const", const="false", help=argparse.SUPPRESS)


def add_columns(parser: argparse.ArgumentParser) -> None:
    meaning = "What is what in a log, as in action=vx,vy achieved_goal=observations[:2]"
    parser.add_argument("--columns", nargs="+", metavar="KEY=NAMES", help=meaning)


def parse_columns(words: Sequence[str] | None) -> State | None:
    """Names stay text, even those that read as numbers."""
    if words is None:
        return None
    if len(words) == 1 and isinstance(whole := literal(words[0]), dict):
        return whole
    if not all("=" in word for word in words):
        raise UsageError(f"--columns takes KEY=NAME or KEY=NAME,NAME pairs, not {' '.join(words)!r}.")
    return {key: names.split(",") if "," in names else names for key, names in (word.split("=", 1) for word in words)}


def _title(name: str) -> str:
    if name not in FIELDS:
        return "for this algorithm"
    if name in RunSettings.names():
        return "the run"
    if name in HindsightSettings.names():
        return "replay and hindsight"
    others = [algo for algo, (agent, _) in ALGORITHMS.items() if name not in agent.settings_type.names()]
    if len(others) > 3:
        return f"for {', '.join(algo for algo in ALGORITHMS if algo not in others)}"
    return f"for every algorithm but {', '.join(others)}" if others else "for every algorithm"


def _shape(field: dataclasses.Field[object]) -> State:
    """How many words the flag takes, and how the help shows them."""
    kinds = (field.type, *typing.get_args(field.type))
    if field.type is bool:
        return {"nargs": "?", "const": "true", "metavar": "BOOL"}
    if field.name in _MAPPINGS:
        return {"nargs": "+", "metavar": "K=V"}
    if tuple in map(typing.get_origin, kinds):
        return {"nargs": "+", "metavar": "X"}
    if typing.get_origin(field.type) is typing.Literal:
        return {"metavar": "|".join(typing.get_args(field.type))}
    return {"metavar": "N" if int in kinds else "X"}


def from_flags(arguments: argparse.Namespace) -> State:
    """The settings that were given."""
    given = vars(arguments)
    texts = {name: given[name] for name in TEXTS if name in given}
    texts |= {"columns": parse_columns(arguments.columns)} if arguments.columns else {}
    return texts | {name: _parse(name, given[name]) for name in fields_of(given.get("algo")) if name in given}


def _parse(name: str, words: str | list[str]) -> object:
    if isinstance(words, str):
        return literal(words)
    if name in _MAPPINGS:
        return literal(words[0]) if len(words) == 1 and words[0].isidentifier() else parse_mapping(name, words)
    return None if (items := parse_list(words)) == [None] else items


def parse_list(words: Sequence[str]) -> list:
    """From `1 2`, `1,2` or `[1, 2]`."""
    return [literal(item) for item in " ".join(words).strip("[]()").replace(",", " ").split()]


def literal(text: str) -> object:
    """A number, list or dict as JSON or Python writes it, true, false or none, or else the text itself."""
    if text.strip().lower() in _WORDS:
        return _WORDS[text.strip().lower()]
    if max(_depths(text), default=0) > DEEPEST:
        raise UsageError(f"A value is nested more than {DEEPEST} deep: {text!r:.60}. Make it flatter.")
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        # Python would read 60,000 as the pair (60, 0).
        return text if isinstance(value, tuple) and not text.strip().startswith("(") else value
    return text


def _depths(text: str) -> Iterator[int]:
    """How many brackets are open after each character."""
    return itertools.accumulate((character in "[({") - (character in "])}") for character in text)


def parse_vary(words: Sequence[str]) -> dict[str, list[object]]:
    """From `name=value,value` words. Commas within brackets or quotes belong to a value."""
    vary: dict[str, list[object]] = {}
    for written, equals, listing in (word.partition("=") for word in words):
        head, dot, rest = written.strip().partition(".")
        name = head.lower().replace("-", "_") + dot + rest
        values = [value.strip() for value in _split(listing)]
        if not name or not equals or not all(values):
            raise UsageError(
                f"--vary takes NAME=VALUE,VALUE, as in replay_k=0,4, not {written + equals + listing!r:.80}."
            )
        if name in vary:
            raise UsageError(f"--vary names {name} twice. Give all its values at once.")
        vary[name] = [_parse_varied(name, value) for value in values]
    return vary


def _split(listing: str) -> list[str]:
    masked = re.sub(r"""("[^"]*"|'[^']*')""", lambda quoted: "_" * len(quoted[0]), listing)
    cuts = [place for place, depth in enumerate(_depths(masked)) if masked[place] == "," and depth <= 0]
    return [listing[start + 1 : stop] for start, stop in itertools.pairwise([-1, *cuts, len(listing)])]


def _parse_varied(name: str, word: str) -> object:
    """As the setting's own flag would read it."""
    if name in TEXTS or name == "env":
        return None if word.lower() == "none" else word
    return _parse(name, [word] if name in FIELDS and _shape(FIELDS[name]).get("nargs") == "+" else word)


def parse_mapping(name: str, words: Sequence[str]) -> State:
    """From `key=value` words, or one dict."""
    if len(words) == 1 and isinstance(whole := literal(words[0]), dict):
        return whole
    if not all("=" in word for word in words):
        raise UsageError(f"{flag(name)} takes key=value pairs or a JSON object, not {' '.join(words)!r}.")
    return {key: literal(value) for key, _, value in (word.partition("=") for word in words)}
