"""Sorts the keywords of `goalrl.train` into the settings of the run, the buffer and the agent."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from goalrl.agents.settings import AgentSettings
from goalrl.api.presets import ALGORITHMS, PRESETS
from goalrl.errors import UsageError, unknown
from goalrl.goals.fields import is_goal_space
from goalrl.goals.strategies import StrategyMix
from goalrl.networks.actions import describe_actions
from goalrl.settings import Settings, setting
from goalrl.spec import EnvSpec

FREE_TO_CHANGE = ("device", "devices", "threads", "precision")
"""Settings of an agent that may differ when a run resumes."""
_FEEDING = ("batch_size", "updates_per_step", "warmup_steps")
"""Settings of an agent that `train` may override on one that is already built."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    steps: int = setting(100_000, "Env steps in the whole run, over all its resumes")
    seed: int = setting(0, "Seeds the networks, the buffer, exploration and the envs", high=2**32 - 1)
    env_kwargs: Mapping[str, Any] | None = setting(None, "Arguments of the env's constructor")
    max_episode_length: int | None = setting(None, "Time limit in steps; None for the env's own", low=1)
    envs: int = setting(1, "Envs that are stepped together, in each worker if there are any", low=1)
    workers: int = setting(0, "Ray actors that collect while the learner trains")
    ray_address: str | None = setting(None, "The Ray cluster to join; None starts a local one")
    overlap: bool = setting(False, "Update in a second thread while the envs step; changes no result")
    eval_every: int | None = setting(2500, "Steps between evaluations; a logdir adds a last one. None for never", low=1)
    eval_episodes: int | None = setting(None, "Episodes in each; None for 20, or 100 with target_success", low=1)
    target_success: float | None = setting(None, "Stop when an evaluation reaches this success rate", high=1)
    save_every: float | None = setting(300.0, "Seconds between checkpoints; None for only the first and last")
    progress: bool = setting(True, "Show progress on stderr")
    check: bool = setting(True, "Play a few steps first, to find what would break hindsight")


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
    rarity_limit: float = setting(1.0, "Among those, the most weight for an unusual movement; 1 for none", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        StrategyMix(self.strategy)  # Refuses a wrong one.


SETTINGS_TYPES: tuple[Any, ...] = (
    RunSettings,
    HindsightSettings,
    *(agent.settings_type for agent, _ in ALGORITHMS.values()),
)


@dataclass(frozen=True)
class Plan:
    """Every setting of a run, checked. `replay` is None for an on-policy agent, or a buffer of the user's."""

    algo: str
    agent_type: Any
    run: RunSettings
    agent: Any
    replay: ReplaySettings | None

    def learning_settings(self) -> dict[str, Any]:
        return self.agent.as_dict() | (self.replay.as_dict() if self.replay else {})


def check_names(settings: Mapping[str, Any], others: tuple[str, ...] = ()) -> None:
    """Refuse a keyword that no algorithm knows, before any env is made."""
    known = {name for kind in SETTINGS_TYPES for name in kind.names()}.union(others)
    for name in settings:
        if name not in known:
            raise unknown("setting", name, known)


def _pick(settings: Mapping[str, Any], kind: type[Settings]) -> dict[str, Any]:
    return {name: settings[name] for name in kind.names() if name in settings}


def run_settings(algo: str | None, preset: str | None, settings: Mapping[str, Any]) -> RunSettings:
    """Those that are needed before there is an env. An algorithm may bring some, as Ape-X brings workers."""
    return RunSettings(**_pick(_with_implied(algo, preset, settings), RunSettings))


def make_plan(
    spec: EnvSpec,
    algo: str | None,
    preset: str | None,
    settings: Mapping[str, Any],
    agent: Any = None,
    has_replay: bool = False,
    resumed: Mapping[str, Any] | None = None,
) -> Plan:
    """`resumed` is the record of the run that is to go on, if there is one."""
    if agent is None:
        algo = _usual_algorithm(spec) if algo is None else _known_algorithm(algo)
        agent_type, chosen = ALGORITHMS[algo][0], _with_implied(algo, preset, settings)
        agent_settings = agent_type.settings_type(**_pick(chosen, agent_type.settings_type))
        if isinstance(agent_settings, AgentSettings):
            agent_settings = agent_settings.fitted_to(spec)
    else:
        agent_type, chosen = type(agent), dict(settings)
        algo = next((name for name, (kind, _) in ALGORITHMS.items() if kind is agent_type), agent_type.__name__)
        agent_settings = _settings_of(agent, chosen)
        for name, value in _implied_by(agent_type).items():  # A stored run keeps what it began with.
            chosen.setdefault(name, (resumed or {}).get(name, value))

    replay_type = HindsightSettings if is_goal_space(spec.observation_space) else ReplaySettings
    replay = None if has_replay or agent_type.on_policy else replay_type(**_pick(chosen, replay_type))
    plan = Plan(algo, agent_type, RunSettings(**_pick(chosen, RunSettings)), agent_settings, replay)
    for name in settings.keys() - plan.learning_settings().keys() - set(RunSettings.names()):
        raise UsageError(
            f"The setting {name!r} has no effect here: {_why_unused(name, plan, has_replay)}. Leave it out."
        )
    return plan


def _with_implied(algo: str | None, preset: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The algorithm's settings, overridden by the preset's and then by the user's."""
    if preset is not None and preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    implied = {} if algo is None else ALGORITHMS[_known_algorithm(algo)][1]
    return {**implied, **PRESETS.get(preset or "", {}), **settings}


def _implied_by(agent_type: type) -> Mapping[str, Any]:
    """The settings that go with the first name of this class, or of its nearest ancestor that has one."""
    return next((implied for base in agent_type.__mro__ for kind, implied in ALGORITHMS.values() if kind is base), {})


def _known_algorithm(algo: str) -> str:
    if (name := str(algo).lower().replace("-", "_")) not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return name


def _usual_algorithm(spec: EnvSpec) -> str:
    if describe_actions(spec.action_space, "goalrl").discrete:
        return "dqn"
    return "ddpg" if is_goal_space(spec.observation_space) else "sac"


def _settings_of(agent: Any, settings: Mapping[str, Any]) -> Any:
    if not isinstance(getattr(agent, "settings", None), Settings):
        raise UsageError(
            f"agent must be one of goalrl.agents, not {agent!r}. Train an agent of your own with goalrl.run.train_loop."
        )
    wanted = dataclasses.replace(agent.settings, **_pick(settings, type(agent.settings)))
    for name, value in wanted.as_dict().items():
        if name not in _FEEDING and value != getattr(agent.settings, name):
            raise UsageError(f"The agent is already built. Pass {name} to {type(agent).__name__}(...), not to train.")
    return wanted


def _why_unused(name: str, plan: Plan, has_replay: bool) -> str:
    if name not in HindsightSettings.names():
        owners = [algo for algo, (kind, _) in ALGORITHMS.items() if name in kind.settings_type.names()]
        return f"it belongs to {', '.join(owners)}, and the algorithm is {plan.algo}"
    if has_replay:
        return "it belongs to the buffer, which is already built"
    return f"{plan.algo} keeps no replay buffer" if plan.replay is None else "the env has no goals"
