"""A run without an env: its dataset, its spaces, and the env that it may be evaluated on."""

import dataclasses
import importlib.util
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium

from goalrl.agents.gciql import GCIQLSettings
from goalrl.agents.guided_bc import GuidedBCSettings
from goalrl.envs.instances.making import episode_limit, find_attribute, make_env
from goalrl.envs.scoring import goal_function
from goalrl.envs.whole_states import WholeStateGoals
from goalrl.errors import UsageError
from goalrl.evaluation.evaluation import check_spaces
from goalrl.goals.fields import is_goal_space
from goalrl.goals.functions import GoalCallable
from goalrl.networks.coding.inputs import is_under
from goalrl.networks.perception import without_keys
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.replay.datasets.episodes import Stored
from goalrl.replay.datasets.journaled import Journaled
from goalrl.replay.datasets.log import Log
from goalrl.replay.datasets.opening import ogbench_env, open_recording
from goalrl.replay.datasets.recording import EpisodeError, Recording, with_goals
from goalrl.replay.datasets.roles import Columns
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import leaf_spaces
from goalrl.run.checkpoints import RECORD, is_stored_run, read_part, read_run
from goalrl.spaces import from_gym
from goalrl.spec import EnvSpec
from goalrl.stored import journal
from goalrl.training.plan import HindsightSettings, RunSettings
from goalrl.training.play import is_play
from goalrl.training.scheduled_evaluation import ScheduledEvaluation
from goalrl.training.sources import Callback, Keeper, Watched
from goalrl.training.units import check_units


def open_dataset(source: object, columns: Columns | None = None) -> Recording:
    """Whatever a buffer takes as demonstrations, or a run's logdir."""
    if isinstance(source, str | os.PathLike) and is_stored_run(folder := Path(source).expanduser().absolute()):
        agent, replay = (read_part(folder, part) for part in ("agent", "replay"))
        if "env_spec" not in agent or "experience" not in replay:
            raise UsageError(
                f"{folder} holds no episodes: only an off-policy run on an env stores them. "
                "Use the dataset that it was trained on, or record its policy with `goalrl collect`."
            )
        stored = Stored.from_state(EnvSpec.from_json(agent["env_spec"]), replay, str(folder))
        recording: Recording = Journaled(stored, folder) if (folder / journal.FOLDER).is_dir() else stored
    else:
        recording = open_recording(source, columns)
    if not recording.episodes:
        raise UsageError(f"There are no episodes in the dataset {recording.name}.")
    return recording


def usual_eval_env(dataset: object) -> str | None:
    return ogbench_env(dataset) if importlib.util.find_spec("ogbench") else None


