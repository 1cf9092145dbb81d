"""From a run's origin to its source, its plan, and the agent and buffer that are built from it or fitted to it."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, cast

from goalrl.agents import Algorithm
from goalrl.agents.core.base import Learner
from goalrl.errors import UsageError
from goalrl.evaluation.evaluation import check_fit
from goalrl.goals.functions import GoalCallable
from goalrl.networks.compute.backends import load_backend
from goalrl.replay import OnlineHERBuffer, ReplayBuffer, RolloutQueue
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.store.layout import bytes_per_transition
from goalrl.rows import State
from goalrl.run import Agent
from goalrl.seeding import make_generator, set_seed
from goalrl.settings import Role, checked
from goalrl.spec import EnvSpec
from goalrl.training import records
from goalrl.training.datasets import DatasetSource, check_declared_spaces, open_dataset
from goalrl.training.fingerprints import digest
from goalrl.training.many_envs import inherited
from goalrl.training.origin import PARTS, Origin
from goalrl.training.pictures import code_pictures
from goalrl.training.plan import HindsightSettings, Plan, ReplaySettings, make_plan, names_with, run_settings
from goalrl.training.presets import PRESETS, Trainable
from goalrl.training.realtime import RealtimeSource, realtime_settings
from goalrl.training.records import Source
from goalrl.training.sources import EnvSource
from goalrl.training.stored import StoredRun

_USUAL_CAPACITY, _USUAL_BYTES = 10**6, 2 * 10**9
_PRIORITY_EXPONENT = 0.6
"""As in Schaul et al. (2016)."""


@dataclasses.dataclass(frozen=True)
class Built:
    """`plan` is as it turned out. `record` repeats the run, and a resume must match `identity`."""

    agent: Trainable
    replay: Any
    plan: Plan
    record: State
    identity: State


def open_source(origin: Origin, stack: ExitStack, *, is_dry: bool = False) -> Source:
    """The env or the dataset to learn from. `stack` closes what is made here. A dry run only wants its settings."""
    call = origin.call
    run = run_settings(call.algo, call.preset, call.settings, origin.stored, offline=call.is_offline)
    if call.is_offline:
        earlier = origin.resumed or origin.start
        spec = EnvSpec.from_json(earlier.state["env_spec"]) if earlier else None
        keys = {**(origin.stored or {}), **call.settings}.get("privileged_keys")
        keys = checked("privileged_keys", keys, tuple[str, ...] | None) or ()
        return DatasetSource(
            call.dataset, call.eval_env, run, stack, columns=call.columns, earlier=spec, privileged_keys=keys
        )
    source = (RealtimeSource if run.realtime else EnvSource)(call.env, run, stack)
    code_pictures(origin, source, is_dry=is_dry)
    return source


def plan_run(origin: Origin, source: Source) -> Plan:
    began_endless = origin.resumed and origin.resumed.identity.get("max_episode_length", 0) is None
    if isinstance(source, EnvSource) and began_endless:
        source.keep_endless()
    spec, usual = source.spec, realtime_settings(origin) if isinstance(source, RealtimeSource) else {}
    if origin.start:
        origin.start.check_spaces(spec)
    call, has_replay = origin.call, origin.call.replay is not None
    stored = fixed = origin.stored or {}
    if origin.start:
        envs = source.envs if isinstance(source, EnvSource) else 1
        stored, fixed = inherited(stored, origin.start.record, envs)
    algo = call.algo
    if isinstance(source, DatasetSource) and not call.given("algo", "agent"):
        algo = source.usual_algorithm({**call.settings, **call.given(*PARTS)})
    plan = make_plan(spec, algo, call.preset, call.settings, call.agent, has_replay, stored, call.is_offline, usual)
    if not isinstance(source, EnvSource):
        return plan
    built = plan.agent.as_dict() if call.agent is not None else {}
    return source.fit(plan, {*call.settings, *PRESETS.get(call.preset or "", ()), *fixed, *built})


def build(origin: Origin, source: Source, plan: Plan) -> Built:
    call, spec = origin.call, source.spec
    if origin.resumed:
        records.refuse_later_settings(plan, origin.resumed)
    recordings = _open_episodes(origin, spec)
    plan = _with_room_for(recordings, spec, plan)
    _check_hindsight(source, plan, call.replay, call.functions)
    _seed_everything(plan.run.seed, call.backend)
    agent, parts = _make_agent(origin, spec, plan)
    if isinstance(source, EnvSource):
        source.hide_goal_numbers(agent)
    replay = _make_replay(source, plan, agent, call.replay)
    if not origin.resumed:
        _warn_of_idleness(agent, plan, sum(recording.steps for recording in recordings.values()))
        _add_episodes(source, agent, replay, plan, recordings)

    plan = dataclasses.replace(plan, agent=agent.settings)
    identity = records.identity(source, plan, call.functions | _settings_of(call.replay) | records.architectures(agent))
    identity |= {f"the {key}": digest(each, spec) for key, each in recordings.items() if origin.folder}
    return Built(agent, replay, plan, records.run_record(origin, source, plan, agent, parts), identity)


def _open_episodes(origin: Origin, spec: EnvSpec) -> dict[str, Recording]:
    """Those for the buffer of a new run. A resumed one has them there."""
    if not origin.resumed:
        return {key: open_dataset(each, origin.call.columns) for key, each in origin.call.episodes.items()}
    for key, each in origin.call.episodes.items():
        records.refuse_other_episodes(key, each, origin.call.columns, origin.resumed, spec)
    return {}


def _check_hindsight(source: Source, plan: Plan, replay: object, functions: Mapping[str, GoalCallable | None]) -> None:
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
        functions = {name: _settings_of(replay).get(name) for name in functions}
    source.check(
        **functions,
        relabels=relabels or (replay is not None and functions["reward_fn"] is not None),
        could_relabel=type(plan.replay) is ReplaySettings,
        is_bound=replay is not None,
    )


def _settings_of(replay: object) -> State:
    """What one of our buffers was built with, but for its spec and seed."""
    arguments = getattr(replay, "_arguments", {})
    return {name: value for name, value in arguments.items() if name not in ("env_spec", "seed")}


def _seed_everything(seed: int, backend: str | None) -> None:
    """The run's seed fixes every random choice from here on."""
    if backend is not None:
        load_backend(backend)  # A framework can be seeded only once it is loaded.
    set_seed(seed)


