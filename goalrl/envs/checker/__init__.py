"""Plays an env at random, and says in plain words what would break hindsight and how to mend it."""

from collections.abc import Mapping
from contextlib import ExitStack

from goalrl.envs.checker import contract
from goalrl.envs.checker.other_goals import Trials, try_other_goals
from goalrl.envs.checker.playing import Player
from goalrl.envs.checker.report import Report
from goalrl.envs.checker.rewards import RewardCheck, unknown_wrappers
from goalrl.envs.checker.shown_goals import check_goal_is_shown_once
from goalrl.envs.instances.instances import Instances, OneSlot
from goalrl.envs.scoring import Functions, Scorer, goal_function, lacks_picture_reward
from goalrl.goals.fields import ACHIEVED, DESIRED, is_goal_space
from goalrl.goals.functions import GoalCallable, Question
from goalrl.settings import checked

QUICK_STEPS, QUICK_REPLAY = 20, 9
LONGEST_EPISODE = 1000


def check_env(
    env: object,
    *,
    episodes: int = 5,
    seed: int = 0,
    env_kwargs: Mapping[str, object] | None = None,
    max_episode_length: int | None = None,
    reward_fn: GoalCallable | None = None,
    terminal_fn: GoalCallable | None = None,
    relabel_fn: GoalCallable | None = None,
) -> Report:
    """Play random episodes of an id, an env, a vector env or a function that makes one, and report on them.

    The report has `ok`, `problems`, `warnings` and `notes`, and prints as text.
    """
    episodes = checked("episodes", episodes, int, low=1, high=10_000)
    with ExitStack() as stack:
        instances = Instances(env, stack, env_kwargs=env_kwargs, max_episode_length=max_episode_length)
        if reward_fn or terminal_fn or not lacks_picture_reward(instances.outer):
            return inspect_env(instances, seed, (reward_fn, terminal_fn, relabel_fn), episodes=episodes)[0]
        report = inspect_env(instances, seed, None, episodes=episodes)[0]
        report.note(
            "The goals are pictures and the env has no compute_reward, so train learns what they mean before it "
            "begins. That is not tried here."
        )
        return report


def inspect_env(
    instances: Instances,
    seed: int,
    functions: Functions | None,
    *,
    episodes: int | None = None,
    is_bound: bool = False,
    seeks_goals: bool = True,
) -> tuple[Report, Scorer | None]:
    """Run all checks on `episodes`, or the quick ones if that is None, and give the scorer that they were made with.

    Without `functions` nothing will be relabelled. With `is_bound`, a buffer holds them already.
    """
    seed, report, scorer = checked("seed", seed, int), Report(instances.name), None
    first, outer, spec = instances.first, instances.outer, instances.spec
    functions = functions if is_goal_space(spec.observation_space) else None
    reward_fn = functions and functions[0]
    # A vector env is played twice: as a single env, and as training will see it.
    views = [first] if first is outer or isinstance(first, OneSlot) else [first, outer]
    is_wrapped = instances.vector is not None and instances.vector is not instances.vector.unwrapped
    scored = views[-1] if is_wrapped and (reward_fn or goal_function(outer, "compute_reward")) else first

    def make_scorer(functions: Functions, example: Question | None) -> Scorer:
        if not is_bound:
            return instances.scorer(scored, functions, example)
        scorer = Scorer(scored, None, *functions)
        if example:
            scorer.pose(*example)
        return scorer

    if not instances.may_play:
        return report, functions and make_scorer(functions, None)
    with report.catching():
        contract.check_spaces(
            spec, report, relabels=functions is not None, makes_goals=bool(functions and functions[2])
        )
        trials = Trials([], [], [])
        for env in views:
            is_scored = functions is not None and (env is scored or (env is outer and is_wrapped))
            player = Player(env, seed, unknown_wrappers(env, reward_fn) if is_scored else [])
            steps = player.play(episodes, LONGEST_EPISODE) if episodes else player.play_steps(QUICK_STEPS)
            rewards = None
            if functions and is_scored and is_goal_space(env.observation_space):
                rewards = RewardCheck(player, steps, report, reward_fn, looks_inside=env is scored and not is_bound)
                start = steps[0].before
                scorer = scorer or make_scorer(functions, (start[ACHIEVED], start[DESIRED], steps[0].info))
                rewards.use(scorer)
            contract.check_repeats(player, steps[: None if episodes else QUICK_REPLAY], scorer, report)
            if rewards:
                trials = try_other_goals(player, steps, rewards.reached)
                rewards.run(trials, thorough=episodes is not None)
        instances.refuse_shared_slots()
        if episodes:
            contract.check_time_limit(spec, steps, report)
        if functions:
            contract.check_success_flag(steps, report)
            check_goal_is_shown_once(player, steps, trials, report)
            if episodes:
                contract.check_goals_move(steps, report)
        elif seeks_goals and not is_goal_space(spec.observation_space):
            contract.check_lost_goals(views[::-1], steps, report)
    return report, scorer
