"""Checks of what a goal env must declare and do, apart from its rewards."""

from typing import Any

import gymnasium

from goalrl.envs.checker.playing import Played, Player, alike
from goalrl.envs.checker.report import Report
from goalrl.envs.making import layers
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, SUCCESS_KEYS, is_goal_space
from goalrl.rows import ACTION, leaf_spaces
from goalrl.spaces import Box, Dict
from goalrl.spec import EnvSpec


def check_goal_keys(env: gymnasium.Env, spec: EnvSpec, report: Report, *, required: bool) -> None:
    space = spec.observation_space
    if is_goal_space(space):
        _compare_goal_spaces(space[ACHIEVED], space[DESIRED], report)
        return
    findings = report.problems if required else report.warnings
    keys = list(space) if isinstance(space, Dict) else []
    hiding = [layer for layer in list(layers(env))[:-1] if is_goal_space(layer.env.observation_space)]
    if hiding:
        findings.append(
            f"The wrapper {type(hiding[0]).__name__} hides the env's goals, so there can be no hindsight. "
            "Remove it: goalrl takes Dict observations as they are."
        )
    elif ACHIEVED in keys or DESIRED in keys:
        findings.append(
            f"The observation has no {DESIRED if ACHIEVED in keys else ACHIEVED!r}, so there can be no "
            f"hindsight. Its keys are {keys}: add or rename one."
        )
    elif required:
        findings.append(
            f"The observation is not a Dict with {ACHIEVED!r} and {DESIRED!r}, so this env trains only "
            "without hindsight. Add those keys and compute_reward, or wrap it in goalrl.envs.GoalWrapper."
        )


def _compare_goal_spaces(achieved: Any, desired: Any, report: Report) -> None:
    """Bounds may differ, since the goals asked for are often a part of those that can be reached."""
    first, second = leaf_spaces(achieved, "goal"), leaf_spaces(desired, "goal")
    mismatch = f"{ACHIEVED} is {achieved}, but {DESIRED} is {desired}. Hindsight puts one in the other's place"
    if first.keys() != second.keys() or any(_form(first[key]) != _form(second[key]) for key in first):
        raise UsageError(f"{mismatch}, so give both the same space.")
    if any(first[key].dtype != second[key].dtype for key in first):
        report.warnings.append(f"{mismatch}, which changes its precision. Give both the same dtype.")


def _form(space: Any) -> tuple[Any, ...]:
    return space.shape, space.flat_dim, space.dtype.kind == "f"


def check_action_bounds(spec: EnvSpec, report: Report) -> None:
    for name, space in leaf_spaces(spec.action_space, ACTION).items():
        if isinstance(space, Box) and not space.is_bounded():
            report.problems.append(
                f"{name!r} is unbounded, {space}, so policies cannot be scaled to it. Give it finite bounds."
            )


def check_seeding(player: Player, report: Report) -> None:
    first = player.reset()
    # Several tries, as an env with few starts may repeat one by chance.
    if not all(alike(first, player.reset()) for _ in range(3)):
        report.warnings.append(
            "reset ignores its seed, so runs and evaluations cannot be repeated. "
            "Call super().reset(seed=seed) first, and draw every random number from self.np_random."
        )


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
