"""Checks of what a goal env must declare and do, apart from its rewards."""

import itertools

import gymnasium
import numpy as np

from goalrl.envs.checker.playing import Played, Player
from goalrl.envs.checker.report import Report
from goalrl.envs.instances.making import layers
from goalrl.envs.scoring import Scorer
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS, is_goal_space
from goalrl.goals.functions import takes_goals
from goalrl.rows import ACTION, BUFFER_COLUMNS, LOG_PREFIX, leaf_spaces, observation_name, refuse_taken_names
from goalrl.spaces import Box
from goalrl.spec import EnvSpec
from goalrl.trees import leaves

SOLVER_SHARE = 0.05
"""What a simulator may carry over a reset in its solver, as a share of an episode's movement."""


def check_spaces(spec: EnvSpec, report: Report, *, relabels: bool, makes_goals: bool) -> None:
    space = spec.observation_space
    observed = leaf_spaces(space, observation_name(space))
    logged = [key for key in observed if key.startswith(LOG_PREFIX)]
    refuse_taken_names(observed, (*BUFFER_COLUMNS, *logged) if relabels else ())
    if relabels and not makes_goals:
        _compare_goal_spaces(space[ACHIEVED], space[DESIRED], report)
    actions = leaf_spaces(spec.action_space, ACTION)
    boxes = {name: leaf for name, leaf in actions.items() if isinstance(leaf, Box)}
    for name, box in boxes.items():
        if not box.is_bounded():
            report.problems.append(
                f"{name!r} is unbounded, {box}, so policies cannot be scaled to it. Give it finite bounds."
            )


def check_lost_goals(views: list[gymnasium.Env], steps: list[Played], report: Report) -> None:
    """Of an env whose observation lacks the two goals: name the signs that it was meant to have them."""
    findings, report.has_hindsight = report.warnings, False
    stack = [layer for env in views for layer in layers(env)]
    space = views[0].observation_space
    keys, info_keys = list(leaf_spaces(space, observation_name(space))), list(steps[0].info)
    named = [key for key in (ACHIEVED, DESIRED) if key in getattr(space, "keys", tuple)()]
    hiding = [outer for outer, inner in itertools.pairwise(stack) if is_goal_space(inner.observation_space)]
    has_reward = any(takes_goals(getattr(layer, "compute_reward", None)) for layer in stack)
    seen = f"The observation has the keys {keys}, and info has {info_keys}"
    remedy = "goalrl.envs.GoalWrapper(env, achieved_goal=..., desired_goal=...), with a key or a function for each goal"
    if hiding:
        findings.append(
            f"The wrapper {type(hiding[0]).__name__} hides the env's goals, so there can be no hindsight. "
            "Remove it: goalrl takes Dict observations as they are."
        )
    elif named:
        findings.append(
            f"The observation has no {DESIRED if ACHIEVED in named else ACHIEVED!r}, so there can be no "
            f"hindsight. {seen}: add or rename one, or use {remedy}."
        )
    elif has_reward or any(ACHIEVED in str(key).split("/") for key in keys + info_keys):
        findings.append(
            f"The env has {'compute_reward' if has_reward else 'goals'}, but no {ACHIEVED!r} and {DESIRED!r} at the "
            f"top of its observation, so there can be no hindsight. {seen}. Use {remedy}."
        )
    else:
        report.notes.append(
            f"The observation is not a Dict with {ACHIEVED!r} and {DESIRED!r}, so this env trains only "
            "without hindsight. Add those keys and compute_reward, or wrap it in goalrl.envs.GoalWrapper."
        )


def _compare_goal_spaces(achieved: gymnasium.Space, desired: gymnasium.Space, report: Report) -> None:
    """Bounds may differ, since the goals asked for are often a part of those that can be reached."""
    first, second = leaf_spaces(achieved, "goal"), leaf_spaces(desired, "goal")
    mismatch = f"{ACHIEVED} is {achieved}, but {DESIRED} is {desired}. Hindsight puts one in the other's place"
    if first.keys() != second.keys() or any(_form(first[key]) != _form(second[key]) for key in first):
        raise UsageError(f"{mismatch}, so give both the same space, or pass relabel_fn.")
    if any(first[key].dtype != second[key].dtype for key in first):
        report.notes.append(f"{mismatch}, at the precision of {DESIRED}.")


def _form(space: gymnasium.Space) -> tuple[object, ...]:
    return space.shape, gymnasium.spaces.flatdim(space), np.dtype(space.dtype).kind == "f"


