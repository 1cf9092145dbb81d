"""What is learned from pictures, against the places that the scene knows."""

import numpy as np
import pytest

from goalrl import UsageError
from goalrl.pictures import cutouts
from goalrl.pictures.code import CodedGoals
from goalrl.pictures.learning import learn_code
from goalrl.pictures.survey import take_survey
from tests.pictures.scenes import Table


def coded(env):
    generator = np.random.default_rng(0)
    return CodedGoals(env, learn_code(take_survey(env, generator), "torch", generator))


def test_the_keypoint_is_the_objects_place_and_stays_while_the_hand_hides_it():
    env = coded(table := Table())
    assert list(env.observation_space) == ["achieved_goal", "desired_goal", "hand", "tracking"]
    misses, hands = [], []
    for seed in range(20):
        seen, _ = env.reset(seed=seed)
        if min(np.abs(table.hand - place).max() for place in (table.block, table.goal)) > 6:
            misses += [seen["achieved_goal"] - table.block.round(), seen["desired_goal"] - table.goal.round()]
            hands.append(seen["achieved_goal"] - seen["tracking"][:2] - table.hand)
            start, table.hand = table.hand, table.block + 1
            assert (env.step([0, 0])[0]["achieved_goal"] == seen["achieved_goal"]).all()
            if np.abs(start - table.block).max() > 9:
                table.hand, table.block = start, table.goal
                assert env.step([0, 0])[1] == 0
    assert len(misses) > 10
    assert np.abs(misses).max() < 0.6
    assert np.ptp(hands, axis=0).max() < 1


def test_a_goal_picture_of_the_hand_asks_for_its_readings():
    env = coded(table := Table("hand", layout=lambda picture: np.float32(picture).transpose(2, 0, 1)))
    starts, ends = [], []
    for seed in range(20):
        env.reset(seed=seed)
        starts.append(env.step([0, 0])[4]["is_success"])
        table.hand = table.goal
        ends.append(env.step([0, 0])[4]["is_success"])
    assert np.mean(starts) < 0.2 and np.mean(ends) > 0.8


def test_the_object_is_found_though_goal_pictures_show_the_hand_anywhere():
    survey = take_survey(Table("block and hand", layout=lambda picture: picture[..., 0]), np.random.default_rng(0))
    found = cutouts.in_starts(survey)
    assert found.side == 3
    assert (found.frames[found.masks] == survey.frames.max()).mean() > 0.9


@pytest.mark.parametrize("goal", ["nothing", "two blocks"])
def test_pictures_that_do_not_show_one_change_are_refused(goal):
    with pytest.raises(UsageError, match="do not show what a goal asks for"):
        coded(Table(goal, reads_hand=False))
