"""The first promise: what programs may rely on only ever grows.

`python -m tests.test_public_api` adds the new lines to the list.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import goalrl
from goalrl.api.evaluation import Evaluation
from goalrl.api.plan import HindsightSettings, RunSettings
from goalrl.api.presets import ALGORITHMS
from goalrl.api.training import Run
from goalrl.cli.commands import make_parser

LIST = Path(__file__).parent / "fixtures" / "public_api.txt"
MODULES = [
    "goalrl",
    *(f"goalrl.{name}" for name in ("spaces", "envs", "replay", "agents", "run", "maths", "torch", "tf")),
]
HANDED_OVER = ("Observation", "Transitions", "Turn")
"""Users are given these, and never build one."""
METHODS = """
    flatten unflatten flatten_n unflatten_n flat_dim_with_keys flatten_with_keys unflatten_with_keys
    compute_reward render tf_reset tf_step
    add add_path add_transition add_transitions add_demonstrations clear ready sample sample_path sample_transitions
    set_window metrics add_records get_records get_episodes save load
    get_action get_actions reset best_action log_likelihood entropy get_qval get_value encode decode fit
    read_weights write_weights
    init_policy init_train init_report policy train report get_weights set_weights observe_demos update_from_demos
    probabilities log write close extend paths set_goals set_env_attr
"""
"""Of public classes. Their other methods serve the package itself."""
_FOR_ALGORITHMS = """
    build usual_explorers goals prepare value add_policy add_critics add_mlp add_network add_target add_scalar add_loss
    under bootstrap with_goal show adjust learn
"""
METHODS_BY_MODULE = {
    "goalrl.envs": "step",
    "goalrl.replay": "update",
    "goalrl.run": "update",
    "goalrl.agents": _FOR_ALGORITHMS,
}
"""Elsewhere, methods of these names are not public."""


def parameters(function):
    """Positional ones in order, then keywords; `=` marks the optional."""
    found = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    prefixes = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    words = [prefixes.get(each.kind, "") + each.name + "=" * (each.default is not each.empty) for each in found]
    count = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in found)
    return " ".join([*words[:count], "|", *words[count:]])


def members(kind, module):
    for name in f"{METHODS} {METHODS_BY_MODULE.get(module.__name__, '')}".split():
        method = getattr(kind, name, None)
        is_inherited = name in _FOR_ALGORITHMS.split() and hasattr(kind, "takes") and kind.__name__ != "Algorithm"
        if inspect.isroutine(method) and method.__module__.startswith("goalrl") and not is_inherited:
            yield f".{name}", parameters(method)
    if settings := getattr(kind, "settings_type", None) or getattr(kind, "options_type", None):
        yield " settings", "| " + " ".join(f"{name}=" for name in settings.names())


def surface():
    """Each public thing, and the words that it takes or offers."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_ours = inspect.isfunction(function := value.__init__ if inspect.isclass(value) else value)
            is_ours = is_ours and name not in HANDED_OVER
            found[path] = parameters(function) if is_ours and function.__module__.startswith("goalrl") else "|"
            if inspect.isclass(value):
                found |= {path + suffix: words for suffix, words in members(value, module)}
    offers = {
        "train settings": [*RunSettings.names(), *HindsightSettings.names()],
        "algo": ALGORITHMS,
        "preset": goalrl.PRESETS,
        "Run": Run.__dataclass_fields__,
        "Evaluation": Evaluation.__dataclass_fields__,
    }
    (commands,) = (action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        offers[f"goalrl {command}"] = [flag for flag in parser._option_string_actions if "_" not in flag]
    return found | {name: "| " + " ".join(f"{word}=" for word in words) for name, words in offers.items()}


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


def test_everything_public_is_on_the_list(backends):
    assert surface().items() - set(promises()) == set()


def test_a_break_would_be_noticed():
    assert still_works("a b= | c=", "a b= d= | c= e=")
    for broken in ("b= a | c=", "a | b= c=", "a b= |", "a b | c=", "a b= | c= e"):
        assert not still_works("a b= | c=", broken)


if __name__ == "__main__":
    present = surface()
    broken = {(name, words) for name, words in promises() if not still_works(words, present.get(name, "gone |"))}
    LIST.write_text("".join(f"{name}: {words}\n" for name, words in sorted({*present.items(), *broken})))
