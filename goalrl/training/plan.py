"""Sorts the keywords of `goalrl.train` into the settings of the run, the buffer and the agent."""

import dataclasses
import importlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from goalrl.agents.core.settings import AgentSettings
from goalrl.errors import UsageError, unknown
from goalrl.evaluation.episodes import MOST_EPISODES
from goalrl.goals.fields import is_goal_space
from goalrl.goals.strategies import StrategyMix
from goalrl.networks.coding.actions import describe_actions
from goalrl.rows import State
from goalrl.run.args import MOST_ENVS, MOST_WORKERS
from goalrl.settings import Role, Settings, refuse_removed, setting
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import later_settings
from goalrl.training.presets import ALGORITHMS, PRESETS, Algo, Trainable

Chosen = TypeVar("Chosen", bound=Settings)
NOTES = CHANGES, VECTOR_ENVS = "rate_changes", "vector_envs"
"""The entries of a record that are no keywords of `train`, which ignores them."""
_USUAL_UPDATES = 20_000


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(
        100_000, "Env steps in the whole run, over all its resumes", role=Role.ONLINE | Role.INCIDENTAL
    )
    updates: int | None = setting(
        None, "Updates in a whole run on a dataset, which has no steps; None for 20,000", role=Role.INCIDENTAL
    )
    seed: int = setting(
        0,
        "Seeds the networks, the buffer, exploration and the envs",
        high=2**32 - 1,
        role=Role.TASK | Role.LOOP | Role.INCIDENTAL,
    )
    env_kwargs: Mapping[str, object] | None = setting(None, "Arguments of the env's constructor", role=Role.TASK)
    max_episode_length: int | None = setting(None, "Time limit in steps; None for the env's own", low=1, role=Role.TASK)
    envs: int = setting(
        1,
        "Envs that are stepped together, in each worker if there are any",
        low=1,
        high=MOST_ENVS,
        role=Role.ONLINE | Role.LOOP,
    )
    workers: int = setting(
        0, "Ray actors that collect while the learner trains", high=MOST_WORKERS, role=Role.ONLINE | Role.LOOP
    )
    ray_address: str | None = setting(
        None, "The Ray cluster to join; None starts a local one", role=Role.ONLINE | Role.LOOP | Role.SPEED
    )
    realtime: bool = setting(
        False,
        "The env keeps its own time, as a robot does: act without waiting, and learn in between",
        role=Role.ONLINE | Role.TASK | Role.LOOP,
    )
    eval_every: int | None = setting(
        2500, "Steps between evaluations; a logdir adds a last one. None for never", low=1, role=Role.INCIDENTAL
    )
    eval_episodes: int | None = setting(
        None,
        "Episodes in each; None for 20, or up to 100 with target_success",
        low=1,
        high=MOST_EPISODES,
        role=Role.INCIDENTAL,
    )
    target_success: float | None = setting(
        None, "Stop when an evaluation reaches this success rate", high=1, role=Role.INCIDENTAL
    )
    log_every_steps: int | None = setting(
        None, "Steps between logs, so that seeds line up; None for every 2 s", low=1, role=Role.LOOP | Role.INCIDENTAL
    )
    save_every: float | None = setting(
        300.0, "Seconds between checkpoints; None for only the first and last", role=Role.LOOP | Role.INCIDENTAL
    )
    progress: bool = setting(True, "Show progress on stderr", role=Role.INCIDENTAL)
    check: bool = setting(
        True, "Play a few steps first, to find faults and a changed env", role=Role.ONLINE | Role.INCIDENTAL
    )


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    capacity: int | None = setting(None, "Transitions to keep; None for a million, or what fits in 2 GB", low=1)
    prioritized: bool = setting(False, "Sample in proportion to the latest error")
    keep_demonstrations: bool = setting(True, "Never evict demonstrations")


