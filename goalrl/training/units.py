"""Whether recorded episodes are in the units of an env, by a few steps of the env itself."""

import copy
from collections.abc import Callable

import gymnasium
import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, holds_floats
from goalrl.replay.datasets.recording import OBSERVATION, Recording
from goalrl.replay.datasets.survey import Steps, Survey, linear_fit
from goalrl.replay.store.layout import TransitionLayout
from goalrl.spaces.reading import copied, reset_env, step_env
from goalrl.spec import EnvSpec

STEPS = 30
_OTHER_SIZE, _OTHER_SPEED = 20, 5
"""Ratios that no difference of behaviour explains."""
_UNEXPLAINED = 0.2


def check_units(recording: Recording, spec: EnvSpec, env: gymnasium.Env) -> None:
    compare_units(recording, spec, lambda: _play(env, spec))


def compare_units(recording: Recording, spec: EnvSpec, play: Callable[[], Steps]) -> None:
    """Refuse places of quite another size than the env's, and actions that move them at quite another speed."""
    layout = TransitionLayout(spec)
    name = ACHIEVED if ACHIEVED in layout.observations else OBSERVATION
    recorded = Survey.of(recording, layout).steps
    if name not in recorded.before or not holds_floats(layout.observations[name]):
        return
    played = play()
    seen = np.abs(np.vstack([played.after[name], played.before[name], played.before.get(DESIRED, played.before[name])]))
    usual, largest = np.median(np.abs(recorded.starts[name]).max(axis=1)), np.abs(recorded.after[name]).max()
    if 0 < _OTHER_SIZE * seen.max() < usual or _OTHER_SIZE * largest < np.abs(played.starts[name]).max():
        raise UsageError(
            f"The recorded {name!r} reaches {largest:.3g}, and the env's {seen.max():.3g}, so they are in other units "
            f"or have another origin. Convert the episodes in {recording.name} to the env's."
        )
    acted = layout.actions.get(rows.ACTION)
    if acted and holds_floats(acted) and rows.ACTION in recorded.before:
        actions = recorded.before[rows.ACTION].clip(acted.low.ravel(), acted.high.ravel())  # type: ignore[attr-defined]
        ratio = _speed_ratio(actions, recorded.after[name] - recorded.before[name], played, name)
        if not 1 / _OTHER_SPEED < ratio < _OTHER_SPEED:
            raise UsageError(
                f"A recorded action moves {name!r} {ratio:.3g} times as far as it does in the env, so the actions are "
                f"in other units, or at another rate. Convert the episodes in {recording.name} to the env's."
            )


def _speed_ratio(actions: np.ndarray, motion: np.ndarray, played: Steps, name: str) -> float:
    """1 unless the action alone explains the motion, in the recording and in the env."""
    slopes, unexplained = linear_fit(played.before[rows.ACTION], own := played.after[name] - played.before[name])
    plain = np.maximum(unexplained, linear_fit(actions, motion)[1]) < _UNEXPLAINED
    plain &= (motion.std(axis=0) > 0) & (own.std(axis=0) > 0)
    expected = np.linalg.norm((actions @ slopes)[:, plain].std(axis=0))
    is_told = expected > 0 and 3 * actions.shape[1] <= min(STEPS, len(actions))
    return float(np.linalg.norm(motion[:, plain].std(axis=0)) / expected) if is_told else 1.0


def _play(env: gymnasium.Env, spec: EnvSpec) -> Steps:
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    before, taken, after, starts, has_ended = [], [], list[object](), list[object](), True
    for _ in range(STEPS):
        if has_ended:
            starts.append(copied(reset_env(env, len(starts)).observation))
        before.append(starts[-1] if has_ended else after[-1])
        taken.append(rows.to_columns(spec.action_space, action := actions.sample(), rows.ACTION))
        result = step_env(env, action)
        after.append(copied(result.observation))
        has_ended = result.ended
    return as_steps(spec, before, taken, after, starts)


def as_steps(spec: EnvSpec, before: list, actions: list[rows.Row], after: list, starts: list) -> Steps:
    """From observations as the env gives them, and actions as columns."""
    space, name = spec.observation_space, rows.observation_name(spec.observation_space)
    sides = [[rows.to_columns(space, each, name) for each in side] for side in (before, after, starts)]
    sides[0] = [row | action for row, action in zip(sides[0], actions, strict=True)]
    return Steps(*({key: np.array([np.ravel(row[key]) for row in side], float) for key in side[0]} for side in sides))
