"""The settings that a call of `train` would run with, found without building an agent."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from goalrl.api.plan import check_names, make_plan, run_settings
from goalrl.api.records import settings_record
from goalrl.api.sources import EnvSource
from goalrl.api.training import train
from goalrl.networks.backends import choose_backend
from goalrl.rows import State

_NAMED = tuple(inspect.signature(train).parameters)


def resolve(env: object, keywords: Mapping[str, Any]) -> State:
    """The record of `train(env, **keywords)`. A wrong name or value is refused."""
    check_names(keywords, _NAMED, keywords.get("algo"))
    rest = {name: value for name, value in keywords.items() if name not in _NAMED}
    algo, preset = keywords.get("algo"), keywords.get("preset")
    with ExitStack() as stack:
        spec = EnvSource(env, run_settings(algo, preset, rest), stack).spec
    return settings_record(env, make_plan(spec, algo, preset, rest), choose_backend(keywords.get("backend")))
