import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation, TimeLimit, TransformObservation, TransformReward

from goalrl.envs import GymEnv
from goalrl.envs.checker import check_env
from goalrl.envs.instances.making import make_env
from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete
from tests.envs.checks import quick_check


class Plane(gymnasium.Env):
    """A sound goal env that pays 0 or +1, and whose goal random play never reaches."""

    observation_space = Dict({key: Box(-99, 99, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = Box(-1, 1, (2,))
    steps_taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = np.zeros(2), self.draw_goal()
        return self.observe(), {}

    def step(self, action):
        self.steps_taken += 1
        self.point = self.point + action
        return self.observe(), self.pay(), False, False, self.describe()

    def draw_goal(self):
        return self.np_random.uniform(40, 50, 2)

    def observe(self):
        return {"observation": self.point, "achieved_goal": self.point, "desired_goal": self.goal}

    def pay(self):
        return float(np.linalg.norm(self.point - self.goal) < 1)

    def describe(self):
        return {"success": False}

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.linalg.norm(achieved - desired, axis=-1) < 1)


def plane(**changes):
    return TimeLimit(type("Plane", (Plane,), changes)(), 10)


def with_goals(**goals):
    return plane(observation_space=Dict(observation=Box(-99, 99, (2,)), **goals))


class Shrink(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return {key: value / 10 for key, value in observation.items()}


class ShrinkProperly(Shrink):
    def compute_reward(self, achieved, desired, info):
        return self.unwrapped.compute_reward(10 * achieved, 10 * desired, info)


def passes_quickly(env, **options):
    with warnings.catch_warnings(action="error"):
        quick_check(env, seed=0, **options)
    return True


@pytest.mark.parametrize(
    ("env_id", "length"),
    [
        ("FetchPush-v4", None),
        ("HandReach-v3", 20),
        ("PointMaze_UMaze-v3", 50),
        ("parking-v0", 15),
        ("goalrl/BitFlip-v0", None),
        ("goalrl/PointReach-v0", None),
        ("goalrl/MirrorReach-v0", None),
    ],
)
def test_real_envs_pass(env_id, length):
    env = make_env(env_id, max_episode_length=length)
    report = check_env(env, episodes=2)
    assert report.ok and not report.goal_numbers, report
    assert all("never moved" in warning for warning in report.warnings)
    assert str(report).startswith(f"{env_id} is ready")
    assert passes_quickly(env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (plane(compute_reward=None), "no compute_reward"),
        (plane(compute_reward=lambda self, achieved, desired, info: info["cost"]), "KeyError: 'cost'"),
        (with_goals(achieved_goal=Box(0, 1, (2,)), desired_goal=Box(0, 1, (3,))), "same space"),
        (with_goals(achieved_goal=Discrete(2), desired_goal=Discrete(3)), "same space"),
        (
            with_goals(achieved_goal=Box(0, 1, (3,)), desired_goal=Box(0, 1, (3,))),
            r"'achieved_goal' has shape",
        ),
        (plane(observe=lambda self: {"observation": self.point}), "'achieved_goal' is missing"),
        (plane(draw_goal=lambda self: np.full(2, np.nan)), "'desired_goal' holds NaN"),
        (plane(pay=lambda self: np.nan), "reward of step 1 is nan"),
        (plane(reset=lambda self, **_: {}), r"\(observation, info\)"),
        (plane(action_space=Box(-np.inf, np.inf, (2,))), "unbounded"),
        (TimeLimit(Shrink(plane()), 5), "wrapper Shrink changes the goals"),
        (TransformReward(plane(), lambda reward: reward - 1), "wrapper TransformReward changes the reward"),
        (TransformReward(plane(), lambda reward: 10 * reward), "wrapper TransformReward changes the reward"),
    ],
)
def test_problems_are_named_by_both_checks(env, message):
    report = check_env(env, episodes=2)
    assert not report.ok
    assert "not ready" in str(report)
    with pytest.raises(UsageError, match=message) as raised:
        quick_check(env, seed=0)
    assert report.problems[0] in str(raised.value)


def one_goal_only(self, achieved, desired, info):
    return float(np.linalg.norm(achieved - desired) < 1)


def wrong_in_batches(self, achieved, desired, info):
    return 1.0 * (np.linalg.norm(achieved - np.atleast_2d(desired)[0], axis=-1) < 1)


@pytest.mark.parametrize(
    ("env", "message", "found_quickly"),
    [
        (plane(compute_reward=one_goal_only), "compute_reward is right for one goal", False),
        (plane(compute_reward=wrong_in_batches), "compute_reward is right for one goal", False),
        (plane(compute_terminated=one_goal_only), "compute_terminated is right for one goal", False),
        (plane(compute_reward=lambda self, achieved, *_: 0 * achieved[..., 0]), "pays the same", False),
        (plane(action_space=Box(-1e-9, 1e-9, (2,))), "never moved", False),
        (plane(draw_goal=lambda self: np.random.uniform(40, 50, 2)), "ignores its seed", True),
        (plane(describe=lambda self: {}), "is_success", True),
        (Plane(), "no time limit", False),
    ],
)
def test_warnings(env, message, found_quickly):
    report = check_env(env, episodes=1)
    assert report.ok
    assert [message in warning for warning in report.warnings] == [True]
    if found_quickly:
        with pytest.warns(UserWarning, match=message):
            quick_check(env, seed=0)
    else:
        assert passes_quickly(env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (with_goals(achieved_goal=Box(-99, 99, (2,))), "no 'desired_goal'"),
        (FlattenObservation(plane()), "FlattenObservation hides"),
    ],
)
def test_goals_that_hindsight_cannot_see_are_pointed_out_by_both_checks(env, message):
    report = check_env(env, episodes=1)
    assert report.ok and message in report.warnings[0] and "ready for training without hindsight" in str(report)
    with pytest.warns(UserWarning, match=message):
        quick_check(env, seed=0)


def test_an_env_without_goals_is_pointed_to_the_wrapper_but_may_train():
    assert "GoalWrapper" in check_env("CartPole-v1", episodes=1).notes[0]
    assert passes_quickly("CartPole-v1")


def test_a_mended_wrapper_or_a_reward_fn_is_fine():
    single = TransformObservation(plane(), lambda old: {k: np.float32(v) for k, v in old.items()}, None)
    for env, options in (
        (ShrinkProperly(plane()), {}),
        (single, {}),
        (Shrink(plane()), {"reward_fn": ShrinkProperly(plane()).compute_reward}),
    ):
        assert str(check_env(env, **options)) == "Plane is ready for hindsight."
        assert passes_quickly(env, **options)


def test_the_envs_own_function_given_as_reward_fn_is_still_checked():
    env = GymEnv(Shrink(plane()))
    assert "Shrink" in check_env(env, reward_fn=env.compute_reward).problems[0]


def test_occasional_costs_and_other_reward_fns_are_notes():
    crashing = plane(pay=lambda self: -5.0 * (self.steps_taken % 10 == 0))
    dense = {"reward_fn": lambda achieved, desired, info: -np.linalg.norm(achieved - desired, axis=-1)}
    for env, options, message in ((crashing, {}, "5 of 50 steps"), (plane(), dense, "paid by reward_fn")):
        report = check_env(env, **options)
        assert (report.problems, report.warnings) == ([], [])
        assert message in report.notes[0]
        assert passes_quickly(env, **options)


@pytest.mark.parametrize("shows_new_goal_at_once", [False, True])
def test_goals_may_change_within_an_episode(shows_new_goal_at_once):
    def step(self, action):
        observation, _, *rest = Plane.step(self, action)
        reward = self.compute_reward(self.point, self.goal, {})
        self.goal = self.draw_goal()
        return self.observe() if shows_new_goal_at_once else observation, reward, *rest

    env = plane(step=step, compute_reward=lambda self, a, b, info: -np.linalg.norm(a - b, axis=-1))
    assert str(check_env(env)) == "Plane is ready for hindsight."


def test_the_quick_check_takes_thirty_steps_and_leaves_the_env_whole():
    env = plane()
    assert passes_quickly(env)
    assert env.unwrapped.steps_taken == 30
    assert "step" not in vars(env.unwrapped)


def test_a_vector_env_is_checked_by_its_first():
    assert "Shrink" in check_env(gymnasium.vector.SyncVectorEnv([lambda: Shrink(plane())] * 2)).problems[0]
