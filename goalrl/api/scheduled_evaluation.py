"""Evaluations during a run."""

import warnings
from pathlib import Path

import gymnasium
import numpy as np

from goalrl.api.episodes import EpisodeResult, Evaluation, episode_seeds, play_episode
from goalrl.api.plan import RunSettings
from goalrl.rows import State
from goalrl.run import LoopState, latest_checkpoint, storage
from goalrl.run.protocols import Metrics

BEST = "best"
_FEWEST_EPISODES, _SPARE_FAILURES = 5, 1.5


class ScheduledEvaluation:
    """A callback of the loop: evaluates every `eval_every` steps, keeps the best policy, and stops on target.

    With a `logdir` it also evaluates at the run's last step, so that the final policy can be the best.
    """

    def __init__(self, env: gymnasium.Env, run: RunSettings, logdir: Path | None) -> None:
        assert run.eval_every
        self._env, self._run, self._every = env, run, run.eval_every
        self._episodes = run.eval_episodes or (20 if run.target_success is None else 100)
        self._folder = logdir / BEST if logdir else None
        self._period = 0
        self._may_cut = run.eval_episodes is None and run.target_success is not None

    def stopped_on_target(self) -> bool:
        """Whether the stored run ends with an evaluation that meets the target, so that nothing is left to do."""
        target = self._run.target_success
        if target is None or self._folder is None or not (best := _best_score(self._folder)):
            return False
        is_latest = latest_checkpoint(self._folder.parent) == self._folder.with_name(f"ckpt-{best['step']}")
        return is_latest and best.get("episodes", 0) >= self._episodes and best["figures"][0] >= target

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
        # The offset keeps these episodes apart from those of `evaluate` with everyday seeds.
        seeds = episode_seeds(2**32 + self._run.seed, self._episodes)
        played: list[EpisodeResult] = []
        # Each evaluation begins elsewhere, so that a few hard episodes cannot cut all of them short.
        for seed in np.roll(seeds, -_FEWEST_EPISODES * self._period).tolist() if self._may_cut else seeds:
            if state.interrupted or (self._may_cut and not is_last and self._is_hopeless(played)):
                break
            played.append(play_episode(policy, self._env, seed))
        policy.reset()
        if state.interrupted and len(played) < len(seeds):
            return False
        result = state.evaluation = Evaluation.of(played)
        figures = {f"eval/{name}": value for name, value in vars(result).items() if value is not None}
        state.log({**figures, "time/seconds": state.seconds})
        if self._folder:
            trust = 1 if len(played) == len(seeds) else len(played) / (len(played) + _FEWEST_EPISODES)
            self._keep_if_best(
                self._folder, state, [(result.success_rate or 0.0) * trust, result.mean_return], len(played)
            )
        if target is not None and result.success_rate is None:
            warnings.warn("target_success has no effect: the env's info has no is_success or success.", stacklevel=1)
        return target is not None and result.success_rate is not None and result.success_rate >= target

    def _is_hopeless(self, played: list[EpisodeResult]) -> bool:
        """Whether failures are so far ahead of what the target allows that training on is the cheaper way to it."""
        assert self._run.target_success is not None
        failures = sum(episode.success is False for episode in played)
        allowed = (1 - self._run.target_success) * len(played)
        return len(played) >= _FEWEST_EPISODES and failures > allowed + _SPARE_FAILURES

    def _keep_if_best(self, folder: Path, state: LoopState, score: list[float], episodes: int) -> None:
        best = _best_score(folder)
        if best is None or score >= best["figures"]:
            entry = {"figures": score, "step": state.steps, "episodes": episodes}
            try:
                storage.write_state(folder, {"score": entry, "agent": state.agent.save()})
            except OSError as error:
                warnings.warn(f"Could not save the best policy ({error}). Training goes on.", stacklevel=1)


def _best_score(folder: Path) -> State | None:
    try:
        return storage.read_state(folder, "score")
    except storage.DamagedError:
        return None
