"""The agent and the buffer of a run, built from its plan or fitted to it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from goalrl.agents import Algorithm
from goalrl.agents.base import Learner
from goalrl.api.datasets import DatasetSource, check_declared_spaces
from goalrl.api.evaluation import check_fit
from goalrl.api.plan import HindsightSettings, Plan, ReplaySettings
from goalrl.api.presets import Trainable
from goalrl.api.sources import EnvSource
from goalrl.errors import UsageError
from goalrl.goals.functions import GoalCallable
from goalrl.networks.backends import load_backend
from goalrl.replay import OnlineHERBuffer, ReplayBuffer, RolloutQueue
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.layout import bytes_per_transition
from goalrl.run import Agent
from goalrl.seeding import make_generator, set_seed
from goalrl.spec import EnvSpec

Source = EnvSource | DatasetSource
PARTS = ("policy", "qf", "value_function", "explorers")
"""What the constructors of agents take besides settings."""
_USUAL_CAPACITY, _USUAL_BYTES = 10**6, 2 * 10**9
_PRIORITY_EXPONENT = 0.6
"""As in Schaul et al. (2016)."""


def check_hindsight(source: Source, plan: Plan, replay: object, functions: Mapping[str, GoalCallable | None]) -> None:
    """Find what would break relabelling before anything is built."""
    relabels = isinstance(plan.replay, HindsightSettings) and plan.replay.replay_k > 0
    given = [name for name, function in functions.items() if function is not None]
    if given and not isinstance(plan.replay, HindsightSettings):
        raise UsageError(f"{given[0]} serves hindsight, which needs an off-policy algorithm and an env with goals.")
    if isinstance(source, DatasetSource):
        source.check(**functions)
        return
    relabels &= not source.has_whole_state_goals or bool(given)
    if replay is not None:
        functions = {name: settings_of(replay).get(name) for name in functions}
    source.check(
        **functions,
        relabels=relabels or (replay is not None and functions["reward_fn"] is not None),
        could_relabel=type(plan.replay) is ReplaySettings,
        is_bound=replay is not None,
    )


def settings_of(replay: object) -> dict[str, Any]:
    """What one of our buffers was built with, but for its spec and seed."""
    arguments = getattr(replay, "_arguments", {})
    return {name: value for name, value in arguments.items() if name not in ("env_spec", "seed")}


def seed_everything(seed: int, backend: str | None) -> None:
    """The run's seed fixes every random choice from here on."""
    if backend is not None:
        load_backend(backend)  # A framework can be seeded only once it is loaded.
    set_seed(seed)


def new_agent(spec: EnvSpec, plan: Plan, backend: str | None, parts: Mapping[str, object]) -> Trainable:
    takes = plan.agent_type.takes
    if strangers := parts.keys() - set(takes):
        raise UsageError(f"{plan.algo} takes no {min(strangers)}. Its parts are: {', '.join(takes) or 'none'}.")
    keywords = plan.agent.as_dict() | ({"backend": backend, **parts} if takes else {})
    return plan.agent_type(spec, **keywords)


def adopt_agent(spec: EnvSpec, plan: Plan, backend: str | None, agent: Trainable) -> Trainable:
    if backend not in (None, own := getattr(agent, "backend_name", backend)):
        raise UsageError(f"backend is {backend!r}, but the agent's networks are on {own!r}.")
    check_fit(agent.policy_network, spec)
    if isinstance(agent, Learner):
        agent.take_settings(plan.agent)
    agent.generator = make_generator()
    return agent


class AgentSupply:
    """The loop's `make_agent`: gives the agent here, and builds one like it in a worker."""

    def __init__(self, agent: Trainable) -> None:
        self._agent = agent

    def __call__(self) -> Agent:
        return cast(Agent, self._agent)

    def __reduce__(self) -> tuple[object, ...]:
        return _unchanged, (self._agent.worker_recipe(),)


def _unchanged(value: object) -> object:
    return value


def make_replay(source: Source, plan: Plan, agent: Trainable, replay: Any) -> Any:
    """The user's `replay`, or a new one, set to give the windows that the agent learns from."""
    if not isinstance(agent, Algorithm):
        if replay is not None and not isinstance(replay, RolloutQueue):
            raise UsageError(f"{plan.algo} learns from fresh rollouts alone. Leave replay out.")
        return RolloutQueue(agent.window) if replay is None else replay
    if replay is None:
        assert plan.replay
        replay = _new_buffer(source, plan.replay)
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(getattr(replay, "env_spec", source.spec), name), getattr(source.spec, name)
        if ours != theirs:
            raise UsageError(f"The buffer was built for the {name} {ours}, and the env has {theirs}.")
    agent.attach(replay)
    return replay


def _new_buffer(source: Source, settings: ReplaySettings) -> ReplayBuffer:
    capacity = settings.capacity or _usual_capacity(source.spec)
    options: dict[str, Any] = {"prioritized": settings.prioritized, "priority_exponent": _PRIORITY_EXPONENT}
    if not isinstance(settings, HindsightSettings):
        return ReplayBuffer(source.spec, capacity, **options)
    hindsight = {name: getattr(settings, name) for name in ("replay_k", "strategy", "focus")}
    if isinstance(source, DatasetSource):
        return source.make_buffer(settings, **hindsight, **options)
    if scorer := source.scorer:
        hindsight |= {"reward_fn": scorer.reward_fn, "terminal_fn": scorer.terminal_fn}
    elif not (source.has_whole_state_goals and settings.replay_k):
        return ReplayBuffer(source.spec, capacity, **options)
    options |= {"reward_fn": None} | hindsight
    return OnlineHERBuffer(source.spec, capacity, **options)


def _usual_capacity(spec: EnvSpec) -> int:
    return min(_USUAL_CAPACITY, _USUAL_BYTES // bytes_per_transition(spec))


def with_room_for(recordings: Mapping[str, Recording], spec: EnvSpec, plan: Plan) -> Plan:
    """Episodes that would fill most of the usual capacity come on top of it."""
    steps, usual = sum(recording.steps for recording in recordings.values()), _usual_capacity(spec)
    if plan.replay is None or plan.replay.capacity or 2 * steps <= usual:
        return plan
    check_dataset_fits(steps, bytes_per_transition(spec))
    return dataclasses.replace(plan, replay=dataclasses.replace(plan.replay, capacity=usual + steps))


def add_episodes(agent: Trainable, replay: Any, plan: Plan, recordings: Mapping[str, Recording]) -> None:
    """Put a dataset and demonstrations into the buffer of a new run, and let the agent learn before it acts."""
    given = [*recordings.items(), *(("demonstrations", own) for own in [getattr(agent, "demonstrations", None)] if own)]
    keep = plan.replay is None or plan.replay.keep_demonstrations
    for role, source in given:
        if not hasattr(replay, "add_demonstrations"):
            raise UsageError(
                f"{plan.algo} with a {type(replay).__name__} cannot learn from {role}. Use an off-policy algorithm."
            )
        if role == "dataset":
            check_declared_spaces(source, replay.env_spec)
            replay._add_dataset(source, keep=keep)
        else:
            replay.add_demonstrations(source, keep=keep)
    if isinstance(agent, Algorithm):
        agent.before_training(replay)
