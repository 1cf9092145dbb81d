"""The settings that a call of `train` would run with, found without building an agent."""

from collections.abc import Mapping
from contextlib import ExitStack

from goalrl.networks.compute.backends import choose_backend
from goalrl.rows import State
from goalrl.training.building import open_source, plan_run
from goalrl.training.origin import Call, find_origin
from goalrl.training.records import settings_record


def resolve(env: object, keywords: Mapping[str, object]) -> State:
    """The record of `train(env, **keywords)` as a new run. A wrong name or value is refused."""
    settings = {name: value for name, value in keywords.items() if name not in Call.keywords()}
    named: State = {name: value for name, value in keywords.items() if name not in settings}
    named |= {"env": env, "logdir": None, "from_checkpoint": None}
    origin = find_origin(Call(**named, settings=settings))
    with ExitStack() as stack:
        plan = plan_run(origin, open_source(origin, stack, is_dry=True))
    return settings_record(env, plan, choose_backend(origin.call.backend))
