"""`goalrl.evaluate`: a policy, or any function, on the env's own tasks or on chosen ones."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from goalrl import rows
from goalrl.envs.instances.instances import Instances, OneSlot
from goalrl.envs.instances.making import make_env
from goalrl.envs.instances.naming import find_maker
from goalrl.envs.whole_states import with_goals_for
from goalrl.errors import UsageError
from goalrl.evaluation.episodes import Acting, Evaluation, FunctionPolicy, episode_seeds, play_episode
from goalrl.evaluation.fixed_goals import FixedGoal, GoalRules, checked_goals
from goalrl.evaluation.together import play_episodes, vector_behind
from goalrl.goals.bounds import outside_box
from goalrl.networks.perception import StateEstimate
from goalrl.networks.policy import Policy
from goalrl.spec import EnvSpec

USUAL_EPISODES = 100


def evaluate(
    policy: Acting | Callable[[Any], object],
    env: object,
    *,
    episodes: int | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, object] | None = None,
    max_episode_length: int | None = None,
    goals: Iterable[object] | None = None,
    reset_options: Iterable[Mapping[str, object]] | Mapping[str, object] | None = None,
    success_fn: Callable[..., object] | None = None,
) -> Evaluation:
    """Play a policy deterministically, or a function from observation to action, on any env that `train` takes.

    `seed` chooses the episodes, from seeds that training never uses. `goals` and `reset_options` are taken in turn,
    episode by episode, and each counts the same. By default every goal is played once, or else about 100 episodes.
    The policy is shown each of `goals` as its `desired_goal`, and is judged against it: by
    `success_fn(achieved_goal, desired_goal, info)` if that is given, else by the env's own functions.
    """
    options = _checked_options(reset_options)
    if success_fn is not None and goals is None:
        raise UsageError("success_fn judges the goals that you give. Pass goals too, or leave it out.")
    with ExitStack() as stack:
        source = find_maker(env) or env
        instances = Instances(source, stack, env_kwargs=env_kwargs, max_episode_length=max_episode_length)
        chosen = None if goals is None else checked_goals(instances.outer, goals)
        tasks = math.lcm(len(options), len(chosen or [None]))
        if episodes is None:
            episodes = tasks if chosen else math.ceil(USUAL_EPISODES / tasks) * tasks
        seeds = episode_seeds(seed, episodes)
        if len(seeds) < (listed := max(len(options), len(chosen or ()))):
            raise UsageError(f"{episodes} episodes cannot play {listed} goals or reset_options. Leave episodes out.")
        singles = _single_envs(instances, len(seeds))
        envs = [with_goals_for(policy, make_env(each, max_episode_length=max_episode_length)) for each in singles]
        acting = as_policy(policy, envs[0])
        if not chosen and options == [None] and vector_behind(acting, envs[0]):
            return Evaluation.of(list(play_episodes(acting, envs[0], seeds)))
        shown: Iterable[gymnasium.Env] = itertools.cycle(envs)
        if chosen:
            rules = GoalRules(instances, success_fn)
            rules.calibrate(acting, envs[0], options[0])
            shown = map(FixedGoal, shown, itertools.cycle(chosen), itertools.repeat(rules))
        turns = zip(shown, seeds, itertools.cycle(options))
        results = [play_episode(acting, each, seed, copy.copy(option)) for each, seed, option in turns]
        return Evaluation.of(results, tasks)


def _single_envs(instances: Instances, most: int) -> list[gymnasium.Env]:
    """Those of a vector env take turns, since they may hold different tasks."""
    if (vector := instances.vector) is None:
        return [instances.first]
    if isinstance(vector, SyncVectorEnv):
        return list(vector.envs)
    if isinstance(vector, AsyncVectorEnv):
        return [instances.first, *(instances.own(make()) for make in vector.env_fns[1:most])]
    slots = range(min(vector.num_envs, most))
    return [OneSlot(vector, instances.first, slot=slot, evaluated=True) for slot in slots]


def _checked_options(given: object) -> list[dict[str, object] | None]:
    if given is None:
        return [None]
    options = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    if not options or not all(isinstance(option, Mapping | None) for option in options):
        raise UsageError(f"reset_options must be a dict for env.reset, or a list of them, not {given!r:.80}.")
    return [dict(option) if isinstance(option, Mapping) else None for option in options]


def as_policy(policy: Acting | Callable[[Any], object], env: gymnasium.Env) -> Acting:
    """A policy that fits the env, or a function in the form of one. A critic, though callable, is neither."""
    if callable(policy) and not hasattr(policy, "get_action") and not hasattr(policy, "env_spec"):
        return FunctionPolicy(policy, env.action_space)
    check_fit(policy, env)
    return cast(Acting, policy)


def check_fit(policy: object, env: gymnasium.Env | EnvSpec) -> None:
    """Refuse a policy built for other keys, shapes or action bounds than those of an env, or of an `EnvSpec`."""
    if not hasattr(policy, "get_action"):
        raise UsageError(f"Expected a policy, such as run.policy or load_policy(logdir), not {policy!r:.80}.")
    spec = EnvSpec(env.observation_space, env.action_space)
    own = getattr(policy, "env_spec", spec)
    if isinstance(policy, Policy) and not isinstance(env, EnvSpec):  # A spec is what training sees.
        own = dataclasses.replace(own, observation_space=policy.observation_space)
        for stage in policy.stages:
            if isinstance(stage, StateEstimate):  # The env may have the privileged keys or not.
                spec = dataclasses.replace(spec, observation_space=stage.asks_for(spec.observation_space))
    commanded, allowed = getattr(own, "commanded_space", None), spec.action_space
    is_comparable = isinstance(commanded, Box) and isinstance(allowed, Box) and commanded.shape == allowed.shape
    if is_comparable and not outside_box(allowed, np.stack([commanded.low, commanded.high])).any():  # type: ignore[union-attr]
        own = EnvSpec(own.observation_space, allowed)  # It learned from a log, and stays within this env's bounds.
    check_spaces(own, spec, "The policy was built for")


def check_spaces(own: EnvSpec, spec: EnvSpec, subject: str) -> None:
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(own, name), getattr(spec, name)
        if _outline(ours) != _outline(theirs) or (name == "action_space" and not _same_bounds(ours, theirs)):
            raise UsageError(f"{subject} the {name} {ours}, and the env has {theirs}.")


def _outline(space: gymnasium.Space) -> dict[str, object]:
    return {name: (leaf.shape, leaf.flat_dim) for name, leaf in rows.leaf_spaces(space, "").items()}  # type: ignore[attr-defined]


def _same_bounds(ours: gymnasium.Space, theirs: gymnasium.Space) -> bool:
    """Of two spaces with one outline. A policy scales its actions to the bounds that it was built for."""
    others = rows.leaf_spaces(theirs, "")
    return all(
        np.allclose(getattr(leaf, bound, 0), getattr(others[name], bound, 0))
        for name, leaf in rows.leaf_spaces(ours, "").items()
        for bound in ("low", "high", "start")
    )
