"""Evaluations during a run."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from goalrl.evaluation.episodes import (
    EndlessEpisodeError,
    EpisodeResult,
    Evaluation,
    episode_seeds,
)
from goalrl.evaluation.together import play_episodes
from goalrl.networks.policy import Policy
from goalrl.rows import State
from goalrl.run import LoopState, latest_checkpoint
from goalrl.run.protocols import Metrics
from goalrl.stored import storage
from goalrl.training.plan import RunSettings

BEST = "best"
RETEST = "eval/retest_success_rate"
"""Of the policy that stopped a run, on fresh episodes. The figure that stopped it was picked for being high."""
_USUAL_EPISODES, _EPISODES_TO_STOP = 20, 100
_USUAL_SEEDS, _RETEST_SEEDS, _TRIAL_SEEDS = 2**32, 2**33, 2**34
"""Offsets that keep these episodes apart from each other, and from those of `evaluate` with everyday seeds."""
_SPARE_FAILURES = 1.5
_SHORTEST_HORIZON = 1000


class ScheduledEvaluation:
    """A callback of the loop: evaluates every `eval_every` steps, keeps the best policy, and stops on target.

    With a `logdir` it also evaluates at the run's last step, so that the final policy can be the best. The number of
    episodes is settled before the first of them is played: to stop at a failure would bias the figure.
    """

    def __init__(self, env: gymnasium.Env, run: RunSettings, logdir: Path | None) -> None:
        assert run.eval_every
        self._env, self._run, self._every = env, run, run.eval_every
        self._episodes = run.eval_episodes or (_USUAL_EPISODES if run.target_success is None else _EPISODES_TO_STOP)
        self._folder = logdir / BEST if logdir else None
        self._period = 0
        self._longest = 0
        """Of the episodes that the env has ended by itself."""

    def stopped_on_target(self) -> bool:
        """Whether the stored run ends with an evaluation that meets the target, so that nothing is left to do."""
        target = self._run.target_success
        if target is None or self._folder is None or not (best := _best_score(self._folder)):
            return False
        is_latest = latest_checkpoint(self._folder.parent) == self._folder.with_name(f"ckpt-{best['step']}")
        return is_latest and best["episodes"] >= self._episodes and best["figures"][0] >= target

    def start(self, step: int) -> None:
        self._period = step // self._every

    def write(self, step: int, metrics: Metrics) -> None:
        """It joins the loggers only to be told, by `start`, where a resumed run begins."""

    def close(self) -> None:
        """The env is closed by whoever made it."""

    def __call__(self, state: LoopState) -> bool:
        is_last = self._folder is not None and state.steps >= self._run.steps
        if state.steps // self._every == self._period and not is_last:
            return False
        self.start(state.steps)
        target, policy = self._run.target_success, state.agent.policy_network  # type: ignore[attr-defined]
        if not (played := self._evaluate(policy, state, _USUAL_SEEDS, may_shorten=not is_last)):
            return False
        result = state.evaluation = Evaluation.of(played)
        rate = result.success_rate
        if target is not None and rate is None:
            warnings.warn("target_success is not met: no step's info has had is_success or success.", stacklevel=1)
        stops = target is not None and rate is not None and rate >= target and len(played) == self._episodes
        figures = {f"eval/{name}": value for name, value in vars(result).items()}
        if stops and self._folder and (again := self._evaluate(policy, state, _RETEST_SEEDS, may_shorten=False)):
            figures[RETEST] = Evaluation.of(again).success_rate or 0.0
        state.log({key: value for key, value in figures.items() if value is not None} | {"time/seconds": state.seconds})
        if self._folder:
            self._keep_if_best(self._folder, state, result, stops)
        return stops

    def _evaluate(self, policy: Policy, state: LoopState, offset: int, *, may_shorten: bool) -> list[EpisodeResult]:
        """All its episodes, or none if the run is interrupted."""

        def play(env: gymnasium.Env, seeds: list[int]) -> Iterator[EpisodeResult]:
            episodes = play_episodes(policy, env, seeds)
            while not state.interrupted and (episode := next(episodes, None)):
                yield episode
                self._longest = max(self._longest, episode.length * (env is self._env))

        def evaluate(env: gymnasium.Env) -> list[EpisodeResult]:
            seeds = episode_seeds(offset + self._run.seed, self._episodes)
            trials = play(env, episode_seeds((self._period + 1) * _TRIAL_SEEDS + self._run.seed, _USUAL_EPISODES))
            if may_shorten and self._is_far_from_target(trials):
                seeds = np.roll(seeds, -_USUAL_EPISODES * self._period)[:_USUAL_EPISODES].tolist()
            played = list(play(env, seeds))
            return played if len(played) == len(seeds) else []

        try:
            return evaluate(self._env)
        except EndlessEpisodeError:
            horizon = max(_SHORTEST_HORIZON, 2 * self._longest)
            warnings.warn(
                f"The env has no time limit and does not end every episode, so such evaluations judge the first "
                f"{horizon:,} steps. Set max_episode_length to choose the number, and to save time.",
                stacklevel=1,
            )
            return evaluate(TimeLimit(self._env, horizon))
        finally:
            policy.reset()

    def _is_far_from_target(self, trials: Iterable[EpisodeResult]) -> bool:
        """Whether a short evaluation will do, by trial episodes that count towards no figure."""
        if self._run.target_success is None or self._run.eval_episodes:
            return False
        failures = 0
        for count, episode in enumerate(trials, 1):
            failures += not episode.success
            if failures > (1 - self._run.target_success) * count + _SPARE_FAILURES:
                return True
        return False

    def _keep_if_best(self, folder: Path, state: LoopState, result: Evaluation, stops: bool) -> None:
        """The policy that stops the run outranks any that was tried on fewer episodes."""
        best, score = _best_score(folder), [result.success_rate or 0.0, result.mean_return]
        if best is None or score >= best["figures"] or (stops and result.episodes > best["episodes"]):
            entry = {"figures": score, "step": state.steps, "episodes": result.episodes}
            try:
                storage.write_state(folder, {"score": entry, "agent": state.save_agent()})
            except OSError as error:
                warnings.warn(f"Could not save the best policy ({error}). Training goes on.", stacklevel=1)


def _best_score(folder: Path) -> State | None:
    try:
        return storage.read_state(folder, "score")
    except storage.DamagedError:
        return None
