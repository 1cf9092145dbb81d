"""`goalrl.train`: finds a run's origin, opens its source, plans and builds it, and hands it to the loop."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from goalrl.agents import Algorithm
from goalrl.agents.core.off_policy import Explorers
from goalrl.goals.functions import GoalCallable
from goalrl.privacy import hidden
from goalrl.replay.datasets.roles import Columns
from goalrl.rows import State
from goalrl.run import Logger, LoopArgs, LoopState, Replay, default_logger, train_loop
from goalrl.settings import Role, is_sequence
from goalrl.stored.storage import superseded
from goalrl.training.building import AgentSupply, Built, build, open_source, plan_run
from goalrl.training.origin import Call, Origin, find_origin
from goalrl.training.plan import names_with
from goalrl.training.presets import Algo, Trainable
from goalrl.training.records import Source
from goalrl.training.scheduled_evaluation import BEST
from goalrl.training.sources import Callback


@dataclass(frozen=True)
class Run:
    """What `train` gives. `steps` and `seconds` cover all resumes; `seconds` leaves out evaluation.

    Without an env, `steps` counts updates.
    """

    agent: Any
    policy: Any
    replay: Any
    steps: int
    seconds: float
    settings: State


def train(
    env: object = None,
    *,
    dataset: object = None,
    columns: Columns | None = None,
    algo: Algo | None = None,
    backend: str | None = None,
    logdir: str | os.PathLike[str] | None = None,
    from_checkpoint: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    agent: Trainable | None = None,
    replay: Replay | None = None,
    policy: object = None,
    qf: object = None,
    value_function: object = None,
    explorers: Explorers | None = None,
    encoder: object = None,
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
    relabel_fn: GoalCallable | None = None,
    demonstrations: object = None,
    eval_env: object = None,
    callback: Callback | Sequence[Callback] | None = None,
    logger: Logger | Sequence[Logger] | None = None,
    **settings: object,
) -> Run:
    """Train on an env id, an env, a vector env, or a function that makes one; or, for `updates`, on a `dataset` alone.

    Without `algo` the spaces decide, and without `backend` it is PyTorch if that is installed. The same call on
    the same `logdir` resumes, and so does `logdir` without an env; with no `logdir`, nothing is written.
    `from_checkpoint` starts a new run from another's agent. Pass a built `agent` and `replay`, or only the networks,
    to replace the defaults. A `callback` is called after each round, and stops the run by returning True. The other
    keywords, `steps` and `seed` among them, are listed by `goalrl train --help`.

    `columns` says what is what in a dataset or demonstrations, where their format does not. `encoder` is a pretrained
    module or function from images to features, which stays frozen.
    """
    origin = find_origin(Call(**locals()))
    with ExitStack() as stack:
        source = open_source(origin, stack)
        plan = plan_run(origin, source)
        built = build(origin, source, plan)
        state = _run_loop(origin, source, built)
    return Run(built.agent, built.agent.policy_network, built.replay, state.steps, state.seconds, built.record)


def _run_loop(origin: Origin, source: Source, built: Built) -> LoopState:
    call, folder, run = origin.call, origin.folder, built.plan.run
    schedule = source.assign(call.eval_env, folder, built.agent.policy_network)
    args = LoopArgs(
        **{name: getattr(run, name) for name in run.names(Role.LOOP)},
        **_feeding(built.agent),
        steps=0 if schedule and schedule.stopped_on_target() else run.steps,
        logdir=folder,
        record=hidden(built.record, folder),
        identity=built.identity | source.fingerprint(folder),
        callbacks=source.callbacks(as_list(call.callback)),
        close_envs=bool(run.workers),
    )
    if origin.is_from_record and run.steps and not args.steps:
        warnings.warn("The run has met its target_success. To train on, raise that or make it None.", stacklevel=3)

    def make_logger() -> Logger:
        if folder and not origin.resumed and (folder / BEST).exists():  # By now the run is accepted, and has the lock.
            (folder / BEST).rename(superseded(folder / BEST))
        extra, unit = [*as_list(schedule), *as_list(call.logger)], "updates" if call.is_offline else "steps"
        return default_logger(folder, run.steps, progress=run.progress, extra=extra, unit=unit)

    return train_loop(AgentSupply(built.agent), lambda: built.replay, source.for_training(), make_logger, args)


def as_list(given: object) -> list[Any]:
    return list(given) if is_sequence(given) else [] if given is None else [given]


def _feeding(agent: Trainable) -> State:
    """How often the agent is trained, and on what."""
    if not isinstance(agent, Algorithm):
        return {"batch_size": getattr(agent.settings, "rollouts", 1), "batch_length": agent.window}
    feeding = {name: getattr(agent.settings, name) for name in names_with(Role.FEEDING) - {"pretrain_updates"}}
    return {**feeding, "batch_length": agent.window}
