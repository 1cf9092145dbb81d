"""Noisy sensors and a vehicle's own frame, before the checker."""

import numpy as np
import pytest

import goalrl
from tests.envs.test_goal_leaks import Point, dense, point


def look_noisily(self):
    at = self.at + self.np_random.normal(0, 0.05, 2)
    return {"observation": np.append(at, self.extra()), "achieved_goal": at, "desired_goal": self.goal}


@pytest.mark.parametrize("reward", [Point.compute_reward, dense])
def test_an_env_that_pays_by_the_true_state_and_shows_a_noisy_one_is_taken(reward):
    for seed in range(4):
        report = goalrl.check_env(point(look=look_noisily, compute_reward=reward), episodes=1, seed=seed)
        assert report.ok and not report.goal_numbers, report


def test_noise_does_not_excuse_shaping():
    make = point(look=look_noisily, compute_reward=dense, pay=lambda self, _: -3 * self.distance)
    assert "disagree" in goalrl.check_env(make, episodes=20).problems[0]


HEADINGS = {
    "an angle": lambda angle: [angle],
    "a wrapped angle": lambda angle: [angle % (2 * np.pi)],
    "a direction": lambda angle: [np.cos(angle), np.sin(angle)],
    "a quaternion": lambda angle: [0, 0, np.sin(angle / 2), np.cos(angle / 2)],
    "nothing": lambda angle: [],
}


@pytest.mark.parametrize("form", HEADINGS)
def test_the_way_to_the_goal_in_a_vehicles_frame_is_left_out_only_if_its_heading_is_shown(form):
    def extra(self):
        heading = 0.3 * self.hand[0]
        way = complex(*(self.goal - self.at)) * np.exp(-1j * heading)
        return [way.real, way.imag, *HEADINGS[form](heading)]

    for seed in range(4):
        report = goalrl.check_env(point(extra=extra), episodes=1, seed=seed)
        if form == "nothing":
            assert "a heading that is shown nowhere else" in report.problems[0]
        else:
            assert report.ok and report.goal_numbers == {"observation": [2, 3]}
