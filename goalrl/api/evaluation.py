"""Playing the deterministic policy, once or on a schedule."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.api.plan import RunSettings
from goalrl.envs.making import episode_limit, make_env
from goalrl.errors import UsageError
from goalrl.goals.fields import read_success
from goalrl.run import LoopState, latest_checkpoint, storage
from goalrl.settings import checked
from goalrl.spec import EnvSpec

EPISODE_CAP = 1000
"""Steps after which an episode is cut, in an env that declares no time limit."""
BEST = "best"
Episode = list[tuple[float, Any]]
"""The reward and the success flag of each step."""


@dataclass(frozen=True)
class Evaluation:
    """`success_rate` is at each episode's last step. Both rates are None if the env has no success flag."""

    success_rate: float | None
    any_success_rate: float | None
    mean_return: float
    mean_length: float
    episodes: int


def evaluate(
    policy: Any,
    env: Any,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_length: int | None = None,
) -> Evaluation:
    """Play `policy` deterministically on an id, an env or a function that makes one.

    `seed` chooses the episodes, from seeds that training never uses. The policy learns nothing from them.
    """
    seeds = episode_seeds(seed, episodes)
    made = make_env(env, env_kwargs=env_kwargs, max_episode_length=max_episode_length)
    with closing(made) if isinstance(env, str) or callable(env) else nullcontext():
        check_fit(policy, made)
        return _sum_up(_play_all(policy, made, seeds))


def _play_all(policy: Any, env: gymnasium.Env, seeds: Iterable[int]) -> list[Episode]:
    return [[(reward, read_success(info)) for reward, info in play(policy, env, seed)] for seed in seeds]


def _sum_up(played: list[Episode]) -> Evaluation:
    flagged = any(success is not None for episode in played for _, success in episode)
    return Evaluation(
        success_rate=float(np.mean([bool(episode[-1][1]) for episode in played])) if flagged else None,
        any_success_rate=float(np.mean([any(flag for _, flag in episode) for episode in played])) if flagged else None,
        mean_return=float(np.mean([sum(reward for reward, _ in episode) for episode in played])),
        mean_length=float(np.mean([len(episode) for episode in played])),
        episodes=len(played),
    )


def episode_seeds(seed: int, episodes: int) -> list[int]:
    """All under 2**31, where training's begin."""
    episodes, seed = checked("episodes", episodes, int, low=1), checked("seed", seed, int)
    return np.random.default_rng(seed).integers(2**31, size=episodes).tolist()


def play(policy: Any, env: gymnasium.Env, seed: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """The reward and the info of each step of one episode."""
    observation, _ = env.reset(seed=seed)
    if hasattr(policy, "reset"):
        policy.reset()
    limit = episode_limit(env)
    for _ in range(limit or EPISODE_CAP):
        action, _ = policy.get_action(observation, deterministic=True)
        observation, reward, terminated, truncated, info = env.step(action)
        yield np.asarray(reward, float).item(), info
        if terminated or truncated:
            return
    if limit is None:
        warnings.warn(
            f"The env has no time limit, so evaluation cut an episode at {EPISODE_CAP} steps. "
            "Set max_episode_length to choose another.",
            stacklevel=1,
        )


def check_fit(policy: Any, env: Any) -> None:
    """Refuse a policy built for other keys, shapes or action bounds than those of an env, or of an `EnvSpec`."""
    if not hasattr(policy, "get_action"):
        raise UsageError(f"Expected a policy, such as run.policy or load_policy(logdir), not {policy!r:.80}.")
    spec = EnvSpec(env.observation_space, env.action_space)
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(getattr(policy, "env_spec", spec), name), getattr(spec, name)
        if _outline(ours) != _outline(theirs) or (name == "action_space" and not _same_bounds(ours, theirs)):
            raise UsageError(f"The policy was built for the {name} {ours}, and the env has {theirs}.")


def _outline(space: gymnasium.Space) -> dict[str, Any]:
    return {name: (leaf.shape, leaf.flat_dim) for name, leaf in rows.leaf_spaces(space, "").items()}  # type: ignore[attr-defined]


def _same_bounds(ours: gymnasium.Space, theirs: gymnasium.Space) -> bool:
    """Of two spaces with one outline. A policy scales its actions to the bounds that it was built for."""
    others = rows.leaf_spaces(theirs, "")
    return all(
        np.allclose(getattr(leaf, bound, 0), getattr(others[name], bound, 0))
        for name, leaf in rows.leaf_spaces(ours, "").items()
        for bound in ("low", "high", "start")
    )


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

    def stopped_on_target(self) -> bool:
        """Whether the stored run ends with an evaluation that meets the target, so that nothing is left to do."""
        target = self._run.target_success
        if target is None or self._folder is None or not (best := _best_score(self._folder)):
            return False
        is_latest = latest_checkpoint(self._folder.parent) == self._folder.with_name(f"ckpt-{best['step']}")
        return is_latest and best.get("episodes", 0) >= self._episodes and best["figures"][0] >= target

    def start(self, step: int) -> None:
        self._period = step // self._every

    def write(self, step: int, metrics: Any) -> None:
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
        played = _play_all(policy, self._env, itertools.takewhile(lambda _: not state.interrupted, seeds))
        policy.reset()
        if len(played) < len(seeds):
            return False
        result = _sum_up(played)
        figures = {f"eval/{name}": value for name, value in vars(result).items() if value is not None}
        state.log({**figures, "time/seconds": state.seconds})
        if self._folder:
            self._keep_if_best(self._folder, state, [result.success_rate or 0.0, result.mean_return])
        if target is not None and result.success_rate is None:
            warnings.warn("target_success has no effect: the env's info has no is_success or success.", stacklevel=1)
        return target is not None and result.success_rate is not None and result.success_rate >= target

    def _keep_if_best(self, folder: Path, state: LoopState, score: list[float]) -> None:
        best = _best_score(folder)
        if best is None or score >= best["figures"]:
            entry = {"figures": score, "step": state.steps, "episodes": self._episodes}
            try:
                storage.write_state(folder, {"score": entry, "agent": state.agent.save()})
            except OSError as error:
                warnings.warn(f"Could not save the best policy ({error}). Training goes on.", stacklevel=1)


def _best_score(folder: Path) -> dict[str, Any] | None:
    try:
        return storage.read_state(folder, "score")
    except storage.DamagedError:
        return None
