"""An env that keeps its own time, such as a robot: its settings, its one instance, and its checks."""

import contextlib
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import gymnasium

from goalrl import rows
from goalrl.envs.checker import contract
from goalrl.envs.checker.bystander import EPISODES, STEPS, Bystander, Witnessed
from goalrl.envs.checker.report import Report
from goalrl.errors import UsageError
from goalrl.goals.fields import is_goal_space
from goalrl.goals.functions import GoalCallable
from goalrl.replay.datasets.recording import Recording
from goalrl.replay.paths import read_path
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import State
from goalrl.run import LoopState
from goalrl.spaces.takeovers import read_takeover
from goalrl.training.origin import Origin
from goalrl.training.plan import RunSettings
from goalrl.training.scheduled_evaluation import ScheduledEvaluation
from goalrl.training.sources import Callback, EnvSource, Keeper
from goalrl.training.units import as_steps, compare_units

Check = Callable[[Report], None]
_ALWAYS = {"updates_per_step": 3.0}
_WITH_EXPERIENCE = {"warmup_steps": 0, "random_actions": 0.0, "approach_after": 0, "epsilon_start": 0.1}
_WITH_EPISODES = {"pretrain_updates": 2000}


def realtime_settings(origin: Origin) -> State:
    """The defaults of a real-time run. They outrank a preset's, and those of a run that it starts from."""
    if origin.resumed and (record := origin.resumed.record):
        return {name: record[name] for name in (*_ALWAYS, *_WITH_EXPERIENCE, *_WITH_EPISODES) if name in record}
    if origin.call.episodes:
        return _ALWAYS | _WITH_EXPERIENCE | _WITH_EPISODES
    return _ALWAYS | (_WITH_EXPERIENCE if origin.start else {})


class RealtimeSource(EnvSource):
    """Makes no second env, and moves the first for nothing but training. Each check waits for the steps it needs."""

    def __init__(self, source: object, run: RunSettings, stack: ExitStack) -> None:
        if run.envs > 1 or run.workers:
            raise UsageError("realtime drives one env, in this process. Leave out envs and workers.")
        super().__init__(source, run, stack)
        self._recordings: list[Recording] = []
        self._checks: list[tuple[Callable[[], object], Check]] = []
        """Those still to come: whether each can be made, and the check."""

    def check(
        self,
        reward_fn: GoalCallable | None,
        terminal_fn: GoalCallable | None,
        relabel_fn: GoalCallable | None,
        **options: bool,
    ) -> None:
        env, has_goals = self._instances.first, is_goal_space(self.spec.observation_space)
        if self._run.check:
            hindsight = {"relabels": options["relabels"] and has_goals, "makes_goals": relabel_fn is not None}
            self._make(lambda report: contract.check_spaces(self.spec, report, **hindsight))
        super().check(reward_fn, terminal_fn, relabel_fn, **options)
        self._bystander = seen = Bystander(env, reward_fn, relabels=self.scorer is not None)
        if not self._run.check:
            return
        self._checks = [(lambda: len(seen.steps) >= STEPS, self._check_units)]
        if scorer := self.scorer:
            self._checks += [
                (lambda: len(seen.steps) >= STEPS, lambda report: seen.check_rewards(scorer, report)),
                (lambda: seen.ending, seen.check_ending),
                (lambda: len(seen.starts) >= EPISODES, seen.check_goals),
            ]
        elif options["could_relabel"] and not has_goals:
            self._checks += [(lambda: seen.steps, lambda report: contract.check_lost_goals([env], seen.steps, report))]

    def check_episodes(self, recording: Recording) -> None:
        """Enough of them show what depends on the goal, before anything is learned from it."""
        self._recordings.append(recording)
        if not (self._run.check and self.scorer and recording.episodes >= EPISODES):
            return
        shown, layout = Bystander(self._instances.first, None, relabels=False), TransitionLayout(self.spec)
        with contextlib.suppress(UsageError):  # The buffer says best what is wrong.
            for path in itertools.islice(recording.paths(layout), EPISODES):
                records = read_path(layout, path).before[:STEPS]
                shown.recall([rows.from_columns(self.spec.observation_space, record, "") for record in records])
        if len(shown.starts) == EPISODES:
            self._make(shown.check_goals)

    def assign(self, eval_env: object, folder: Path | None, policy: object) -> ScheduledEvaluation | None:
        if eval_env is not None:
            return super().assign(eval_env, folder, policy)
        if self._run.target_success is not None:
            raise UsageError(
                "With realtime, only an eval_env is evaluated, so target_success needs one. To stop on the robot's own "
                "episodes, use a callback."
            )
        return None

    def for_training(self) -> Callable[[int], gymnasium.Env]:
        env = Witnessed(self._bystander) if self._checks else self._instances.first
        return lambda index: env

    def callbacks(self, users: list[Callback]) -> list[Callback]:
        keeper = Keeper(self.scorer, self._evaluated, audit_every=1)
        return [each for each in (self._schedule, keeper.before, self._check_what_is_due, *users, keeper) if each]

    def _take(self, eval_env: object, policy: object) -> tuple[gymnasium.Env, bool]:
        env, is_shared = super()._take(eval_env, policy)
        if is_shared:
            raise UsageError("With realtime, the env makes no move but for training. As eval_env, give a simulator.")
        return env, False

    def _make(self, check: Check) -> None:
        with (report := Report(self.name)).catching():
            check(report)
        report.enforce()
        self.goal_numbers |= report.goal_numbers

    def _check_what_is_due(self, state: LoopState) -> None:
        for is_due, check in list(self._checks):
            if is_due():
                self._checks.remove((is_due, check))
                self._make(check)
                self.hide_goal_numbers(state.agent)

    def _check_units(self, report: Report) -> None:
        space, steps = self.spec.action_space, self._bystander.steps
        taken = [read_takeover(space, step.info) or rows.to_columns(space, step.action, rows.ACTION) for step in steps]
        before, after = [step.before for step in steps], [step.after for step in steps]
        starts = [step.before for step in steps if step.number == 1]
        for recording in self._recordings:
            compare_units(recording, self.spec, lambda: as_steps(self.spec, before, taken, after, starts))
