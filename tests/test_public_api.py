"""The first promise: what the docs have shown keeps working.

`python -m tests.test_public_api` adds what they show now to the list. For a break, edit its line by hand.
"""

import argparse
import importlib
import inspect
import re
from pathlib import Path

import goalrl
from goalrl.cli.commands import make_parser
from goalrl.cli.settings import FIELDS
from goalrl.evaluation.evaluation import Evaluation
from goalrl.training.presets import ALGORITHMS
from goalrl.training.training import Run

ROOT = Path(__file__).parents[1]
LIST = ROOT / "tests" / "fixtures" / "public_api.txt"
MODULES = [
    "goalrl",
    *(f"goalrl.{name}" for name in ("spaces", "envs", "replay", "agents", "run", "maths", "torch", "tf")),
]
HANDED_OVER = ("Observation", "Transitions", "Turn")
"""Users are given these, and never build one."""


def parameters(function):
    """Positional ones in order, then keywords; `=` marks the optional."""
    found = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    prefixes = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    words = [prefixes.get(each.kind, "") + each.name + "=" * (each.default is not each.empty) for each in found]
    count = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in found)
    return " ".join([*words[:count], "|", *words[count:]])


def members(kind):
    """Each method's name, function and words."""
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("goalrl"):
            yield name, getattr(method, "__func__", method), parameters(method)


def surface():
    """All that can be reached from the public names, and the words that each thing takes or offers."""
    found = {}
    for path, value in public():
        function = value.__init__ if inspect.isclass(value) else value
        is_ours = inspect.isfunction(function) and function.__module__.startswith("goalrl")
        found[path] = parameters(function) if is_ours and value.__name__ not in HANDED_OVER else "|"
        if inspect.isclass(value):
            found |= {f"{path}.{name}": words for name, _, words in members(value)}
        if settings := getattr(value, "settings_type", None) or getattr(value, "options_type", None):
            found[f"{path} settings"] = optional(settings.names())
    offers = {"train settings": FIELDS, "algo": ALGORITHMS, "preset": goalrl.PRESETS}
    offers |= {kind.__name__: kind.__dataclass_fields__ for kind in (Run, Evaluation)}
    (commands,) = (action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        flags = parser._option_string_actions.items()
        is_training = any(action.dest == "steps" for _, action in flags)
        offers[f"goalrl {command}"] = [flag for flag, action in flags if not (is_training and action.dest in FIELDS)]
    return found | {name: optional(words) for name, words in offers.items()}


def public():
    modules = map(importlib.import_module, MODULES)
    return [(f"{module.__name__}.{name}", getattr(module, name)) for module in modules for name in module.__all__]


def optional(words):
    return " ".join(["|", *(f"{word}=" for word in words)])


def methods_shown(module):
    """Those in the module's section of the reference, or in a page that the section links to."""
    sections = (ROOT / "docs" / "api.md").read_text().split("\n## ")
    (section,) = (text for text in sections[1:] if f"`{module}`" in text.partition("\n")[0])
    pages = {ROOT / "docs" / page for page in re.findall(r"\]\(([\w/-]+\.md)", section)}
    text = "\n".join([section, *(page.read_text() for page in pages)])
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    return {*re.findall(r"[`.](\w+)[`(]", prose), *re.findall(r"(?:(?<!self)\.|def )(\w+)\(", text)}


def shown():
    """The surface, less the methods and keywords that the docs never name. An inherited method is listed once."""
    pages = [ROOT / "README.md", *(page for page in ROOT.glob("docs/**/*.md") if page.name != "architecture.md")]
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "\n".join(page.read_text() for page in pages), re.DOTALL))
    named = {*re.findall(r"\w+", code), *re.findall(r"--[\w-]+", code)}
    found, seen, methods = surface(), set(), {module: methods_shown(module) for module in MODULES}
    classes = [(path, value) for path, value in public() if inspect.isclass(value)]
    for path, kind in sorted(classes, key=lambda pair: len(pair[1].__mro__)):
        for name, function, _ in members(kind):
            if (module := path.rpartition(".")[0], function) in seen or name not in methods[module]:
                del found[f"{path}.{name}"]
            else:
                seen.add((module, function))
    for path, words in found.items():
        positional, keywords = (part.split() for part in words.split("|"))
        kept = [word for word in keywords if not word.endswith("=") or word[:-1] in named]
        found[path] = " ".join([*positional, "|", *kept])
    return found


def still_works(promised, present):
    (old_positional, old_keywords), (positional, keywords) = (
        [part.split() for part in words.split("|")] for words in (promised, present)
    )
    kept = all(new in (old, old + "=") for old, new in zip(old_positional, positional, strict=False))
    offered, asked = {*positional, *keywords}, {*old_positional, *old_keywords}
    required = {word for word in offered if not word.endswith("=") and not word.startswith("*")}
    all_there = all(word in offered or word + "=" in offered for word in asked)
    return kept and len(positional) >= len(old_positional) and all_there and required <= asked


def promises():
    return [tuple(line.split(": ")) for line in LIST.read_text().splitlines()]


def test_nothing_promised_is_gone(backends):
    present = surface()
    assert [name for name, words in promises() if name not in present or not still_works(words, present[name])] == []


def test_all_that_the_docs_show_is_on_the_list(backends):
    assert shown().items() - set(promises()) == set()


def test_a_break_would_be_noticed():
    assert still_works("a b= | c=", "a b= d= | c= e=")
    for broken in ("b= a | c=", "a | b= c=", "a b= |", "a b | c=", "a b= | c= e"):
        assert not still_works("a b= | c=", broken)


if __name__ == "__main__":
    present, lines = surface(), shown()
    for name, words in promises():  # A line stays until a new one covers it, so that no break slips through.
        if not still_works(words, lines.get(name, "gone |")):
            lines[name] = words
            print(f"{'Broken' if not still_works(words, present.get(name, 'gone |')) else 'No longer shown'}: {name}")
    LIST.write_text("".join(f"{name}: {words}\n" for name, words in sorted(lines.items())))