def check_repeats(player: Player, steps: list[Played], scorer: Scorer | None, report: Report) -> None:
    """Play the first episode again, asking the goal functions between its steps as training will."""
    steps = [step for step in steps if step.episode == 0]
    answers = scorer.answers() if scorer else np.zeros(0)

    def repeats(asked: Scorer | None) -> bool:
        again = []
        for step in player.replay(steps):
            again.append(step)
            if asked:
                asked.refuse_change(answers)
        if len(again) != len(steps) or not _are_near([s.after for s in steps], [s.after for s in again], steps):
            return False
        ours, theirs = (np.array([step.reward for step in each]) for each in (steps, again))
        return np.allclose(ours, theirs, rtol=1e-3, atol=SOLVER_SHARE * np.ptp(ours))

    is_repeated = repeats(scorer)
    # Several tries, as an env with few starts may repeat one by chance.
    if not all(_are_near([steps[0].before], [player.reset()], steps) for _ in range(2)):
        report.warn(
            "reset ignores its seed, or keeps something of earlier episodes, so runs and evaluations cannot be "
            "repeated. Call super().reset(seed=seed) first, and draw every random number from self.np_random."
        )
    elif not is_repeated and scorer and repeats(None) and not repeats(scorer) and repeats(None):
        raise UsageError(
            "Calling the reward or terminal function changes what the env does, and hindsight calls them all the "
            "time. Move that change into step, or take the functions from a second env that is not trained on."
        )
    elif not is_repeated:
        report.warn(
            "The same seed and actions gave another episode from the same start, so runs cannot be repeated. Some "
            "state survives reset, or step draws random numbers from elsewhere than self.np_random."
        )


def _are_near(observations: list[object], others: list[object], steps: list[Played]) -> bool:
    """But for a share of how far each key moved in these steps. The goals count as one key."""
    seen = _columns([steps[0].before, *(step.after for step in steps)])
    movements = {key: np.ptp(column, axis=0).max(initial=0) for key, column in seen.items()}
    if {ACHIEVED, DESIRED} <= seen.keys() and seen[ACHIEVED].shape == seen[DESIRED].shape:
        gap = np.abs(seen[ACHIEVED] - seen[DESIRED]).max(initial=0)
        movements |= dict.fromkeys((ACHIEVED, DESIRED), movements[ACHIEVED] + SOLVER_SHARE * gap)
    ours, theirs = _columns(observations), _columns(others)
    return all(np.abs(ours[key] - theirs[key]).max(initial=0) <= SOLVER_SHARE * movements[key] for key in seen)


def _columns(observations: list[object]) -> dict[str, np.ndarray]:
    keyed = [each if isinstance(each, dict) else {"": each} for each in observations]
    return {
        key: np.array([np.concatenate([[], *map(np.ravel, leaves(each[key]))]) for each in keyed]) for key in keyed[0]
    }


def check_time_limit(spec: EnvSpec, steps: list[Played], report: Report) -> None:
    if spec.max_episode_length is not None or any(step.truncated for step in steps):
        return
    remedy = "Pass max_episode_length, or register the env with max_episode_steps."
    if steps[-1].terminated:
        report.notes.append(f"No time limit is declared. If a policy can avoid every ending, add one. {remedy}")
    else:
        report.warnings.append(f"There is no time limit, and an episode did not end by itself. {remedy}")


def check_success_flag(steps: list[Played], report: Report) -> None:
    # Some envs give the flag only at an episode's end.
    ended = any(step.terminated or step.truncated for step in steps)
    if ended and not any(key in step.info for step in steps for key in SUCCESS_KEYS):
        report.warnings.append(
            'The env does not say when it succeeds, so success rates may be missing. Set info["is_success"] in step.'
        )


def check_goals_move(steps: list[Played], report: Report) -> None:
    before, after = _columns([step.before for step in steps]), _columns([step.after for step in steps])
    gaps = after[ACHIEVED] - after[DESIRED] if after[ACHIEVED].shape == after[DESIRED].shape else 0
    if np.abs(after[ACHIEVED] - before[ACHIEVED]).max() <= 1e-5 * np.abs(gaps).max():
        report.warnings.append(
            f"{ACHIEVED} never moved in {len(steps)} random steps, and hindsight learns only from goals that "
            "move. See that step updates it. If it moves only on contact, check more episodes, start nearer "
            "to the object, or add demonstrations."
        )
