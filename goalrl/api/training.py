"""`goalrl.train`: builds the parts of a run and hands them to the loop."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goalrl.api import building, records
from goalrl.api.plan import Plan, check_names, make_plan, run_settings
from goalrl.api.sources import EnvSource
from goalrl.errors import UsageError
from goalrl.goals.functions import GoalCallable
from goalrl.networks.backends import choose_backend
from goalrl.run import Logger, LoopArgs, LoopState, default_logger, train_loop


@dataclass(frozen=True)
class Run:
    """What `train` gives. `steps` and `seconds` cover all resumes; `seconds` leaves out evaluation."""

    agent: Any
    policy: Any
    replay: Any
    steps: int
    seconds: float
    settings: dict[str, Any]


def train(
    env: object,
    *,
    algo: str | None = None,
    backend: str | None = None,
    logdir: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    agent: Any = None,
    replay: Any = None,
    policy: object = None,
    qf: object = None,
    value_function: object = None,
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
    demonstrations: object = None,
    eval_env: object = None,
    callback: Callable[[LoopState], object] | None = None,
    logger: Logger | None = None,
    **settings: object,
) -> Run:
    """Train on an env id, an env, a vector env, or a function that makes one.

    Without `algo` the spaces decide, and without `backend` it is PyTorch if that is installed. The same call on
    the same `logdir` resumes; without one, nothing is written. Pass a built `agent` and `replay`, or only the
    networks, to replace the defaults. `callback` is called after each round, and stops the run by returning
    True. The other keywords, `steps` and `seed` among them, are listed by `goalrl train --help`.
    """
    check_names(settings, others=tuple(train.__kwdefaults__ or ()))
    given = {"policy": policy, "qf": qf, "value_function": value_function}
    networks = {name: network for name, network in given.items() if network is not None}
    functions = {"reward_fn": reward_fn, "terminal_fn": terminal_fn}
    built = {"agent": agent, "replay": replay, **networks, **functions}
    _refuse_with("agent", agent, {"algo": algo, "preset": preset, **networks})
    _refuse_with("replay", replay, functions)
    if backend is not None:
        choose_backend(backend)
    folder = Path(logdir).expanduser() if logdir else None
    resumed = records.of_resumed_run(folder)
    parts = records.name_demonstrations(demonstrations, resumed) | records.name_parts(eval_env=eval_env, **built)

    with ExitStack() as stack:
        source = EnvSource(env, run_settings(algo, preset, settings), stack)
        plan = make_plan(source.spec, algo, preset, settings, agent, has_replay=replay is not None, resumed=resumed)
        run = plan.run
        own_replay = building.settings_of(replay)
        building.check_hindsight(source, plan, replay, functions)
        agent = building.make_agent(source.spec, plan, backend, networks, agent)
        replay = building.make_replay(source, plan, agent, replay)
        if resumed is None:
            _warn_of_restart(agent)
            building.add_demonstrations(agent, replay, plan, demonstrations)

        schedule = source.assign(eval_env, folder, agent.policy_network)
        record = records.settings_record(env, plan, getattr(agent, "backend_name", None)) | parts
        args = LoopArgs(
            **{name: getattr(run, name) for name in _PASSED_ON},
            steps=0 if schedule and schedule.stopped_on_target() else run.steps,
            **_feeding(plan, agent),
            logdir=folder,
            record=record,
            identity=records.identity(source, plan, functions | own_replay | records.architectures(agent))
            | source.fingerprint(folder, resumes=resumed is not None),
            callbacks=source.callbacks(callback),
            close_envs=bool(run.workers),
        )
        extra = [one for one in (schedule, logger) if one is not None]
        state = train_loop(
            building.AgentSupply(agent),
            lambda: replay,
            source.for_training(),
            lambda: default_logger(folder, run.steps, progress=run.progress, extra=extra),
            args,
        )
    return Run(agent, agent.policy_network, replay, state.steps, state.seconds, record)


_PASSED_ON = ("seed", "envs", "workers", "ray_address", "overlap", "save_every")


def _refuse_with(name: str, part: object, others: Mapping[str, object]) -> None:
    clashes = [key for key, value in others.items() if value is not None]
    if part is not None and clashes:
        raise UsageError(
            f"{name} is already built, so {' and '.join(clashes)} would have no effect. Pass one or the other."
        )


def _warn_of_restart(agent: Any) -> None:
    """A loop of short calls on one agent would otherwise spend all its steps on warm-ups."""
    if not agent.on_policy and agent.step and agent.settings.warmup_steps:
        warnings.warn(
            f"The agent has been trained before, but this is a new run: it starts with {agent.settings.warmup_steps} "
            "steps of random actions and no updates, and the same seed gives the same episodes again. To continue "
            "a run, give it a logdir and a larger steps; or else pass warmup_steps=0 and another seed.",
            stacklevel=3,
        )


def _feeding(plan: Plan, agent: Any) -> dict[str, Any]:
    """How often the agent is trained, and on what."""
    settings = plan.agent
    if agent.on_policy:
        return {"batch_size": getattr(settings, "rollouts", 1), "batch_length": agent.window}
    return {
        "batch_size": settings.batch_size,
        "batch_length": agent.window,
        "train_ratio": settings.updates_per_step * settings.batch_size * agent.window,
        "warmup_steps": settings.warmup_steps,
    }
