"""The seeds and values that a sweep varies, and the names under which they may be shown."""

import hashlib
import itertools
import json
import math
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from goalrl.errors import UsageError
from goalrl.privacy import hidden
from goalrl.settings import checked, is_sequence
from goalrl.studies.studies import as_text

MOST_RUNS = 10_000
_LONGEST_NAME = 100
_OWN = {"seed": "Give seeds", "logdir": "Give one for the study", "ray_address": "Give one for the study"}
"""What a sweep sets for each run."""


def checked_seeds(seeds: object, first: object) -> list[int]:
    """`seed` is the first of a count."""
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        start = checked("seed", 0 if first is None else first, int)
        seeds = range(start, start + checked("seeds", seeds, int, low=1, high=MOST_RUNS))
    elif first is not None:
        raise UsageError("seed has no effect beside a list of seeds. Leave it out.")
    listed = [checked("seeds", seed, int, high=2**32 - 1) for seed in itertools.islice(seeds, MOST_RUNS + 1)]
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(f"seeds must be a count, or a list of different seeds, not {listed!r:.80}.")
    return listed


def combinations(vary: object, seeds: int) -> list[tuple[dict[str, object], dict[str, object]]]:
    """Each as it was given, and as it may be shown."""
    if not isinstance(vary, Mapping | None):
        raise UsageError(f"vary must be a dict such as {{'replay_k': [0, 4]}}, not {vary!r:.80}.")
    choices = {}
    for name, values in (vary or {}).items():
        if name in _OWN:
            raise UsageError(f"{name} cannot be varied. {_OWN[name]} instead.")
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise UsageError(f"The values of {name} to vary must be a list, not {values!r:.80}.")
        choices[str(name)] = list(itertools.islice(values, MOST_RUNS + 1))
    if not 0 < (count := seeds * math.prod(map(len, choices.values()))) <= MOST_RUNS:
        raise UsageError(f"A sweep takes from 1 to {MOST_RUNS:,} runs, and these seeds and values make {count:,}.")
    shown = [[_shown(name, value, place) for place, value in enumerate(values, 1)] for name, values in choices.items()]
    both = zip(itertools.product(*choices.values()), itertools.product(*shown), strict=True)
    return [(dict(zip(choices, given, strict=True)), dict(zip(choices, public, strict=True))) for given, public in both]


def _shown(name: str, value: object, place: int) -> object:
    """A value that holds a secret is known by its place in the list, and an absolute path by its end and a digest."""
    plain = as_json(value)
    if hidden({name: plain}, paths=False)[name] != plain:
        return f"secret-{place}"
    if (pathless := hidden(plain)) != plain:
        return re.sub(r"<path to ([^<>]*)>", r"\1", as_text(pathless)) + f"~{sha256(as_text(plain))[:8]}"
    return value


def secrets_in(given: object, shown: object) -> Iterator[str]:
    """The texts that `hidden` has replaced, and the passwords within those that are addresses."""
    if isinstance(given, dict | list):
        pairs = (each.values() if isinstance(each, dict) else each for each in (given, shown))
        for pair in zip(*pairs, strict=False):
            yield from secrets_in(*pair)
    elif given != shown:
        yield from (str(given), *re.findall(r"://[^/:]*:([^/@]+)@", str(given)))


def label_of(varied: Mapping[str, object], separator: str) -> str:
    return separator.join(f"{name}={as_text(as_json(varied[name]))}" for name in sorted(varied))


def folder_name(varied: Mapping[str, object]) -> str:
    """One part of a path on any system. A digest keeps apart names that differ only in type, case or their end."""
    label = label_of(varied, ",")
    name = urllib.parse.quote(label, safe="=,", errors="backslashreplace")
    is_plain = all(re.match("(?!(none|true|false)$)[a-z]", text) for text in varied.values() if isinstance(text, str))
    if is_plain and len(name) <= _LONGEST_NAME and label == label.lower() and not name.endswith("."):
        return name
    return f"{name[:_LONGEST_NAME]}~{sha256(json.dumps(as_json(varied), sort_keys=True))[:8]}"


def as_json(value: object) -> object:
    """As JSON, with 4.0 as 4, and anything made in Python by its name."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_sequence(value):
        return [as_json(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else getattr(value, "__name__", type(value).__name__)


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