@dataclass(frozen=True, kw_only=True)
class HindsightSettings(ReplaySettings):
    replay_k: float = setting(9.0, "Relabelled samples for each one as played; 0 for no hindsight")
    strategy: Any = dataclasses.field(
        default_factory=lambda: {"future": 4, "desired": 4, "random": 1},
        metadata={"meaning": "Where new goals come from: a name, a dict of names to weights, or a function"},
    )
    focus: float = setting(0.7, "Share of samples taken from before the achieved goal last moved", high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        StrategyMix(self.strategy)  # Refuses a wrong one.


SETTINGS_TYPES: tuple[type[Settings], ...] = (
    RunSettings,
    HindsightSettings,
    *(agent.settings_type for agent, _ in ALGORITHMS.values()),
)


def names_with(role: Role) -> set[str]:
    """The settings that have any of these roles. A name has the same ones in every algorithm."""
    return {name for kind in SETTINGS_TYPES for name in kind.names(role)}


@dataclass(frozen=True)
class Plan:
    """Every setting of a run, checked. `replay` is None for an on-policy agent, or a buffer of the user's."""

    algo: str
    agent_type: type[Trainable]
    run: RunSettings
    agent: Any
    replay: ReplaySettings | None

    def learning_settings(self) -> dict[str, object]:
        return self.agent.as_dict() | (self.replay.as_dict() if self.replay else {})


def check_names(settings: Mapping[str, object], others: Iterable[str] = (), algo: Algo | None = None) -> None:
    """Refuse a keyword that no algorithm knows, before any env is made."""
    kinds = SETTINGS_TYPES if algo is None else (*SETTINGS_TYPES, find_algorithm(algo)[1].settings_type)
    known = {name for kind in kinds for name in kind.names()}.union(others)
    for name in settings:
        if name not in known:
            refuse_removed(name)
            raise unknown("setting", name, known)


def find_algorithm(algo: Algo) -> tuple[str, type[Trainable], Mapping[str, object]]:
    """Its name, its class, and the settings that go with the name."""
    kind: object = algo
    if isinstance(algo, str) and ":" in algo:
        module, _, attribute = algo.rpartition(":")
        try:
            kind = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UsageError(f"The algorithm {algo!r} cannot be imported: {error}.") from error
    elif isinstance(algo, str):
        if (name := algo.lower().replace("-", "_")) not in ALGORITHMS:
            raise UsageError(f"{unknown('algorithm', name, ALGORITHMS)} Name one of your own as module:Class.")
        return name, *ALGORITHMS[name]
    if not (isinstance(kind, type) and issubclass(kind, Trainable)):
        raise UsageError(f"algo must be a name, or a subclass of goalrl.agents.Algorithm, not {kind!r:.80}.")
    for name in set(kind.settings_type.names()) & {*RunSettings.names(), *HindsightSettings.names()}:
        raise UsageError(f"{kind.__name__} has a setting {name!r}, and so has the run or its buffer. Rename it.")
    names = (name for name, (known, _) in ALGORITHMS.items() if known is kind)
    inherited = (implied for base in kind.__mro__ for known, implied in ALGORITHMS.values() if known is base)
    return next(names, f"{kind.__module__}:{kind.__name__}"), kind, next(inherited, {})


def made_in_python(value: object) -> str | None:
    """What a record holds in place of a function, an object, a secret or a path, if `value` has such a thing."""
    found = re.search(r'"<?(<[^"<>]+>)>?"', json.dumps(value, default=str))
    return found and found[1]


def ask_again(stored: Mapping[str, object], source: object) -> None:
    """Refuse stored settings that stand for something which a run does not keep."""
    for name, value in stored.items():
        if thing := made_in_python(value):
            way = f"Pass {name}= again."
            if name == "env_kwargs" and isinstance(value, dict):
                keys = [key for key, item in value.items() if made_in_python(item)]
                name = f"the env's {' and '.join(keys) or 'arguments'}"
                way = f"Pass env_kwargs= again, or --env-kwargs {' '.join(f'{key}=...' for key in keys)}"
            raise UsageError(
                f"In {source}, {name} held {thing}. A run keeps no secret, no absolute path, and nothing that was "
                f"made in Python. {way}"
            )


def _pick(settings: Mapping[str, object], kind: type[Settings]) -> State:
    return {name: settings[name] for name in kind.names() if name in settings}


def run_settings(
    algo: Algo | None,
    preset: str | None,
    settings: Mapping[str, object],
    stored: State | None = None,
    *,
    offline: bool = False,
) -> RunSettings:
    """Those that are needed before there is an env. An algorithm may bring some, as Ape-X brings workers."""
    run = _choose(RunSettings, {} if algo is None else find_algorithm(algo)[2], stored, _with_preset(preset, settings))
    if not offline and run.updates is not None:
        raise UsageError("updates is the length of a run without an env. With one, give steps and updates_per_step.")
    if not offline:
        return run
    for name in settings.keys() & names_with(Role.ONLINE):
        way = "Give updates in its place" if name == "steps" else "Leave it out"
        raise UsageError(f"The setting {name!r} has no effect on a run without an env. {way}.")
    updates = _USUAL_UPDATES if run.updates is None else run.updates
    return dataclasses.replace(run, updates=updates, steps=updates, workers=0, ray_address=None)  # The loop's clock.


def make_plan(
    spec: EnvSpec,
    algo: Algo | None,
    preset: str | None,
    settings: Mapping[str, object],
    agent: Trainable | None = None,
    has_replay: bool = False,
    stored: State | None = None,
    offline: bool = False,
    usual: State | None = None,
) -> Plan:
    """`stored` holds the settings of a run that is resumed or started from. They fill in for those not named.

    `usual` are defaults that outrank those and a preset's, as far as the agent can still take them.
    """
    taken = {name: value for name, value in (usual or {}).items() if agent is None or name in names_with(Role.FEEDING)}
    named = _with_preset(preset, taken | dict(settings))
    if agent is None:
        name, kind, implied = find_algorithm(_usual_algorithm(spec) if algo is None else algo)
        agent_settings = _choose(kind.settings_type, implied, stored, named)
        if isinstance(agent_settings, AgentSettings):
            agent_settings = agent_settings.fitted_to(spec)
    else:
        agent_settings = _settings_of(agent, named, stored or {})
        name, kind, implied = find_algorithm(type(agent))

    replay_type = HindsightSettings if is_goal_space(spec.observation_space) else ReplaySettings
    replay = None if has_replay or kind.on_policy else _choose(replay_type, implied, stored, named)
    if offline and kind.on_policy:
        raise UsageError(f"{name} learns only from its own fresh episodes. For a dataset, use gciql, gcbc or crl.")
    plan = Plan(name, kind, run_settings(algo, preset, settings, stored, offline=offline), agent_settings, replay)
    if plan.run.realtime and kind.on_policy:
        raise UsageError(f"{name} must wait for its updates, so it cannot run in realtime. Use ddpg, sac or dqn.")
    for name in settings.keys() - plan.learning_settings().keys() - set(RunSettings.names()):
        raise UsageError(
            f"The setting {name!r} has no effect here: {_why_unused(name, plan, has_replay)}. Leave it out."
        )
    return plan


def _choose(
    kind: type[Chosen], implied: Mapping[str, object], stored: State | None, named: Mapping[str, object]
) -> Chosen:
    """The algorithm's settings, overridden by a stored run's, and then by the call's."""
    earlier = _pick(kind.as_before() | stored, kind) if stored else {}
    inherited = {name: value for name, value in earlier.items() if name not in named}
    ask_again(inherited, "the stored run")
    return kind(**_pick({**implied, **inherited, **named}, kind))


def _with_preset(preset: str | None, settings: Mapping[str, object]) -> dict[str, object]:
    if preset is not None and preset not in PRESETS:
        refuse_removed(f"preset={preset}")
        raise unknown("preset", preset, PRESETS)
    return {**PRESETS.get(preset or "", {}), **settings}


def _usual_algorithm(spec: EnvSpec) -> str:
    """On an env. A dataset has its own."""
    if describe_actions(spec.action_space, "goalrl").discrete:
        return "dqn"
    return "ddpg" if is_goal_space(spec.observation_space) else "sac"


def _settings_of(agent: Trainable, named: Mapping[str, object], stored: State) -> Settings:
    """A built agent's own, but for how it is fed, and for what a stored run did without and nobody has asked for."""
    if not isinstance(agent, Trainable):
        raise UsageError(
            f"agent must be one of goalrl.agents, not {agent!r}. Subclass goalrl.agents.Algorithm, "
            "or train an agent of another kind with goalrl.run.train_loop."
        )
    kind, own, feeding = type(agent.settings), agent.settings.as_dict(), names_with(Role.FEEDING)
    wanted = kind(**_pick(own | {name: stored[name] for name in feeding & stored.keys()} | dict(named), kind))
    for name, value in wanted.as_dict().items():
        if value != own[name] and name not in feeding:
            raise UsageError(f"The agent is already built. Pass {name} to {type(agent).__name__}(...), not to train.")
    later = _pick(later_settings(own) | kind.as_before(), kind) if stored else {}
    is_unasked = {field.name: own[field.name] == field.default for field in dataclasses.fields(kind)}
    kept = {name: value for name, value in later.items() if is_unasked[name] and stored.get(name, value) == value}
    return dataclasses.replace(wanted, **kept)


def _why_unused(name: str, plan: Plan, has_replay: bool) -> str:
    if name not in HindsightSettings.names():
        owners = [algo for algo, (kind, _) in ALGORITHMS.items() if name in kind.settings_type.names()]
        return f"it belongs to {', '.join(owners)}, and the algorithm is {plan.algo}"
    if has_replay:
        return "it belongs to the buffer, which is already built"
    return f"{plan.algo} keeps no replay buffer" if plan.replay is None else "the env has no goals"
