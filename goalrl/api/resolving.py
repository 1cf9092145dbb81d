"""The settings that a call of `train` would run with, found without building an agent."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from goalrl.api.datasets import DatasetSource, usual_eval_env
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
    offline = (dataset := keywords.get("dataset")) is not None and env is None
    with ExitStack() as stack:
        run = run_settings(algo, preset, rest, offline=offline)
        if offline:
            spec = DatasetSource(dataset, keywords.get("eval_env") or usual_eval_env(dataset), run, stack).spec
        else:
            spec = EnvSource(env, run, stack).spec
    plan = make_plan(spec, algo, preset, rest, offline=offline)
    return settings_record(env, plan, choose_backend(keywords.get("backend")))
