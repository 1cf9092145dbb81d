"""`goalrl.evaluate` with functions, chosen goals and reset options."""

import dataclasses
import json
import pickle

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.envs.tasks.bit_flip import BitFlip
from goalrl.envs.tasks.point_reach import PointReach
from tests.training.small import POINT, train
from tests.training.walkers import Walker


def steer(observation):
    return np.clip(4 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)


def flip(observation):
    return int(np.argmax(observation["achieved_goal"] != observation["desired_goal"]))


class Dense(PointReach):
    def compute_reward(self, achieved_goal, desired_goal, info=None):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


def test_a_function_is_a_baseline_and_each_episode_has_a_result():
    result = goalrl.evaluate(steer, POINT, episodes=3, seed=5)
    assert result.success_rate == 1
    assert result.mean_return == pytest.approx(np.mean([each.episode_return for each in result.results]))
    for each in result.results:
        assert (each.success, each.length, each.info) == (True, 20, {"is_success": True})
        assert each.goal.tolist() == gymnasium.make(POINT).reset(seed=each.seed)[0]["desired_goal"].tolist()
    plain = goalrl.evaluate(lambda observation: 0, "CartPole-v1", episodes=1).results[0]
    assert (plain.success, plain.goal, plain.episode_return) == (None, None, plain.length)
    for function in (lambda observation: 0.5, lambda observation: [0, np.nan]):
        with pytest.raises(goalrl.UsageError, match="must give an action"):
            goalrl.evaluate(function, POINT)


def test_the_figures_stay_plain_and_a_pickle_keeps_the_episodes():
    result = goalrl.evaluate(steer, POINT, episodes=2)
    assert json.loads(json.dumps(vars(result))) == dataclasses.asdict(result)
    copied = pickle.loads(pickle.dumps(result))
    assert copied == result and copied.results[1].seed == result.results[1].seed


def test_goals_are_shown_in_turn_and_success_is_judged_against_them():
    result = goalrl.evaluate(steer, POINT, episodes=3, goals=[[0.5, -0.5], (3, 3)])
    assert [each.goal.tolist() for each in result.results] == [[0.5, -0.5], [3, 3], [0.5, -0.5]]
    assert [each.success for each in result.results] == [True, False, True]
    assert result.results[1].episode_return == -20


def test_only_the_chosen_goal_ends_an_episode():
    result = goalrl.evaluate(flip, lambda: BitFlip(3), episodes=30, goals=np.ones((1, 3)))
    starts = [BitFlip(3).reset(seed=each.seed)[0]["achieved_goal"] for each in result.results]
    assert result.success_rate == 1
    assert [each.length for each in result.results] == [3 - start.sum() or 2 for start in starts]


def test_a_dense_reward_needs_a_test_of_success():
    def near(achieved, desired, info=None):
        return np.linalg.norm(achieved - desired) < 0.2

    task = {"episodes": 2, "max_episode_length": 9, "goals": [[1.1, 0], [1.3, 0]]}
    with pytest.raises(goalrl.UsageError, match="Pass success_fn"):
        goalrl.evaluate(steer, Dense, **task)
    own = type("Own", (Dense,), {"_is_success": lambda self, achieved, desired: near(achieved, desired)})
    for result in (goalrl.evaluate(steer, Dense, success_fn=near, **task), goalrl.evaluate(steer, own, **task)):
        assert [each.success for each in result.results] == [True, False]


def test_a_reward_that_ignores_its_goals_judges_none():
    class OwnGoal(Walker):
        def compute_reward(self, achieved, desired, info):
            return super().compute_reward(achieved, self.target, info)

    with pytest.raises(goalrl.UsageError, match="compute_reward reads the live env"):
        goalrl.evaluate(steer, OwnGoal, episodes=1, goals=[[50, 50]])


def test_stacked_goals_are_judged_by_their_latest_frame():
    env, goals = gymnasium.wrappers.FrameStackObservation(Walker(), 2), [[[9, 9], [1, 1]], [[1, 1], [9, 9]]]
    result = goalrl.evaluate(lambda observation: steer(observation)[-1], env, episodes=2, goals=goals)
    assert [each.success for each in result.results] == [True, False]


@pytest.mark.parametrize("goals", [None, [[0, 0]]])
def test_an_env_in_the_old_style_is_told_what_to_change(goals):
    with pytest.raises(goalrl.UsageError, match="old gym style"):
        goalrl.evaluate(steer, type("Old", (Walker,), {"reset": lambda self: {}}), goals=goals)


def test_reset_options_are_taken_in_turn():
    seen = []

    def watch(observation):
        seen.append(round(float(observation[0]), 2))
        return 0

    options = [{"low": place, "high": place} for place in (0.01, 0.02)]
    goalrl.evaluate(watch, "CartPole-v1", episodes=3, max_episode_length=1, reset_options=options)
    goalrl.evaluate(watch, "CartPole-v1", episodes=1, max_episode_length=1, reset_options=options[1])
    assert seen == [0.01, 0.02, 0.01, 0.02]


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        (POINT, {"goals": [0.1, 0.2]}, r"goals\[0\] is 0.1"),
        (POINT, {"goals": [[0, 0], [0, 0, 0]]}, r"goals\[1\]"),
        (POINT, {"goals": [[0, np.nan]]}, r"goals\[0\]"),
        (POINT, {"goals": []}, "one goal or more"),
        (lambda: BitFlip(2), {"goals": [[0.5, 1]]}, r"goals\[0\]"),
        (lambda: BitFlip(2), {"goals": [[2, 1]]}, r"goals\[0\]"),
        ("CartPole-v1", {"goals": [[0]]}, "GoalWrapper"),
        (POINT, {"reset_options": [1]}, "reset_options must be"),
        (POINT, {"success_fn": max}, "Pass goals too"),
        (POINT, {"episodes": 1e10}, "from 1 to 1000000"),
    ],
)
def test_bad_input_is_refused_before_any_step(env, keywords, message):
    with pytest.raises(goalrl.UsageError, match=message):
        goalrl.evaluate(pytest.fail, env, **keywords)


def test_a_callback_sees_the_latest_evaluation():
    seen = []
    train(steps=10, eval_every=10, eval_episodes=2, callback=lambda state: seen.append(state))
    assert len(seen[-1].evaluation.results) == 2
