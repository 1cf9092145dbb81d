"""What a stored run tells the call that resumes it, starts from it or opens it."""

import contextlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from goalrl import rows
from goalrl.errors import UsageError, unknown
from goalrl.evaluation.evaluation import check_spaces
from goalrl.goals.fields import is_goal_space
from goalrl.networks.description import rebuild
from goalrl.networks.perception import PretrainedFeatures
from goalrl.privacy import located
from goalrl.rows import State
from goalrl.run.checkpoints import RECORD, latest_checkpoint, logdir_of, read_agent, read_run
from goalrl.settings import Role
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import networks_given, upgrade
from goalrl.stored.storage import DamagedError, PathLike
from goalrl.training.plan import RunSettings, ask_again, names_with
from goalrl.training.presets import ALGORITHMS, PRESETS
from goalrl.training.scheduled_evaluation import BEST
from goalrl.training.trust import refuse_stored_code, with_stored_arguments

NETWORKS = ("policy", "qf", "value_function")


def read_state(logdir: PathLike, which: str = "latest") -> State:
    """The agent's. A logdir never stands for the untrained agent of a run that was cut off before it saved."""
    if which not in ("latest", BEST):
        raise unknown("value of which", which, ("latest", BEST))
    source = Path(logdir).expanduser()
    if which == BEST and not (source := source / BEST).exists():
        raise UsageError(f"{logdir} holds no best policy: a run's logdir gets one at its first evaluation. Use latest.")
    if latest_checkpoint(source) == source / "ckpt-0" and _was_to_train(source):
        best = f"{source / BEST} has the policy of its best evaluation. " * (source / BEST).exists()
        raise UsageError(
            f"{logdir} has saved nothing since it began. {best}Resume the run, or wait for its next checkpoint. "
            f"For the agent that it began with, give {source / 'ckpt-0'}."
        )
    state = read_agent(source)
    if "env_spec" not in state:
        raise UsageError(f"{logdir} was trained by an agent that is not goalrl's. Only that agent can load it.")
    return upgrade("agent", state, source)


def _was_to_train(logdir: Path) -> bool:
    record = read_run(logdir)["record"] if (logdir / RECORD).is_file() else {}
    return record.get("updates", record.get("steps")) != 0


