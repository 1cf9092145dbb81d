"""Checks an env on the steps that a run takes anyway, for a robot that must make no others."""

import itertools
from collections.abc import Sequence

import gymnasium

from goalrl.envs.checker import contract
from goalrl.envs.checker.other_goals import Trials
from goalrl.envs.checker.playing import Played, Player
from goalrl.envs.checker.report import Report
from goalrl.envs.checker.rewards import RewardCheck, unknown_wrappers
from goalrl.envs.checker.shown_goals import ALL_RESETS, check_goal_is_shown_once
from goalrl.envs.scoring import Scorer
from goalrl.envs.tasks.task import Reset, Step
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.functions import GoalCallable
from goalrl.spaces.reading import reset_env, step_env

STEPS, EPISODES = 30, ALL_RESETS
_NO_TRIALS = Trials([], [], [])


class Bystander(Player):
    """Has the first `steps` of a run, and the `starts` of its first episodes. It never moves the env for a check."""

    def __init__(self, env: gymnasium.Env, reward_fn: GoalCallable | None, *, relabels: bool) -> None:
        super().__init__(env, 0, unknown_wrappers(env, reward_fn) if relabels else [])
        self._reward_fn = reward_fn
        self.starts: list[object] = []
        self.steps: list[Played] = []
        self.ending: Played | None = None
        """The last step of the first episode."""

    def witness_reset(self, seed: int | None, options: dict | None) -> Reset:
        result = reset_env(self.env, seed, options)
        if len(self.starts) < EPISODES or len(self.steps) < STEPS:
            self._seen, self._number = self._observation(result, 0), 0
            self.starts.append(self._seen)
        return result.observation, result.info

    def witness_step(self, action: object) -> Step:
        if len(self.steps) >= STEPS and self.ending:
            return step_env(self.env, action)[:5]
        step = self._step(len(self.starts) - 1, self._number + 1, self._seen, action)
        self._seen, self._number = step.after, step.number
        if len(self.steps) < STEPS:
            self.steps.append(step)
        if step.terminated or step.truncated:
            self.ending = self.ending or step
        return step.after, step.reward, step.terminated, step.truncated, step.info

    def recall(self, observations: Sequence[object]) -> None:
        """Take those of a recorded episode, which will do for `check_goals`."""
        for number, (before, after) in enumerate(itertools.pairwise(observations), 1):
            self.steps.append(Played(len(self.starts), number, before, None, after, 0.0, False, False, {}, {}))
        self.starts.append(observations[0])

    def reset(self, episode: int = 0) -> object:
        return self.starts[episode % len(self.starts)]

    def step_paying(self, reward: float) -> Played:
        return self.steps[0]

    def check_rewards(self, scorer: Scorer, report: Report) -> None:
        first = self.steps[0]
        check = RewardCheck(self, self.steps, report, self._reward_fn, looks_inside=False)
        scorer.pose(first.before[ACHIEVED], first.before[DESIRED], first.info)
        check.use(scorer)
        check.run(_NO_TRIALS, thorough=False)

    def check_ending(self, report: Report) -> None:
        assert self.ending
        contract.check_success_flag([self.steps[0], self.ending], report)

    def check_goals(self, report: Report) -> None:
        check_goal_is_shown_once(self, self.steps, _NO_TRIALS, report)


class Witnessed(gymnasium.Wrapper):
    """A bystander's env, for the run to step."""

    def __init__(self, bystander: Bystander) -> None:
        super().__init__(bystander.env)
        self._bystander = bystander

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Reset:
        return self._bystander.witness_reset(seed, options)

    def step(self, action: object) -> Step:
        return self._bystander.witness_step(action)
