"""Several goals for one batch, and goals without a reward function."""

import pickle

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.goals.fields import under_goal
from goalrl.replay import OnlineHERBuffer, ahead
from tests.replay.corridor import assert_same, filled, outcomes, reached, walk

pytestmark = pytest.mark.usefixtures("no_other_warnings")


def test_each_name_gives_every_window_its_own_goal_from_the_steps_as_played():
    buffer = filled(OnlineHERBuffer, terminal_fn=reached)
    buffer.add_demonstrations([walk(range(7))])
    buffer.set_window(4)
    buffer.set_goals({"subgoal": ahead(2), "value": {"desired": 1}})
    batch = buffer.sample(200)
    changed = {"desired_goal", "reward", "is_terminal", "is_last", "leads_to_goal", "is_demo"}
    assert {key for key in batch if "/" in key} == {f"goals/{n}/{c}" for n in ("subgoal", "value") for c in changed}

    start, subgoal, value = batch["observation"][:, 0, 0], under_goal(batch, "subgoal"), under_goal(batch, "value")
    assert (subgoal["desired_goal"][..., 0] == np.minimum(start + 2, 6)[:, None]).all()
    assert subgoal["reward"].dtype == np.float32
    assert (subgoal["reward"][start < 5] == [0, -1, 0, 0]).all()
    assert (subgoal["is_terminal"][start < 5] == [False, False, True, True]).all()
    assert_same(subgoal["leads_to_goal"][:, 0], start < 5)
    assert subgoal["is_demo"][:, 0].all()
    assert (value["desired_goal"] == -9).all()
    assert (value["reward"][start < 4] == [0, -1, -1, -1]).all()
    assert not (value["is_terminal"].any() or value["is_last"][start < 3].any() or value["is_demo"].any())


def test_no_names_leave_the_samples_as_they_were():
    plain, cleared = (filled(OnlineHERBuffer, walk(range(5))) for _ in range(2))
    cleared.set_goals({"value": "future"})
    cleared.set_goals({})
    assert_same(cleared.sample(20), plain.sample(20))
    with pytest.raises(UsageError, match="no goal 'value'"):
        under_goal(cleared.sample(1), "value")


def test_without_a_function_a_goal_is_met_at_its_own_step_alone(kind):
    found = outcomes(filled(kind, walk([0, 1, 1.1, 3]), reward_fn=None, strategy={"future": 1, "desired": 1}))
    assert [found[0, goal] for goal in (1, 1.1, 3, -9)] == [(0, True), (-1, False), (-1, False), (-1, False)]


def test_ahead_pickles_under_a_name_that_stays():
    copy = pickle.loads(pickle.dumps(ahead(3)))
    assert (copy, repr(copy), copy.__qualname__, copy.__module__) == (ahead(3), "ahead(3)", "ahead(3)", "goalrl.replay")
    buffer = pickle.loads(pickle.dumps(filled(OnlineHERBuffer, walk(range(4)), strategy={ahead(2): 1})))
    assert set(outcomes(buffer)) == {(0, 2), (1, 3), (2, 3), (0, -9), (1, -9), (2, -9)}


@pytest.mark.parametrize("goals", [["future"], {"a/b": "future"}, {"value": "futur"}])
def test_bad_goals_are_refused(goals):
    with pytest.raises(UsageError, match=r"dict of names|Did you mean"):
        filled(OnlineHERBuffer).set_goals(goals)
    with pytest.raises(UsageError, match="ahead"):
        ahead(0)
