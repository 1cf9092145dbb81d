"""The settings that a call of `train` would run with, found without building an agent."""

from collections.abc import Mapping
from contextlib import ExitStack

from goalrl.api.building import open_source, plan_run
from goalrl.api.origin import Call, find_origin
from goalrl.api.records import settings_record
from goalrl.networks.backends import choose_backend
from goalrl.rows import State


def resolve(env: object, keywords: Mapping[str, object]) -> State:
    """The record of `train(env, **keywords)` as a new run. A wrong name or value is refused."""
    settings = {name: value for name, value in keywords.items() if name not in Call.keywords()}
    named: State = {name: value for name, value in keywords.items() if name not in settings}
    named |= {"env": env, "logdir": None, "from_checkpoint": None}
    origin = find_origin(Call(**named, settings=settings))
    with ExitStack() as stack:
        plan = plan_run(origin, open_source(origin, stack).spec)
    return settings_record(env, plan, choose_backend(origin.call.backend))
