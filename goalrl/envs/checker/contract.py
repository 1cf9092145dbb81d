"""Checks of what a goal env must declare and do, apart from its rewards."""

import itertools

import gymnasium
import numpy as np

from goalrl.envs.checker.playing import Played, Player, alike
from goalrl.envs.checker.report import Report
from goalrl.envs.making import layers
from goalrl.envs.scoring import Scorer
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS, is_goal_space
from goalrl.goals.functions import takes_goals
from goalrl.rows import ACTION, BUFFER_COLUMNS, LOG_PREFIX, leaf_spaces, observation_name, refuse_taken_names
from goalrl.spaces import Box
from goalrl.spec import EnvSpec
from goalrl.trees import leaves

SOLVER_NOISE, SOLVER_SHARE = 1e-3, 0.05
"""What a simulator may carry over a reset in its solver: an amount, and a share of an episode's movement."""
MORE_GOALS, NUMBERS_COMPARED = 3, 8


def check_spaces(spec: EnvSpec, report: Report, *, relabels: bool) -> None:
    space = spec.observation_space
    observed = leaf_spaces(space, observation_name(space))
    logged = [key for key in observed if key.startswith(LOG_PREFIX)]
    refuse_taken_names(observed, (*BUFFER_COLUMNS, *logged) if relabels else ())
    if relabels:
        _compare_goal_spaces(space[ACHIEVED], space[DESIRED], report)
    actions = leaf_spaces(spec.action_space, ACTION)
    boxes = {name: leaf for name, leaf in actions.items() if isinstance(leaf, Box)}
    for name, box in boxes.items():
        if not box.is_bounded():
            report.problems.append(
                f"{name!r} is unbounded, {box}, so policies cannot be scaled to it. Give it finite bounds."
            )


def check_lost_goals(views: list[gymnasium.Env], steps: list[Played], report: Report, *, required: bool) -> None:
    """Of an env whose observation lacks the two goals: name the signs that it was meant to have them."""
    findings = report.problems if required else report.warnings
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
    elif required:
        findings.append(
            f"The observation is not a Dict with {ACHIEVED!r} and {DESIRED!r}, so this env trains only "
            "without hindsight. Add those keys and compute_reward, or wrap it in goalrl.envs.GoalWrapper."
        )


def _compare_goal_spaces(achieved: gymnasium.Space, desired: gymnasium.Space, report: Report) -> None:
    """Bounds may differ, since the goals asked for are often a part of those that can be reached."""
    first, second = leaf_spaces(achieved, "goal"), leaf_spaces(desired, "goal")
    mismatch = f"{ACHIEVED} is {achieved}, but {DESIRED} is {desired}. Hindsight puts one in the other's place"
    if first.keys() != second.keys() or any(_form(first[key]) != _form(second[key]) for key in first):
        raise UsageError(f"{mismatch}, so give both the same space.")
    if any(first[key].dtype != second[key].dtype for key in first):
        report.warnings.append(f"{mismatch}, which changes its precision. Give both the same dtype.")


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
        return len(again) == len(steps) and all(map(_is_near, _columns(steps), _columns(again)))

    is_repeated = repeats(scorer)
    # Several tries, as an env with few starts may repeat one by chance.
    if not all(alike(steps[0].before, player.reset(), SOLVER_NOISE) for _ in range(2)):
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


def _columns(steps: list[Played]) -> list[np.ndarray]:
    return [
        np.array(column, float) for column in zip(*(leaves((step.after, step.reward)) for step in steps), strict=True)
    ]


def _is_near(first: np.ndarray, second: np.ndarray) -> bool:
    movement = np.ptp(first, axis=0).max(initial=0)
    return np.allclose(first, second, rtol=1e-6, atol=SOLVER_NOISE + SOLVER_SHARE * movement)


def check_goal_is_shown_once(player: Player, steps: list[Played], report: Report) -> None:
    """Hindsight replaces `desired_goal` alone, so a copy of it, or the way to it, would be left stale."""
    seen = [step.after for step in steps[-50:]] + [player.reset(2**20 + extra) for extra in range(MORE_GOALS)]

    def numbers(key: str) -> np.ndarray:
        return np.array([np.concatenate([np.ravel(leaf) for leaf in leaves(each[key])]) for each in seen], float)

    achieved, desired = numbers(ACHIEVED), numbers(DESIRED)
    spread = np.ptp(desired, axis=0)
    varying = np.argsort(-spread)[: min(NUMBERS_COMPARED, np.count_nonzero(spread > SOLVER_NOISE))]
    forms = {
        "the goal": desired,
        "the way to the goal": desired - achieved,
        "the way from the goal": achieved - desired,
    }
    for key in [
        key for key in seen[0] if key not in (ACHIEVED, DESIRED) and varying.size and list(leaves(seen[0][key]))
    ]:
        shown = numbers(key)
        for name, form in forms.items():
            if all(np.isclose(shown, form[:, [index]], atol=1e-5).all(axis=0).any() for index in varying):
                report.warn(
                    f"{key!r} holds {name}, which hindsight does not replace there, so relabelled steps will show "
                    f"two different goals. Take it out of {key!r}: the policy sees {DESIRED} anyway."
                )
                return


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
    if all(alike(step.before[ACHIEVED], step.after[ACHIEVED]) for step in steps):
        report.warnings.append(
            f"{ACHIEVED} never moved in {len(steps)} random steps, and hindsight learns only from goals that "
            "move. See that step updates it. If it moves only on contact, check more episodes, start nearer "
            "to the object, or add demonstrations."
        )
