"""`goalrl.train`: builds the parts of a run and hands them to the loop."""

import dataclasses
import importlib.util
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goalrl.agents import Algorithm
from goalrl.agents.off_policy import Explorers
from goalrl.agents.settings import SHAPING
from goalrl.api import building, records
from goalrl.api.datasets import DatasetSource, open_dataset, usual_eval_env
from goalrl.api.fingerprints import digest
from goalrl.api.plan import Plan, check_names, make_plan, run_settings
from goalrl.api.presets import Algo, Trainable
from goalrl.api.scheduled_evaluation import BEST
from goalrl.api.sources import Callback, EnvSource
from goalrl.api.stored import StoredRun
from goalrl.errors import UsageError
from goalrl.goals.functions import GoalCallable
from goalrl.networks.backends import FRAMEWORKS, choose_backend
from goalrl.privacy import hidden
from goalrl.run import Logger, LoopArgs, Replay, default_logger, train_loop
from goalrl.settings import is_sequence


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
    settings: dict[str, Any]


def train(
    env: object = None,
    *,
    dataset: object = None,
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
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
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
    """
    settings.pop(records.CHANGES, None)  # `Run.settings` has it.
    check_names(settings, tuple(train.__kwdefaults__ or ()), type(agent) if isinstance(agent, Algorithm) else algo)
    given = {"policy": policy, "qf": qf, "value_function": value_function, "explorers": explorers}
    parts = {name: part for name, part in given.items() if part is not None}
    functions = {"reward_fn": reward_fn, "terminal_fn": terminal_fn}
    _refuse_with("agent", agent, {"algo": algo, "preset": preset, **parts})
    _refuse_with("replay", replay, functions)
    if backend is not None:
        choose_backend(backend)
    folder = Path(logdir).expanduser().absolute() if logdir else None
    resumed = StoredRun.resumed_in(folder)
    origin = StoredRun(from_checkpoint) if from_checkpoint and not resumed else None
    is_from_record = env is None and (dataset is None or bool(resumed and resumed.record))
    offline = env is None and ("updates" in resumed.record if resumed and is_from_record else dataset is not None)
    if env is None and dataset is not None and not offline and "updates" in settings:
        raise UsageError(f"{logdir} holds a run on an env. For a run on a dataset alone, use another logdir.")
    if is_from_record:
        env, backend = None if offline else _recorded_env(resumed, logdir), backend or _recorded_backend(resumed)
    if offline:
        _refuse_beside_dataset(replay=replay, demonstrations=demonstrations, explorers=explorers)
        dataset = resumed.take("dataset") if resumed and dataset is None else dataset
        eval_env = usual_eval_env(dataset) if eval_env is None else eval_env
    if resumed:
        resumed.require({"explorers": explorers, **({"replay": replay, **functions} if is_from_record else {})})
    if resumed and is_from_record:
        eval_env = resumed.take("eval_env") if eval_env is None else eval_env
    takes_arguments = isinstance(made := eval_env if offline else env, str) or callable(made)
    if resumed:
        resumed.check_origin(from_checkpoint)
        settings = resumed.completed(settings, preset, takes_arguments=takes_arguments)
    earlier = resumed or origin
    stored = earlier.settings(settings, task=bool(resumed), everything=is_from_record) if earlier else None
    if stored and not isinstance(made, str):
        stored.pop("env_kwargs", None)
    if earlier and earlier.record and algo is None and agent is None:
        algo = earlier.algo()

    with ExitStack() as stack:
        run = run_settings(algo, preset, settings, stored, offline=offline)
        source = DatasetSource(dataset, eval_env, run, stack) if offline else EnvSource(env, run, stack)
        if origin:
            origin.check_spaces(source.spec)
        plan = make_plan(source.spec, algo, preset, settings, agent, replay is not None, stored, offline)
        beside = {"demonstrations": demonstrations, "dataset": None if offline else dataset}
        recordings = {key: open_dataset(each) for key, each in beside.items() if each is not None and not resumed}
        plan = building.with_room_for(recordings, source.spec, plan)
        run, own_replay = plan.run, building.settings_of(replay)
        building.check_hindsight(source, plan, replay, functions)
        building.seed_everything(run.seed, backend)
        if agent is None and earlier and (origin or is_from_record or "from_checkpoint" in earlier.record):
            parts = earlier.networks(source.spec, backend, parts)
        names = {"dataset": source.recording.name} if isinstance(source, DatasetSource) else {}
        for key, each in () if offline else beside.items():
            names |= records.name_episodes(key, each, resumed)
            if resumed:
                records.refuse_other_episodes(key, each, resumed, source.spec)
        names |= records.name_parts(eval_env=eval_env, agent=agent, replay=replay, **parts, **functions)
        if start := resumed.record.get("from_checkpoint") if resumed else from_checkpoint:
            names["from_checkpoint"] = str(start)
        if agent is None:
            agent = building.new_agent(source.spec, plan, backend, parts)
        else:
            agent = building.adopt_agent(source.spec, plan, backend, agent)
        if origin:
            _start_from(origin, agent, plan)
        buffer = building.make_replay(source, plan, agent, replay)
        if not resumed:
            _warn_of_idleness(agent, plan)
            building.add_episodes(agent, buffer, plan, recordings)

        plan = dataclasses.replace(plan, agent=agent.settings)
        schedule = source.assign(eval_env, folder, agent.policy_network)
        record = records.settings_record(env, plan, getattr(agent, "backend_name", None))
        record |= records.true_shapes(agent) | names | records.rate_changes(plan, resumed)
        args = LoopArgs(
            **{name: getattr(run, name) for name in _PASSED_ON},
            steps=0 if schedule and schedule.stopped_on_target() else run.steps,
            **_feeding(agent),
            logdir=folder,
            record=hidden(record, folder),
            identity=records.identity(source, plan, functions | own_replay | records.architectures(agent))
            | source.fingerprint(folder, resumes=resumed is not None)
            | {f"the {key}": digest(each, source.spec) for key, each in recordings.items() if folder},
            callbacks=source.callbacks(as_list(callback)),
            close_envs=bool(run.workers),
        )
        if is_from_record and not args.steps:
            warnings.warn("The run has met its target_success. To train on, raise that or make it None.", stacklevel=2)
        extra, unit = [*as_list(schedule), *as_list(logger)], "updates" if offline else "steps"

        def make_logger() -> Logger:
            if folder and not resumed:  # By now the run is accepted, and holds the folder.
                _set_aside(folder / BEST)
            return default_logger(folder, run.steps, progress=run.progress, extra=extra, unit=unit)

        state = train_loop(
            building.AgentSupply(agent),
            lambda: buffer,
            source.for_training(),
            make_logger,
            args,
        )
    return Run(agent, agent.policy_network, buffer, state.steps, state.seconds, record)


_PASSED_ON = ("seed", "envs", "workers", "ray_address", "save_every", "log_every_steps")


def _set_aside(path: Path) -> None:
    if path.exists():
        names = (path.with_suffix(f".superseded-{count}") for count in itertools.count(1))
        path.rename(next(name for name in names if not name.exists()))


def _refuse_with(name: str, part: object, others: Mapping[str, object]) -> None:
    clashes = [key for key, value in others.items() if value is not None]
    if part is not None and clashes:
        raise UsageError(
            f"{name} is already built, so {' and '.join(clashes)} would have no effect. Pass one or the other."
        )


def _refuse_beside_dataset(**parts: object) -> None:
    for name in (name for name, part in parts.items() if part is not None):
        raise UsageError(f"{name} has no effect on a run without an env. Give all the episodes as dataset.")


def as_list(given: object) -> list[Any]:
    return list(given) if is_sequence(given) else [] if given is None else [given]


def _recorded_env(resumed: StoredRun | None, logdir: object) -> str:
    if resumed is None:
        lack = f"{logdir} holds no run to resume" if logdir else "There is no logdir to resume"
        raise UsageError(
            f"{lack}. Name an env or a dataset to train on, as in: goalrl train FetchReach-v4 --steps 4000"
        )
    if not (env := resumed.take("env")):
        raise UsageError(f"{logdir} was trained on an env that was made in Python. Pass that env again.")
    return env


def _recorded_backend(resumed: StoredRun | None) -> str | None:
    """The one that trained the run, if it is installed here."""
    name = resumed.take("backend") if resumed else None
    return name if name in FRAMEWORKS and importlib.util.find_spec(FRAMEWORKS[name]) else None


def _start_from(origin: StoredRun, agent: Trainable, plan: Plan) -> None:
    settings = records.settings_record(None, plan, None)
    for name in (*SHAPING, "critic_hidden_sizes", "normalize"):
        if (stored := origin.identity.get(name, settings.get(name))) != settings.get(name):
            raise UsageError(
                f"The networks in {origin.path} have {name}={stored!r}, which cannot change. Leave it out."
            )
    origin.check_networks(records.architectures(agent))
    agent.start_from(origin.state)


def _warn_of_idleness(agent: Trainable, plan: Plan) -> None:
    """Of a run that would spend its steps without learning, as a loop of short calls on one agent does."""
    if not isinstance(agent, Algorithm) or plan.run.updates is not None:
        return
    settings = agent.settings
    if agent.step and settings.warmup_steps:
        warnings.warn(
            f"The agent has been trained before, but this is a new run: it starts with {settings.warmup_steps} "
            "steps of random actions and no updates, and the same seed gives the same episodes again. To continue "
            "a run, give it a logdir and a larger steps; or else pass warmup_steps=0 and another seed.",
            stacklevel=3,
        )
    if settings.warmup_steps < plan.run.steps < settings.batch_size:
        warnings.warn(
            f"Updates begin once the buffer holds a batch, and {plan.run.steps:,} steps do not fill one of "
            f"{settings.batch_size:,}. Lower batch_size, or raise steps.",
            stacklevel=3,
        )


def _feeding(agent: Trainable) -> dict[str, Any]:
    """How often the agent is trained, and on what."""
    if not isinstance(agent, Algorithm):
        return {"batch_size": getattr(agent.settings, "rollouts", 1), "batch_length": agent.window}
    feeding = {name: getattr(agent.settings, name) for name in ("batch_size", "updates_per_step", "warmup_steps")}
    return {**feeding, "batch_length": agent.window}
