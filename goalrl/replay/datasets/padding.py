"""How many steps of each episode are real, in arrays `[episodes, steps, ...]` that are padded to one length."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import DESIRED
from goalrl.replay.datasets.roles import Roles
from goalrl.replay.datasets.table import Column
from goalrl.rows import ACTION


def stated_lengths(column: Column, name: str, steps: int, source: str) -> np.ndarray:
    lengths = column.whole().ravel()
    if len(odd := np.flatnonzero(~np.isin(lengths, np.arange(steps + 1)))) or not lengths.any():
        episode = odd[0] if len(odd) else 0
        raise UsageError(
            f"{name!r} in {source} gives episode {episode} the length {lengths[episode]}, and the actions have room "
            f"for {steps:,} steps. Give the number of each episode's actions."
        )
    return lengths.astype(int)


def found_lengths(roles: Roles, episodes: int, steps: int) -> np.ndarray:
    """Without the last rows that hold only zeros or NaN. The episodes of `roles` stand one after another."""
    whole, blank = np.full(episodes, steps), _are_blank(roles.steps[ACTION]).reshape(episodes, steps)
    if not blank[:, -1].any():
        return whole
    keys = [key for key in roles.observed if key.partition("/")[0] != DESIRED]
    for key in [key for key in keys if not roles.observed[key].is_picture] or keys:
        sides = (_are_blank(side[key]) for side in (roles.observed, roles.following) if key in side)
        blank &= np.any(list(sides), axis=0).reshape(blank.shape)
    padding = np.logical_and.accumulate(blank[:, ::-1], axis=1)[:, ::-1]
    if padding.all() or not padding.any():
        return whole
    # Where zeros also occur within episodes, as on a grid, only the flags of an early end tell them from padding.
    flags = np.zeros_like(blank)
    for column in (each for role in ("terminal", "timeout", "done") for each in roles.marks.get(role, ())):
        flags |= (column.whole().reshape(episodes, steps, -1) == 1).any(axis=2)
    are_flagged = flags[padding[:, -1], :-1].any(axis=1).mean() > 0.5
    return whole - padding.sum(axis=1) if are_flagged or (blank == padding)[:, 1:].all() else whole


def _are_blank(column: Column) -> np.ndarray:
    flat = (piece.reshape(len(piece), -1) for piece in column.pieces())
    return np.concatenate([((rows == 0) | np.isnan(rows)).all(axis=1) for rows in flat])
