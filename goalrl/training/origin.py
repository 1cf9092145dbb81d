"""Where a run comes from: a call of `train`, completed by the stored run that it resumes or starts from."""

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from goalrl.agents import Algorithm
from goalrl.agents.core.off_policy import Explorers
from goalrl.errors import UsageError
from goalrl.goals.functions import GoalCallable
from goalrl.networks.compute.backends import FRAMEWORKS, choose_backend
from goalrl.replay.datasets.roles import Columns
from goalrl.rows import State
from goalrl.run import Replay
from goalrl.training.datasets import usual_eval_env
from goalrl.training.plan import NOTES, check_names
from goalrl.training.presets import Algo, Trainable
from goalrl.training.stored import StoredRun

PARTS = ("policy", "qf", "value_function", "explorers", "encoder")
"""What the constructors of agents take besides settings."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Call:
    """The arguments of `train`."""

    env: object = None
    dataset: object = None
    columns: Columns | None = None
    algo: Algo | None = None
    backend: str | None = None
    logdir: str | os.PathLike[str] | None = None
    from_checkpoint: str | os.PathLike[str] | None = None
    preset: str | None = None
    agent: Trainable | None = None
    replay: Replay | None = None
    policy: object = None
    qf: object = None
    value_function: object = None
    explorers: Explorers | None = None
    encoder: object = None
    reward_fn: GoalCallable | None = None
    terminal_fn: GoalCallable | None = None
    relabel_fn: GoalCallable | None = None
    demonstrations: object = None
    eval_env: object = None
    callback: object = None
    logger: object = None
    settings: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def keywords(cls) -> list[str]:
        """Those that are no settings."""
        return [each.name for each in fields(cls) if each.name != "settings"]

    def given(self, *names: str) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def functions(self) -> dict[str, GoalCallable | None]:
        return {"reward_fn": self.reward_fn, "terminal_fn": self.terminal_fn, "relabel_fn": self.relabel_fn}

    @property
    def is_offline(self) -> bool:
        return self.env is None

    @property
    def episodes(self) -> dict[str, object]:
        """The recorded episodes that join an env's in the buffer, by their keyword."""
        return {} if self.is_offline else self.given("demonstrations", "dataset")


@dataclass(frozen=True)
class Origin:
    """A run is new, `resumed`, or has another as its warm `start`. `stored` has the settings that it takes from it."""

    call: Call
    folder: Path | None
    resumed: StoredRun | None = None
    start: StoredRun | None = None
    stored: State | None = None
    is_from_record: bool = False
    """Whether the call named no env, so that all it leaves out is as it was."""


def find_origin(call: Call) -> Origin:
    call = replace(call, settings={name: value for name, value in call.settings.items() if name not in NOTES})
    _check_call(call)
    folder = Path(call.logdir).expanduser().absolute() if call.logdir else None
    if resumed := StoredRun.resumed_in(folder):
        return _resuming(call, resumed)
    if call.env is None and call.dataset is None:
        lack = f"{call.logdir} holds no run to resume" if call.logdir else "There is no logdir to resume"
        raise UsageError(
            f"{lack}. Name an env or a dataset to train on, as in: goalrl train FetchReach-v4 --steps 4000"
        )
    if call.given("columns") and not call.given("dataset", "demonstrations"):
        raise UsageError("columns has no effect without a dataset or demonstrations. Leave it out.")
    call = _for_a_dataset(call) if call.is_offline else call
    if not call.from_checkpoint:
        return Origin(call, folder)
    start = StoredRun(call.from_checkpoint)
    return Origin(_with_algorithm(call, start), folder, start=start, stored=start.settings(call.settings))


def _check_call(call: Call) -> None:
    check_names(call.settings, Call.keywords(), type(call.agent) if isinstance(call.agent, Algorithm) else call.algo)
    for name, others in {"agent": ("algo", "preset", *PARTS), "replay": tuple(call.functions)}.items():
        if call.given(name) and (clashes := call.given(*others)):
            raise UsageError(
                f"{name} is already built, so {' and '.join(clashes)} would have no effect. Pass one or the other."
            )
    if call.backend is not None:
        choose_backend(call.backend)


def _resuming(call: Call, run: StoredRun) -> Origin:
    run.check_origin(call.from_checkpoint)
    if is_from_record := call.env is None and (call.dataset is None or bool(run.record)):
        call = _from_record(call, run)
    call = _for_a_dataset(call) if call.is_offline else call
    call = call if call.given("columns") else replace(call, columns=run.record.get("columns"))
    run.require({"encoder": call.encoder, "explorers": call.explorers})

    env = call.eval_env if call.is_offline else call.env
    named = run.completed(call.settings, call.preset, takes_arguments=isinstance(env, str) or callable(env))
    stored = run.settings(named, task=True, everything=is_from_record)
    if not isinstance(env, str):
        stored.pop("env_kwargs", None)
    return Origin(_with_algorithm(replace(call, settings=named), run), run.path, run, None, stored, is_from_record)


def _from_record(call: Call, run: StoredRun) -> Call:
    if "updates" in run.record:
        call = call if call.given("dataset") else replace(call, dataset=run.take("dataset"))
        call = _for_a_dataset(call)
    elif call.given("dataset") and "updates" in call.settings:
        raise UsageError(f"{call.logdir} holds a run on an env. For a run on a dataset alone, use another logdir.")
    elif env := run.take("env"):
        call = replace(call, env=env)
    else:
        raise UsageError(f"{call.logdir} was trained on an env that was made in Python. Pass that env again.")
    run.require({"replay": call.replay, **call.functions})
    backend = run.take("backend")
    is_installed = backend in FRAMEWORKS and importlib.util.find_spec(FRAMEWORKS[backend])
    eval_env = run.take("eval_env") if call.eval_env is None else call.eval_env
    return replace(call, backend=call.backend or (backend if is_installed else None), eval_env=eval_env)


def _for_a_dataset(call: Call) -> Call:
    for name in call.given("replay", "demonstrations", "explorers"):
        raise UsageError(f"{name} has no effect on a run without an env. Give all the episodes as dataset.")
    return call if call.given("eval_env") else replace(call, eval_env=usual_eval_env(call.dataset))


def _with_algorithm(call: Call, run: StoredRun) -> Call:
    return replace(call, algo=run.algo()) if run.record and not call.given("algo", "agent") else call
