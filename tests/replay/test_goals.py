"""Which goals are drawn, and how they are stored."""

import warnings

import numpy as np
import pytest
from gymnasium import spaces

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer
from tests.replay.corridor import (
    LINE,
    add_rows,
    assert_same,
    filled,
    goal_spec,
    observe,
    outcomes,
    row,
    snapshot,
    sparse,
    walk,
)

pytestmark = pytest.mark.usefixtures("no_other_warnings")


@pytest.mark.parametrize(
    ("strategy", "first", "second"),
    [
        ("final", {2}, {2}),
        ("future", {1, 2}, {2}),
        ("episode", {1, 2}, {1, 2}),
        ("random", {1, 2, 8}, {1, 2, 8}),
        ("desired", {-9, 50}, {-9, 50}),
        ({"final": 1, "desired": 3, "random": 0}, {2, -9, 50}, {2, -9, 50}),
        (lambda steps, lengths, generator: steps + 1, {1}, {2}),
    ],
)
def test_which_goals_can_be_drawn(kind, strategy, first, second):
    found = outcomes(filled(kind, walk([7, 8], 50), walk([0, 1, 2]), strategy=strategy))
    assert {goal for position, goal in found if position == 0} == first | {-9}
    relabels_last_step = kind is OnlineHERBuffer
    assert {goal for position, goal in found if position == 1} == (second if relabels_last_step else set()) | {-9}


def test_a_mix_follows_its_weights():
    strategy = {"final": 1, lambda steps, lengths, generator: np.ones_like(steps): 3}
    goals = filled(OnlineHERBuffer, walk([0, 1, 2]), strategy=strategy, replay_k=4).sample(8000)["desired_goal"]
    assert [np.mean(goals == goal) for goal in (-9, 2, 1)] == pytest.approx([0.2, 0.2, 0.6], abs=0.02)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("futur", "Did you mean 'future'"),
        ({"final": -1}, "weights"),
        ({}, "weights"),
        (3, "a name"),
        (lambda steps, lengths, generator: lengths + 1, "from 1 to the"),
    ],
)
def test_a_bad_strategy_is_named(kind, strategy, message):
    with pytest.raises(UsageError, match=message):
        filled(kind, walk(range(3)), strategy=strategy).sample(9)


def test_one_step_episodes_get_hindsight():
    assert outcomes(filled(OnlineHERBuffer, walk([0, 1]))) == {(0, 1): (0, False), (0, -9): (-1, False)}


def test_an_unfinished_episode_is_sampled_and_a_reset_closes_it(kind):
    buffer = filled(kind)
    add_rows(buffer, [0, 1, 2], finish=False)
    assert {position for position, _ in outcomes(buffer)} == {0, 1}
    add_rows(buffer, [10, 11], finish=False)
    found = outcomes(buffer)
    assert {goal for position, goal in found if position < 10} == {-9, 1, 2}
    assert not any(terminal for _, terminal in found.values())


@pytest.mark.parametrize("shown", [[1, 7, 7, 7], [1, 1, 7, 7]], ids=["at once", "a step late"])
def test_a_goal_that_changes_within_an_episode_is_not_taken_for_a_cost(kind, shown):
    found = outcomes(filled(kind, walk([0, 1, 1.2, 3], shown) | {"rewards": [0, -1, -1]}))
    assert [found[step][0] for step in [(0, 1), (1, 7), (1, 1.2), (1, 3)]] == [0, -1, 0, -1]
    assert (1, 1) not in found


def test_a_goal_that_is_shown_late_fits_the_reward_in_both_rows_after_loading_too(kind):
    played, loaded = filled(kind), filled(kind)
    for step, (position, goal, reward) in enumerate([(0, 1, 0), (1, 1, 0), (1.2, 7, -1), (3, 7, -1)]):
        played.add(row(position, goal, reward=reward, first=step == 0, last=step == 3))
    loaded.load(played.save())
    for batch in (played.sample(3000), loaded.sample(3000)):
        for column in (0, 1):
            assert_same(batch["reward"][:, 1], sparse(batch["achieved_goal"][:, 1], batch["desired_goal"][:, column]))


