"""The defaults of a run with many envs, whose steps cost little beside an update."""

import dataclasses
from collections.abc import Container
from typing import TypeVar

from goalrl.agents.core.on_policy import OnPolicySettings
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.rows import State
from goalrl.settings import Settings
from goalrl.spec import EnvSpec
from goalrl.training.plan import VECTOR_ENVS, Plan

Chosen = TypeVar("Chosen", bound=Settings)
FEW_ENVS = 32
"""Up to this many, the defaults are those of one."""
_UPDATES_IN_A_ROUND = 16
_LARGEST_BATCH = 4096
"""For a GPU. On a CPU, a larger batch costs more time than it saves."""
_LONGEST_WARMUP = 50
"""In rounds."""
_GROWING_WITH_STEPS = ("steps", "eval_every", "epsilon_steps")
_FITTED = ("updates_per_step", "batch_size", "warmup_steps", "rollouts", *_GROWING_WITH_STEPS)


def inherited(stored: State, record: State, envs: int) -> tuple[State, State]:
    """The `stored` settings that a warm start on that many envs takes, and those of them that are not to be fitted."""
    before = max(int(record.get(VECTOR_ENVS) or record.get("envs") or 1), FEW_ENVS)
    if before == max(envs, FEW_ENVS):
        return stored, stored
    others = {name: value for name, value in stored.items() if name not in _FITTED}
    return stored if before == FEW_ENVS else others, others


def fitted_to_envs(plan: Plan, spec: EnvSpec, envs: int, chosen: Container[str]) -> Plan:
    """The plan for that many envs in a round. The settings in `chosen` stay as they are."""
    agent = plan.agent
    if envs <= FEW_ENVS:
        return plan
    if isinstance(agent, AlgorithmSettings):
        is_on_cpu = all(device.startswith("cpu") for device in agent.devices or [agent.device])
        agent = _changed(
            agent,
            chosen,
            updates_per_step=max(agent.updates_per_step * _UPDATES_IN_A_ROUND / envs, 1e-6),
            batch_size=agent.batch_size if is_on_cpu else max(agent.batch_size, min(envs, _LARGEST_BATCH)),
        )
        slowing = _usual(agent, "updates_per_step") / agent.updates_per_step
    elif isinstance(agent, OnPolicySettings):  # Rollouts that had to wait for a later batch would be stale.
        agent = _changed(agent, chosen, rollouts=max(agent.rollouts, envs))
        slowing = agent.rollouts / _usual(agent, "rollouts")
        agent = _changed(agent, chosen, **_scaled(agent, ("batch_size",), min(slowing, envs / FEW_ENVS)))
    else:
        return plan
    # A run keeps its number of updates, and so do the stretches between its evaluations.
    factor = min(slowing, envs / _UPDATES_IN_A_ROUND)
    run, agent = (_changed(each, chosen, **_scaled(each, _GROWING_WITH_STEPS, factor)) for each in (plan.run, agent))
    if isinstance(agent, AlgorithmSettings) and agent.warmup_steps:
        warmup = min(envs * min(spec.max_episode_length or _LONGEST_WARMUP, _LONGEST_WARMUP), run.steps // 2)
        agent = _changed(agent, chosen, warmup_steps=max(agent.warmup_steps, warmup))
    return dataclasses.replace(plan, run=run, agent=agent)


def _usual(settings: Settings, name: str) -> float:
    return getattr(type(settings), name)


def _scaled(settings: Settings, names: tuple[str, ...], factor: float) -> dict[str, int]:
    return {name: round(value * max(factor, 1)) for name in names if (value := getattr(settings, name, None))}


def _changed(settings: Chosen, chosen: Container[str], **values: float) -> Chosen:
    return dataclasses.replace(settings, **{name: value for name, value in values.items() if name not in chosen})
