"""Goals that the reward takes as equal."""

import numpy as np
import pytest

import goalrl
from benchmarks.tasks import TASKS, Task
from goalrl.goals.equality import find_equality
from tests.training.small import train


class Pose(Task):
    """A quaternion, with a place between its numbers. `signed` tells q from -q."""

    actions, signed, TURN = 5, False, (0, 1, 3, 4)

    def begin(self, random):
        return tuple(map(self.normalised, random.normal(size=(2, 5))))

    def normalised(self, pose):
        return pose / np.where(np.arange(5) == 2, 1, np.linalg.norm(pose[..., self.TURN]))

    def achieved(self):
        return self.state.copy()

    def move(self, action):
        return self.normalised(self.state + 0.1 * action)

    def distance(self, achieved, desired):
        cosine = (achieved * desired)[..., self.TURN].sum(axis=-1).clip(-1, 1)
        return np.arccos(cosine if self.signed else np.abs(cosine)) + np.abs(achieved - desired)[..., 2]


class SignedPose(Pose):
    signed = True


class Bar(Task):
    """Its first number is an angle in degrees, and it looks the same after half a turn."""

    def begin(self, random):
        return tuple(random.uniform(-1, 1, (2, 2)) * [180, 1])

    def distance(self, achieved, desired):
        gap = achieved - desired
        return np.abs((gap[..., 0] + 90) % 180 - 90) / 90 + np.abs(gap[..., 1])


class Fussy(Task):
    def compute_reward(self, achieved_goal, desired_goal, info):
        assert np.abs(desired_goal).max() <= 1
        return super().compute_reward(achieved_goal, desired_goal, info)


def trained(task, **settings):
    return train(task, **{"steps": 35, "max_episode_length": 10, "eval_every": None} | settings)


def acts_alike(policy, task, change):
    seen = task().reset(seed=1)[0]
    first, second = (
        policy.get_action(seen | {"desired_goal": goal}, deterministic=True)[0]
        for goal in (seen["desired_goal"], change(seen["desired_goal"]))
    )
    return np.allclose(first, second, rtol=0, atol=1e-6)


def test_both_signs_of_a_quaternion_are_one_goal(tmp_path):
    run, flip = trained(Pose, logdir=tmp_path), np.array([-1, -1, 1, -1, -1])
    assert acts_alike(goalrl.load_policy(tmp_path), Pose, lambda goal: flip * goal)
    assert not acts_alike(run.policy, Pose, lambda goal: -goal)
    batch = run.replay.sample(200)
    assert ((batch["achieved_goal"] * batch["desired_goal"])[..., Pose.TURN].sum(axis=-1) >= 0).all()


@pytest.mark.parametrize(("task", "periods"), [(TASKS["angles"], [2 * np.pi] * 2), (Bar, [180, 0])])
def test_angles_a_period_apart_are_one_goal(task, periods):
    run = trained(task)
    assert run.policy.stages["EqualGoals"].equality.periods == pytest.approx(periods)
    assert acts_alike(run.policy, task, lambda goal: goal - 3 * np.array(periods))
    batch = run.replay.sample(200)
    assert np.abs(batch["desired_goal"] - batch["achieved_goal"])[..., 0].max() <= periods[0] / 2


def test_a_quaternion_that_has_turned_about_one_axis_only_flips_whole():
    def shortfall(achieved, desired):
        return float(abs(achieved[1:] @ desired[1:]) < 0.99 or abs(achieved[0] - desired[0]) > 0.1)

    angles = np.random.default_rng(0).uniform(-3, 3, (2, 8, 1))
    achieved, desired = np.cos(angles) * np.eye(5)[1] + np.sin(angles) * np.eye(5)[4]
    assert find_equality(achieved, desired, np.full(5, 2.0), shortfall).flips.tolist() == [[0, 1, 1, 1, 1]]


def test_a_density_is_that_of_the_goal_shown(backend_name):
    policy, seen = trained(Bar, algo="sac", backend=backend_name).policy, Bar().reset(seed=1)[0]
    turned = seen | {"desired_goal": seen["desired_goal"] + [180, 0]}
    first, second = policy.log_likelihood([seen, turned], np.zeros((2, 2)))
    assert first == pytest.approx(second)


@pytest.mark.parametrize("task", [SignedPose, Fussy, TASKS["car"], TASKS["dense"]])
def test_goals_that_the_reward_tells_apart_stay_apart(task):
    assert not trained(task).policy.stages


def test_the_switch_keeps_goals_apart():
    assert not trained(Pose, equal_goals=False).policy.stages


def test_a_warm_start_keeps_only_what_its_own_reward_takes_as_equal(tmp_path):
    trained(Pose, logdir=tmp_path)
    assert trained(Pose, from_checkpoint=tmp_path).policy.stages.names == ["EqualGoals"]
    assert not trained(SignedPose, from_checkpoint=tmp_path).policy.stages
