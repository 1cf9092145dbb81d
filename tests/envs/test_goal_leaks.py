"""What else depends on the goal: the observation, `info` and the reward of `step`, in any unit and at any origin."""

import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import goalrl
from goalrl.errors import UsageError
from tests.envs.checks import quick_check
from tests.training import walkers


class Point(gymnasium.Env):
    """Shown at any scale and origin. With a handle, as on a simulator, no snapshot of it can be stepped."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, scale=1.0, origin=0.0, has_handle=False):
        self.scale, self.origin, self.handle = scale, origin, threading.Lock() if has_handle else None
        self.reset()
        plane, rest = (Box(-np.inf, np.inf, (size,), float) for size in (2, 2 + np.size(self.extra())))
        self.observation_space = Dict(observation=rest, achieved_goal=plane, desired_goal=plane)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal, self.hand = self.origin + self.scale * self.np_random.uniform(-1, 1, (3, 2))
        self.age = 0
        return self.look(), {}

    def step(self, action):
        self.at, self.age = self.at + 0.2 * self.scale * action.astype(float), self.age + 1
        self.hand = self.hand + self.scale * self.np_random.normal(size=2)
        info = {"is_success": self.distance < 0.2, "distance": self.distance, "effort": float(action @ action)}
        return self.look(), self.pay(info), False, self.age == 15, info

    def look(self):
        return {"observation": np.append(self.at, self.extra()), "achieved_goal": self.at, "desired_goal": self.goal}

    def extra(self):
        return self.hand

    @property
    def distance(self):
        return self.gap(self.at, self.goal)

    def gap(self, achieved, desired):
        return np.linalg.norm(achieved - desired, axis=-1) / self.scale

    def pay(self, info):
        return float(self.compute_reward(self.at, self.goal, info))

    def compute_reward(self, achieved, desired, info):
        return (self.gap(achieved, desired) < 0.2) - 1.0


def point(**changes):
    return type("Point", (Point,), changes)


def dense(self, achieved, desired, info):
    return -self.scale * self.gap(achieved, desired)


class Shifted(gymnasium.ObservationWrapper):
    def observation(self, seen):
        return {key: value + self.unwrapped.scale for key, value in seen.items()}


SHOWN = {
    "a copy": (lambda self: self.goal, [2, 3]),
    "an offset": (lambda self: self.goal - self.at, [2, 3]),
    "scaled": (lambda self: [self.hand[0], 3 * (self.at - self.goal)[1]], [3]),
    "a distance": (lambda self: [np.exp(-self.distance), self.age], [2]),
}
FROM_THE_HAND = point(extra=lambda self: self.goal - self.hand)
CASES = {
    "sound": (Point, None),
    "dense": (point(compute_reward=dense), None),
    "effort in info": (point(compute_reward=lambda *given: dense(*given) - given[0].scale * given[3]["effort"]), None),
    "effort in step": (point(pay=lambda self, info: info["is_success"] - 1 - info["effort"]), None),
    "a bonus": (point(pay=lambda self, info: 11.0 * info["is_success"] - 1), None),
    "shaping in step": (point(compute_reward=dense, pay=lambda self, _: -2 * self.scale * self.distance), "disagree"),
    "a distance in info": (point(compute_reward=lambda self, a, d, info: -info["distance"]), r"info['distance']"),
    "a bonus in info": (
        point(compute_reward=lambda *given: dense(*given) + given[0].scale * (given[3]["distance"] < 0.2)),
        r"info['distance']",
    ),
    "the live env": (point(compute_reward=lambda self, a, d, info: dense(self, a, self.goal, info)), "live env"),
    "a wrapper": (lambda **units: Shifted(Point(**units)), "changes the goals"),
    "an offset": (point(extra=SHOWN["an offset"][0]), None),
    "an offset from something hidden": (FROM_THE_HAND, "shown nowhere else"),
}


def verdict(report):
    findings = [[text[:20] for text in part] for part in (report.problems, report.warnings, report.notes)]
    return findings, report.goal_numbers


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_that_of_train_in_any_unit_and_at_any_origin(case):
    make, problem = CASES[case]
    plain = goalrl.check_env(make, episodes=1)
    assert [problem in text for text in plain.problems] == [True] * bool(problem), plain
    assert not plain.warnings
    generator = np.random.default_rng(0)
    for scale in 10.0 ** np.array([-7, generator.uniform(-3, 3), 5]):
        units = {"scale": scale, "origin": scale * 10.0 ** generator.uniform(0, 9)}
        assert verdict(goalrl.check_env(make, episodes=1, env_kwargs=units)) == verdict(plain), units
    if problem:
        with pytest.raises(UsageError) as raised:
            walkers.train(make, steps=0)
        assert plain.problems[0] in str(raised.value)
    else:
        quick_check(make)


@pytest.mark.parametrize("has_handle", [False, True])
@pytest.mark.parametrize("form", SHOWN)
def test_the_numbers_that_show_the_goal_are_found(form, has_handle):
    extra, numbers = SHOWN[form]
    report = goalrl.check_env(point(extra=extra), episodes=1, env_kwargs={"has_handle": has_handle})
    assert report.ok and report.goal_numbers == {"observation": numbers}


def test_any_function_of_the_goal_is_found_where_a_snapshot_can_be_stepped():
    def extra(self):
        way = self.goal - self.at
        return [*self.hand, *(self.goal - self.hand), np.sin(np.arctan2(*way) - self.hand[0]), self.distance < 0.2]

    assert goalrl.check_env(point(extra=extra), episodes=1).goal_numbers == {"observation": [4, 5, 6, 7]}


def test_a_category_that_shows_the_goal_is_refused():
    env = point(
        look=lambda self: Point.look(self) | {"side": int(self.goal[0] > self.at[0]) + 2 * (self.goal[1] > self.at[1])}
    )()
    env.observation_space["side"] = Discrete(4)
    assert "'side' depends on the goal" in goalrl.check_env(env).problems[0]


def test_without_a_snapshot_training_stops_as_soon_as_the_steps_show_the_fault():
    make, units = CASES["shaping in step"][0], {"has_handle": True}
    assert "disagree" in goalrl.check_env(make, episodes=20, env_kwargs=units).problems[0]
    with pytest.raises(UsageError, match="disagree by an amount that depends on the goal"):
        walkers.train(make, env_kwargs=units, steps=300, warmup_steps=300, eval_every=None)


def test_no_network_reads_those_numbers_nor_does_the_stored_policy(tmp_path):
    make = point(extra=SHOWN["an offset"][0])
    run, seen = walkers.train(make, logdir=tmp_path), make().reset(seed=0)[0]

    def answers(shift):
        shown = seen | {"observation": seen["observation"] + shift}
        actions = [each.get_action(shown, deterministic=True)[0] for each in (run.policy, goalrl.load_policy(tmp_path))]
        return np.append(actions, run.agent.get_value([shown])).tolist()

    assert answers([0, 0, 0, 0]) == answers([0, 0, 1, 1]) != answers([0.1, 0.1, 0, 0])