class DatasetSource:
    """Takes the place of an `EnvSource`. Call `check`, `make_buffer` and `assign`, in that order."""

    name = "none, but a dataset"
    _has_all_keys = True

    def __init__(
        self,
        dataset: object,
        eval_env: object,
        run: RunSettings,
        stack: ExitStack,
        *,
        columns: Columns | None = None,
        earlier: EnvSpec | None = None,
        privileged_keys: Sequence[str] = (),
    ) -> None:
        """`earlier` is the spec of a run that this one resumes or starts from, whose actions keep their scale.

        `eval_env` may lack the `privileged_keys`.
        """
        self.recording, self._run = open_dataset(dataset, columns), run
        if columns and not isinstance(self.recording, Log):
            raise UsageError(f"columns is for files, frames and dicts of arrays, and {self.recording.name} is none.")
        self._env, self._schedule = None, list[Callback]()
        if eval_env is None:
            if run.env_kwargs or run.target_success is not None:
                raise UsageError("env_kwargs and target_success need an env to evaluate on. Pass eval_env.")
            if earlier and isinstance(self.recording, Log) and not columns:
                self.recording.fit_goals(earlier.observation_space)
            own = self.recording.spec()
            length = run.max_episode_length or own.max_episode_length
            acted = earlier.action_space if earlier and not self.recording.declares_spaces else own.action_space
            self.spec = self._limited(EnvSpec(with_goals(own.observation_space), acted, length))
            return
        env = make_env(eval_env, env_kwargs=run.env_kwargs, max_episode_length=run.max_episode_length)
        if isinstance(eval_env, str) or callable(eval_env):
            stack.enter_context(closing(env))
        if privileged_keys and (whole := self._beyond(env, privileged_keys)):
            self._env, self._has_all_keys, self.spec = env, False, self._limited(whole)
            return
        self._env = env if is_goal_space(env.observation_space) else WholeStateGoals(env)
        spec = EnvSpec(self._env.observation_space, env.action_space, episode_limit(env))
        if isinstance(self.recording, Log) and not columns:
            self.recording.fit_goals(spec.observation_space)
        check_declared_spaces(self.recording, spec)
        self.spec = self._limited(spec)

    def _beyond(self, env: gymnasium.Env, privileged_keys: Sequence[str]) -> EnvSpec | None:
        """The env's spec with the recorded observations, if only those have some of these keys."""
        own, shown = self.recording.spec(), from_gym(env.observation_space)
        lacking = leaf_spaces(own.observation_space, "").keys() - leaf_spaces(shown, "").keys()
        if not any(is_under(name, privileged_keys) for name in lacking):
            return None
        whole = EnvSpec(with_goals(own.observation_space), env.action_space, episode_limit(env))
        check_declared_spaces(self.recording, whole)
        ours, theirs = (without_keys(space, privileged_keys) for space in (whole.observation_space, shown))
        subject = "Without its privileged keys, the dataset has"
        check_spaces(EnvSpec(ours, env.action_space), EnvSpec(theirs, env.action_space), subject)
        return whole

    def _limited(self, spec: EnvSpec) -> EnvSpec:
        """So that a policy commands nothing beyond the recorded actions."""
        survey = Survey.of(self.recording, TransitionLayout(spec))
        return dataclasses.replace(spec, commanded_space=survey.commanded_space())

    def usual_algorithm(self, named: Mapping[str, object]) -> str:
        """Guided cloning for play, unless a keyword that was `named` needs GCIQL; and GCIQL for all other data."""
        own = {*GCIQLSettings.names()} - {*GuidedBCSettings.names()} | {"policy", "qf", "privileged_keys"}
        may_clone = own.isdisjoint(named) and named.get("planning") is not True
        return "guided_bc" if may_clone and is_play(self.recording, self.spec) else "gciql"

    def check_units(self) -> None:
        if self._env is not None and self._run.check and self._has_all_keys:
            check_units(self.recording, self.spec, self._env)

    def check(
        self, reward_fn: GoalCallable | None, terminal_fn: GoalCallable | None, relabel_fn: GoalCallable | None
    ) -> None:
        if relabel_fn is not None:
            raise UsageError("relabel_fn needs an env to train on. With a dataset alone, goals are achieved ones.")
        self._functions = reward_fn, terminal_fn

    def make_buffer(self, settings: HindsightSettings, **options: object) -> DatasetBuffer:
        """New goals are scored by `reward_fn`, or else the env's function, or else by whether their step is reached."""
        recording, (given, terminal_fn) = self.recording, self._functions
        if (settings.capacity or recording.steps) < recording.steps:
            raise UsageError(
                f"The dataset's {recording.steps:,} steps do not fit a capacity of {settings.capacity:,}. Leave it out."
            )
        is_whole = find_attribute(self._env, "has_whole_state_goals")  # Then the env's own knows nothing of goals.
        reward_fn = given or (None if is_whole else goal_function(self._env, "compute_reward"))
        if settings.replay_k == 0 and reward_fn is None:
            raise UsageError("With no reward function, a dataset is learned from by hindsight. Leave replay_k out.")
        try:
            buffer = DatasetBuffer.of(recording, self.spec, reward_fn, terminal_fn=terminal_fn, **options)
        except EpisodeError as error:
            if given or "reward_fn" not in str(error.fault):
                raise
            raise UsageError(
                f"The compute_reward of eval_env cannot score the dataset. {error.fault} Give the episodes as paths "
                "with their infos, or pass a reward_fn that needs only what was recorded."
            ) from error
        self._checksum, self._is_scored = buffer.digest(), reward_fn is not None
        return buffer

    def fingerprint(self, folder: Path | None) -> dict[str, object]:
        stored = read_run(folder)["identity"] if folder and (folder / RECORD).is_file() else {}
        is_comparable = not (self.recording.is_mended and stored.get("the dataset was read unmended"))
        key = "the dataset" if is_comparable else "the mended dataset"
        return {key: self._checksum, "having a reward function": self._is_scored}

    def assign(self, eval_env: object, folder: Path | None, policy: object) -> ScheduledEvaluation | None:
        if self._run.eval_every is None and self._run.target_success is not None:
            raise UsageError("target_success needs evaluations. Set eval_every to a number of updates.")
        if self._env is None or self._run.eval_every is None:
            return None
        if isinstance(self._env, WholeStateGoals):
            self._env.reset(seed=0)  # Refuses an env that shows no goal.
        self.check_units()
        self._schedule = [schedule := ScheduledEvaluation(Watched(self._env), self._run, folder)]
        return schedule

    def for_training(self) -> None:
        return None

    def callbacks(self, users: list[Callback]) -> list[Callback]:
        return [*self._schedule, *users, Keeper(None, self._env)]


def check_declared_spaces(recording: Recording, spec: EnvSpec) -> None:
    """Those that are only guessed from arrays are checked as the episodes are read."""
    if recording.declares_spaces:
        own = recording.spec()
        seen = own.observation_space if is_goal_space(own.observation_space) else spec.observation_space
        check_spaces(EnvSpec(seen, own.action_space), spec, "Episode 0 of the dataset, like the others, has")
