"""Plays an env at random, and says in plain words what would break hindsight and how to mend it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from goalrl.envs.checker import contract
from goalrl.envs.checker.playing import Player
from goalrl.envs.checker.report import Report
from goalrl.envs.checker.rewards import RewardCheck
from goalrl.envs.making import episode_limit, make_env
from goalrl.errors import UsageError
from goalrl.goals.fields import is_goal_space
from goalrl.goals.functions import GoalCallable
from goalrl.settings import checked
from goalrl.spec import EnvSpec

QUICK_STEPS = 29
LONGEST_EPISODE = 1000


def check_env(
    env: Any,
    *,
    episodes: int = 5,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    max_episode_length: int | None = None,
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
) -> Report:
    """Play random episodes of an id, an env or a function that makes one, and report on them.

    The report has `ok`, `problems`, `warnings` and `notes`, and prints as text.
    """
    episodes = checked("episodes", episodes, int, low=1)
    with _opened(env, env_kwargs=env_kwargs, max_episode_length=max_episode_length) as opened:
        return _check(opened, episodes, seed, reward_fn, terminal_fn)


def quick_check(
    env: Any,
    *,
    seed: int = 0,
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
) -> None:
    """What 30 steps can show for certain: raises on problems, and warns of the rest.

    An env without goals is no problem here, since it trains without hindsight. Reset the env afterwards.
    """
    with _opened(env) as opened:
        report = _check(opened, None, seed, reward_fn, terminal_fn)
    if not report.ok:
        raise UsageError(f"{report.name} is not ready for training. " + "\n".join(report.problems))
    for message in report.warnings:
        warnings.warn(message, stacklevel=2)


def warn_of_lost_goals(env: gymnasium.Env) -> None:
    """Point out an env that seems meant to have goals, and will train without hindsight. Takes no step."""
    report = Report(type(env.unwrapped).__name__)
    contract.check_goal_keys(env, EnvSpec(env.observation_space, env.action_space), report, required=False)
    for message in report.warnings:
        warnings.warn(message, stacklevel=2)


def _check(
    env: gymnasium.Env,
    episodes: int | None,
    seed: int,
    reward_fn: GoalCallable | None,
    terminal_fn: GoalCallable | None,
) -> Report:
    """Run the checks: all of them on `episodes`, or the quick ones if that is None."""
    seed, thorough = checked("seed", seed, int), episodes is not None
    registered = env.unwrapped.spec
    report = Report(getattr(registered, "id", type(env.unwrapped).__name__))
    with report.catching():
        spec = EnvSpec(env.observation_space, env.action_space, episode_limit(env))
        has_goals = is_goal_space(spec.observation_space)
        contract.check_goal_keys(env, spec, report, required=thorough)
        if has_goals or thorough:
            contract.check_action_bounds(spec, report)
        rewards = RewardCheck(env, report, reward_fn, terminal_fn) if has_goals else None
        player = Player(env, spec, seed, rewards.wrappers if rewards else [])
        steps = player.play(episodes, LONGEST_EPISODE) if episodes else player.play_steps(QUICK_STEPS)
        contract.check_seeding(player, report)
        if thorough:
            contract.check_time_limit(spec, steps, report)
        if rewards:
            contract.check_success_flag(steps, report)
            if thorough:
                contract.check_goals_move(steps, report)
            rewards.run(player, steps, thorough=thorough)
    return report


@contextlib.contextmanager
def _opened(source: Any, **options: Any) -> Iterator[gymnasium.Env]:
    """The env to check, closed afterwards if it was made for that. Of a vector env, the first."""
    if isinstance(source, gymnasium.vector.VectorEnv) and hasattr(source.unwrapped, "env_fns"):
        inner: Any = source.unwrapped
        source = inner.envs[0] if hasattr(inner, "envs") else inner.env_fns[0]
    env = make_env(source, **options)
    try:
        yield env
    finally:
        if isinstance(source, str) or callable(source):
            env.close()
