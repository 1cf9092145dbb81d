"""Who reads which columns, where some are privileged."""

from collections.abc import Sequence

import gymnasium

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, linked_keys
from goalrl.networks.coding.inputs import chosen_leaves, is_under
from goalrl.spaces.frames import frame_layouts


def visible_columns(space: gymnasium.Space, privileged_keys: Sequence[str]) -> list[str]:
    """What the estimator reads: all that the policy is given, but the goal, which says nothing of the state."""
    leaves = rows.leaf_spaces(space, "")
    hidden = [*privileged_keys, DESIRED, *linked_keys(leaves).values()]
    return [name for name in leaves if not is_under(name, hidden)]


def teacher_keys(
    space: gymnasium.Space, privileged_keys: Sequence[str], chosen: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """What the agent's own networks read, unless that is `chosen`: all but the cameras. Refuses unfit keys."""
    frames = frame_layouts(space)
    if not isinstance(space, gymnasium.spaces.Dict):
        raise UsageError(f"privileged_keys must pick keys of a Dict, and the observations are {space}.")
    for name in chosen_leaves(space, privileged_keys, "privileged_keys"):
        if name in frames:
            raise UsageError(
                f"The privileged key {name!r} holds images, and only numbers and choices can be estimated. "
                "Give what it shows as numbers, or take it out of the observation."
            )
        if is_under(name, [DESIRED]):
            raise UsageError(f"{DESIRED} cannot be privileged: the policy must be told the goals that hindsight makes.")
    if not visible_columns(space, privileged_keys):
        raise UsageError(f"privileged_keys={privileged_keys!r} leaves the policy nothing from which to estimate them.")
    cameras = [name for name in frames if not is_under(name, [ACHIEVED, DESIRED])]
    if chosen is not None or not cameras:
        return chosen
    return tuple(name for name in rows.leaf_spaces(space, "") if name not in cameras)