@pytest.mark.parametrize(
    ("space", "goal"),
    [
        (spaces.Discrete(9, start=-1), lambda n: n),
        (spaces.MultiDiscrete([9, 9]), lambda n: np.array([n, 8 - n])),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), lambda n: np.full((4, 4, 3), 250 + n, np.uint8)),
        (
            spaces.Dict(at=LINE, more=spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)])),
            lambda n: {"at": np.array([n / 3]), "more": (n, np.array([n % 2, 1], np.int8))},
        ),
    ],
)
def test_goals_keep_their_structure_and_dtype(kind, space, goal):
    warnings.filterwarnings("ignore", ".*row by row")

    def reward_fn(achieved, desired, info):
        assert achieved in space and desired in space
        return np.array_equal(spaces.flatten(space, achieved), spaces.flatten(space, desired)) - 1.0

    path = walk(range(4))
    for n, seen in enumerate((*path["observations"], path["next_observations"][-1])):
        seen |= {"achieved_goal": goal(n), "desired_goal": goal(5)}
    buffer = filled(kind, path, reward_fn=reward_fn, spec=goal_spec(space), strategy="final", replay_k=2)
    batch = buffer.sample(40)
    names = [name for name in batch if name.startswith("achieved")]
    same = [(batch[name] == batch[name.replace("achieved", "desired")])[:, 1] for name in names]
    met = np.all([part.reshape(40, -1).all(axis=1) for part in same], axis=0)
    assert (batch["reward"][:, 1] == met - 1.0).all()
    assert met.any() == (kind is OnlineHERBuffer)
    assert all(batch[name].dtype == space.dtype for name in names if space.dtype)


def test_goals_are_scored_raw_and_at_the_envs_precision(kind):
    def reward_fn(achieved, desired, info):
        return (np.abs(achieved - desired)[..., 0] < 5e-8) - 1.0

    positions = 1000 + 1e-7 * np.arange(3)
    found = outcomes(filled(kind, walk(positions), reward_fn=reward_fn))
    assert [found[positions[0], goal][0] for goal in positions[1:]] == [0, -1]


@pytest.mark.parametrize("key", ["observation", "desired_goal", "action", "reward"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_not_a_number_is_refused_by_key_and_step(kind, key, value):
    buffer = filled(kind)
    add_rows(buffer, [0, 1], finish=False)
    before = snapshot(buffer)
    with pytest.raises(UsageError, match=f"step 2.*'{key}'"):
        buffer.add(row(2) | {key: np.array([value])})
    path = walk(range(4))
    path["next_observations"][2] = observe(value, 0)
    with pytest.raises(UsageError, match=r"'achieved_goal'.*step 2"):
        buffer.add_path(path)
    assert_same(buffer.save(), before)


def test_the_action_of_a_last_row_is_dropped_and_extras_are_stored(kind):
    buffer, loaded = filled(kind, walk([50, 51])), filled(kind)
    for step in range(3):
        buffer.add(row(step, first=step == 0) | {"policy/memory": np.full(2, step + 0.5), "log/x": 1, "name": "text"})
    buffer.add(row(3, last=True) | {"action": np.array([np.nan])})
    loaded.load(buffer.save())
    for batch in (buffer.sample(500), loaded.sample(500)):
        assert set(batch) - {"leads_to_goal"} == {*row(0), "stepid", "policy/memory"}
        assert np.isfinite(batch["action"]).all()
        assert_same(batch["policy/memory"], np.where(batch["observation"] < 3, batch["observation"] + 0.5, [0, 0]))
    with pytest.raises(UsageError, match="'policy/memory' changed its shape"):
        buffer.add(row(0) | {"policy/memory": np.ones(3)})


def test_metrics_give_the_share_of_relabelled_samples_that_meet_their_goal():
    buffer = filled(OnlineHERBuffer, walk(range(5)), strategy="final", replay_k=1)
    buffer.sample(8000)
    assert buffer.metrics() == {"size": 4, "relabelled_success": pytest.approx(0.25, abs=0.03)}
    assert buffer.metrics() == {"size": 4}
