"""Which numbers of the observation say the same of one object as others do of another."""

from collections.abc import Iterator

import numpy as np

from goalrl.goals.grouping import Steps

_MOST_NUMBERS = 512
"""Beyond the goal's, no more are compared."""
_AROUND = 7
"""The steps around a move that show which of a pair follows which object."""
_DISORDER = 0.4
"""The cost of pairing the first number of a part with the second of another, say."""
_LIKE_PLACES, _LIKE_MOVES, _EXACT = 0.98, 0.9, 0.999_999
"""The least correlations."""

Pairs = list[tuple[int, int]]


def find_twins(
    steps: Steps, members: np.ndarray, owners: np.ndarray, moving: np.ndarray, kinds: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """`Parts.twins` and `Parts.holders`, from `owners` `[P, C]` and `moving` `[n, P]`. Each part has its kind."""
    twins, holders = np.arange(owners.shape[1]), np.full(owners.shape[1], -1)
    for part in range(len(owners)):
        if (first := kinds.index(kinds[part])) < part:
            both = [first, part]
            pairs = _pair_goal(steps, members[both], moving[:, both])
            for one, other in pairs + _pair_others(steps, pairs, owners[both], moving[:, both]):
                if holders[one] == holders[other] == -1 and other not in twins[holders >= 0]:
                    twins[other], holders[other] = one, part
    return twins, holders


def _pair_goal(steps: Steps, members: np.ndarray, moving: np.ndarray) -> Pairs:
    """Numbers that the same actions move, and that vary as widely. In doubt, they are in the same order."""
    places, traits = [np.flatnonzero(each) for each in members], []
    pushes = steps.actions + np.roll(steps.actions, 1, axis=0)  # An action may take a step to have its effect.
    for numbers, rows in zip(places, moving.T, strict=True):
        effects = _unit(steps.changes[rows][:, numbers]).T @ _unit(pushes[rows])
        spreads = steps.desired[:, numbers].std(axis=0) + steps.numbers[:, numbers].std(axis=0)
        traits.append(np.column_stack([effects, _unit(spreads)]))
    costs = ((traits[0][:, None] - traits[1]) ** 2).sum(axis=-1) + _DISORDER * (1 - np.eye(len(places[0])))
    return [(places[0][one], places[1][other]) for one, other in _cheapest(costs)]


def _pair_others(steps: Steps, goal_pairs: Pairs, owners: np.ndarray, moving: np.ndarray) -> Pairs:
    """Two numbers are a pair if they differ as the objects' places do, or their moves. That holds of copies, of places
    relative to a gripper, and of speeds. What else follows each object, such as its angles, is paired in order."""
    size = steps.desired.shape[1]
    free = size + np.flatnonzero(np.ptp(steps.numbers[:, size:], axis=0))[:_MOST_NUMBERS]
    ones, others = np.transpose(goal_pairs)
    pairs: Pairs = []
    after = steps.numbers + steps.changes
    for goals, least in ((after, _LIKE_PLACES), (steps.changes, _LIKE_MOVES)):
        likeness = _likeness(after[:, free], goals[:, ones] - goals[:, others])
        # What moves only with one object, or far more than its partner, may follow a few jolts by chance.
        spreads, is_owned = after[:, free].std(axis=0), owners[:, free].any(axis=0)
        is_doubtful = (spreads[:, None] > 5 * spreads) | is_owned
        is_pair = likeness > np.where(is_doubtful | is_doubtful.T, _EXACT, least)
        is_pair &= ~(owners[:, free].T @ owners[:, free])
        for one, other in _cheapest(np.where(is_pair, -likeness, np.inf), is_one_set=True):
            pairs.append((free[one], free[other]))
        free = np.setdiff1d(free, np.ravel(pairs).astype(int))
    rows = np.convolve(moving.any(axis=1), np.ones(_AROUND), "same") > 0
    agent = free[~owners[:, free].any(axis=0)][: rows.sum() // _AROUND]
    leaning = _fit(steps, rows, [*ones, *agent]) + owners[0] - _fit(steps, rows, [*others, *agent]) - owners[1]
    pairs = [(one, other) if leaning[one] > leaning[other] else (other, one) for one, other in pairs]
    left = [free[owned[free]] for owned in owners]
    return pairs + (list(zip(*left, strict=True)) if len(left[0]) == len(left[1]) else [])


def _fit(steps: Steps, rows: np.ndarray, numbers: list[int]) -> np.ndarray:
    """`[C]`: the share of each number's changes in these rows that the actions and the changes of `numbers` explain."""
    causes = np.column_stack([steps.actions, np.roll(steps.actions, 1, axis=0), steps.changes[:, numbers]])[rows]
    explained = causes @ np.linalg.lstsq(causes, _unit(steps.changes[rows]))[0]
    return (explained**2).sum(axis=0)


def _likeness(numbers: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """`[m, m]`: how closely one of `numbers` `[n, m]` less another is correlated with any of `differences` `[n, k]`."""
    numbers = numbers - numbers.mean(axis=0)
    products, along = numbers.T @ numbers, numbers.T @ _unit(differences - differences.mean(axis=0))
    squares = np.diag(products)
    lengths = np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))
    is_clear = lengths > 1e-4 * np.sqrt(squares[:, None] + squares)
    return np.abs(along[:, None] - along).max(axis=-1) / np.where(is_clear, lengths, np.inf)


def _cheapest(costs: np.ndarray, *, is_one_set: bool = False) -> Iterator[tuple[int, int]]:
    """Rows paired with columns, greedily, while any cost is finite."""
    while np.isfinite(costs).any():
        one, other = divmod(int(costs.argmin()), len(costs))
        yield one, other
        costs[one] = costs[:, other] = np.inf
        if is_one_set:
            costs[other] = costs[:, one] = np.inf


def _unit(columns: np.ndarray) -> np.ndarray:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