def _make_agent(origin: Origin, spec: EnvSpec, plan: Plan) -> tuple[Trainable, dict[str, object]]:
    """The agent, and the parts that it was built from."""
    call, earlier = origin.call, origin.resumed or origin.start
    parts = call.given(*PARTS)
    if earlier and "encoder" in parts and not earlier.has_pretrained_encoder:
        raise UsageError(f"{earlier.path} was trained without a pretrained encoder. Leave it out, or start a new run.")
    if call.agent is not None:
        agent = _adopt_agent(spec, plan, call.backend, call.agent)
    else:
        # A call that began the run without naming its networks does not name them now.
        if earlier and (origin.start or origin.is_from_record or "from_checkpoint" in earlier.record):
            parts = earlier.networks(spec, call.backend, parts)
        agent = new_agent(spec, plan, call.backend, parts)
    if origin.start:
        _start_from(origin.start, agent, plan)
    return agent, parts


def _start_from(start: StoredRun, agent: Trainable, plan: Plan) -> None:
    for name, value in records.settings_record(None, plan, None).items():
        if name in names_with(Role.NETWORK | Role.WEIGHTS) and (stored := start.identity.get(name, value)) != value:
            raise UsageError(f"The networks in {start.path} have {name}={stored!r}, which cannot change. Leave it out.")
    start.check_networks(records.architectures(agent))
    agent.start_from(start.state)


def new_agent(spec: EnvSpec, plan: Plan, backend: str | None, parts: Mapping[str, object]) -> Trainable:
    takes = plan.agent_type.takes
    if strangers := parts.keys() - set(takes):
        raise UsageError(f"{plan.algo} takes no {min(strangers)}. Its parts are: {', '.join(takes) or 'none'}.")
    keywords = plan.agent.as_dict() | ({"backend": backend, **parts} if takes else {})
    return plan.agent_type(spec, **keywords)