class StoredRun:
    """A logdir, or one of its checkpoints. Nothing in it chooses code to run: what was code must be passed again."""

    def __init__(self, path: PathLike, which: str = "latest") -> None:
        self.path, self._which = Path(path).expanduser(), which
        is_lost = latest_checkpoint(self.path) and not (self.path / RECORD).is_file()
        run = {"record": {}, "identity": {}} if is_lost else read_run(path)
        self.record: State = located(run["record"], logdir_of(self.path))
        self.identity: State = run["identity"]

    @staticmethod
    def resumed_in(folder: Path | None) -> "StoredRun | None":
        return _ResumedRun(folder) if folder and latest_checkpoint(folder) else None

    @cached_property
    def state(self) -> State:
        """The agent's."""
        return read_state(self.path, self._which)

    @property
    def has_pretrained_encoder(self) -> bool:
        return PretrainedFeatures.__name__ in self.state.get("networks", {}).get("policy", {}).get("stages", {})

    def algo(self) -> str:
        if not self.record.get("algo"):
            raise UsageError(f"{self.path} has no record of a call of goalrl.train. Pass algo= and the run's settings.")
        if str(self.record["algo"]) not in ALGORITHMS:
            raise UsageError(
                f"{self.path} was trained by {self.record['algo']!r:.80}, and a run's folder may import no code. "
                "If you trust it, pass that class as algo=, or as --algo module:Class."
            )
        return self.record["algo"]

    def take(self, name: str) -> str | None:
        """An id or a name from the call that made the run."""
        self._refuse_code({name: (value := self.record.get(name))})
        return value

    def settings(self, named: Mapping[str, object], *, task: bool = False, everything: bool = False) -> State:
        """The settings that shape learning, less those that are `named`; with those of the `task`, or `everything`."""
        left_out = {*RunSettings.names(), *names_with(Role.MACHINE)} - (names_with(Role.TASK) if task else set())
        # The record says what networks that were passed in were like; the identity, what the settings were.
        stored = self.record | {name: self.identity[name] for name in names_with(Role.NETWORK) & self.identity.keys()}
        taken = {
            name: stored[name] for name in self.record if name not in named and (everything or name not in left_out)
        }
        refuse_stored_code({name: taken[name] for name in RunSettings.names() if name in taken}, self.path)
        return taken

    def completed(self, named: Mapping[str, object], preset: str | None, *, takes_arguments: bool) -> State:
        """The settings that a resume names, with the env's other arguments, and what its preset must not change."""
        # A run that was free to plan may have a graph by now.
        kept = names_with(Role.RATE) | ({"planning"} if self.record.get("planning") == "auto" else set())
        kept &= PRESETS.get(preset or "", {}).keys() & self.record.keys() - named.keys()
        self._refuse_code(settings := {name: self.record[name] for name in kept})
        if takes_arguments and isinstance(given := named.get("env_kwargs"), Mapping):
            return {**settings, **named, "env_kwargs": with_stored_arguments(self.record, given, self.path)}
        return {**settings, **named}

    def check_origin(self, origin: PathLike | None) -> None:
        """A warm start into a folder that holds another run would go on with that one."""
        given = Path(origin).expanduser().resolve() if origin else None
        if not given or not self.record or given.is_relative_to(self.path.resolve()):
            return
        stored = self.record.get("from_checkpoint")
        if stored is None or (Path(stored).exists() and logdir_of(Path(stored)).resolve() != logdir_of(given)):
            raise UsageError(
                f"{self.path} holds a run that did not start from {origin}. For a warm start, use another logdir. "
                "To resume that run, leave out from_checkpoint."
            )

    def require(self, given: Mapping[str, object]) -> None:
        """Refuse to go on without those of these parts that the run had."""
        self._refuse_code({name: self.record.get(name) for name, part in given.items() if part is None})

    def networks(self, spec: EnvSpec, backend: str | None, given: Mapping[str, object]) -> dict[str, object]:
        """`given`, and the built-in networks that the run was given, built again."""
        if "encoder" in self.record and "encoder" not in given:
            raise UsageError(
                f"{self.path} sees through your encoder, and checkpoints hold no code. Pass it as encoder=."
            )
        described = networks_given(self.state, self.record)
        networks = dict(given)
        if self.state.get("policy", {}).get("family") == "Argmax" and given.keys() & {"policy", "qf"}:
            return networks
        for role in NETWORKS:
            if role in networks or not (description := described.get(role)):
                continue
            parts = description if isinstance(description, list) else [description]
            if any(part["arguments"] is None for part in parts):
                raise UsageError(
                    f"{self.path} was trained with a {role} of your own, and checkpoints hold no code. "
                    f"Build one like it and pass it as {role}=; the weights go into it."
                )
            built = [rebuild(part, spec, backend, policy=networks.get("policy")) for part in parts]
            networks[role] = built if isinstance(description, list) else built[0]
            if hasattr(built[0], "qf"):  # A policy that holds its Q-function stands for both.
                break
        return networks

    def check_spaces(self, spec: EnvSpec) -> None:
        """Bounds of observations may change. The order of keys may not, since the weights follow it."""
        own = EnvSpec.from_json(self.state["env_spec"])
        try:
            check_spaces(own, spec, "The policy was built for")
            for name in ("observation_space", "action_space"):
                leaves = (rows.leaf_spaces(getattr(each, name), "") for each in (own, spec))
                ours, theirs = ([(key, type(leaf)) for key, leaf in each.items()] for each in leaves)
                if ours != theirs:
                    raise UsageError(f"Its {name} is {getattr(own, name)}, and the env has {getattr(spec, name)}.")
        except UsageError as error:
            lacks_goals = is_goal_space(own.observation_space) and spec.observation_space.shape is not None
            advice = " Give it the goal keys, with goalrl.envs.WholeStateGoals or a GoalWrapper." if lacks_goals else ""
            raise UsageError(f"The checkpoint {self.path} is for other spaces. {error}{advice}") from None

    def check_networks(self, architectures: Mapping[str, str]) -> None:
        """Weights alone would fit networks that compute something else."""
        for name, built in architectures.items():
            if (stored := self.identity.get(name, built)) != built:
                raise UsageError(
                    f"In {self.path}, {name} is {stored}, and here it is {built}. "
                    "Leave out settings that change it, such as smooth_critic. If the run was given networks, "
                    "pass ones like them, as policy=, qf= or value_function=."
                )

    def _refuse_code(self, settings: State) -> None:
        refuse_stored_code(settings, self.path)
        ask_again(settings, self.path)


class _ResumedRun(StoredRun):
    @cached_property
    def state(self) -> State:
        """Any sound checkpoint tells what to build. The loop chooses the one to go on from."""
        for checkpoint in self.path.glob("ckpt-*"):
            with contextlib.suppress(DamagedError):
                return read_state(checkpoint)
        return read_state(self.path)