def _adopt_agent(spec: EnvSpec, plan: Plan, backend: str | None, agent: Trainable) -> Trainable:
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
        return functools.partial, (self._agent.worker_recipe(),)


def _make_replay(source: Source, plan: Plan, agent: Trainable, replay: Any) -> Any:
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
    options: State = {"prioritized": settings.prioritized, "priority_exponent": _PRIORITY_EXPONENT}
    if not isinstance(settings, HindsightSettings):
        return ReplayBuffer(source.spec, capacity, **options)
    hindsight = {name: getattr(settings, name) for name in ("replay_k", "strategy", "focus")}
    if isinstance(source, DatasetSource):
        return source.make_buffer(settings, **hindsight, **options)
    if scorer := source.scorer:
        hindsight |= {"reward_fn": scorer.reward_fn, "terminal_fn": scorer.terminal_fn, "relabel_fn": scorer.relabel_fn}
    elif not (source.has_whole_state_goals and settings.replay_k):
        return ReplayBuffer(source.spec, capacity, **options)
    options |= {"reward_fn": None} | hindsight
    return OnlineHERBuffer(source.spec, capacity, **options)


def _usual_capacity(spec: EnvSpec) -> int:
    return min(_USUAL_CAPACITY, _USUAL_BYTES // bytes_per_transition(spec))


def _with_room_for(recordings: Mapping[str, Recording], spec: EnvSpec, plan: Plan) -> Plan:
    """Episodes that would fill most of the usual capacity come on top of it."""
    steps, usual = sum(recording.steps for recording in recordings.values()), _usual_capacity(spec)
    if plan.replay is None or plan.replay.capacity or 2 * steps <= usual:
        return plan
    check_dataset_fits(steps, bytes_per_transition(spec))
    return dataclasses.replace(plan, replay=dataclasses.replace(plan.replay, capacity=usual + steps))


def _warn_of_idleness(agent: Trainable, plan: Plan, recorded_steps: int) -> None:
    """Of a run that would spend its steps without learning, as a loop of short calls on one agent does."""
    if not isinstance(agent, Algorithm) or plan.run.updates is not None:
        return
    settings = agent.settings
    if agent.step and settings.warmup_steps:
        warnings.warn(
            f"The agent has been trained before, but this is a new run: it starts with {settings.warmup_steps} "
            "steps of random actions and no updates, and the same seed gives the same episodes again. To continue "
            "a run, give it a logdir and a larger steps; or else pass warmup_steps=0 and another seed.",
            stacklevel=4,
        )
    if settings.warmup_steps < plan.run.steps < settings.batch_size - recorded_steps:
        warnings.warn(
            f"Updates begin once the buffer holds a batch, and {plan.run.steps:,} steps do not fill one of "
            f"{settings.batch_size:,}. Lower batch_size, or raise steps.",
            stacklevel=4,
        )


def _add_episodes(
    source: Source, agent: Trainable, replay: Any, plan: Plan, recordings: Mapping[str, Recording]
) -> None:
    """Put a dataset and demonstrations into the buffer of a new run, and let the agent learn before it acts."""
    given = [*recordings.items(), *(("demonstrations", own) for own in [getattr(agent, "demonstrations", None)] if own)]
    keep = plan.replay is None or plan.replay.keep_demonstrations
    if isinstance(replay, ReplayBuffer):
        replay._keep_takeovers(keep)
    for role, episodes in given:
        if not hasattr(replay, "add_demonstrations"):
            raise UsageError(
                f"{plan.algo} with a {type(replay).__name__} cannot learn from {role}. Use an off-policy algorithm."
            )
        if role == "dataset":
            check_declared_spaces(episodes, replay.env_spec)
        if isinstance(source, EnvSource) and isinstance(episodes, Recording):
            source.check_episodes(episodes)
            source.hide_goal_numbers(agent)
        if role == "dataset":
            replay._add_dataset(episodes, keep=keep)
        else:
            replay.add_demonstrations(episodes, keep=keep)
    if isinstance(agent, Algorithm):
        agent.before_training(replay)
