import pickle

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl.spaces import Box, Dict


class Puck(gymnasium.Env):
    """A hand in a wide room, and a puck that it drags once they touch. The third action does nothing."""

    observation_space = Dict(
        {"observation": Box(-9, 9, (4,)), "achieved_goal": Box(-9, 9, (2,)), "desired_goal": Box(-9, 9, (2,))}
    )
    action_space = Box(-1, 1, (3,))

    def __init__(self, inertia=0.0):
        self.inertia, self.episodes = inertia, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.puck, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.hand, self.speed = np.zeros(2), np.zeros(2)
        self.episodes.append({"touched": False, "actions": []})
        return self.observe(), {}

    def step(self, action):
        self.speed = self.inertia * self.speed + (1 - self.inertia) * 0.15 * action[:2]
        self.hand = self.hand + self.speed
        if np.linalg.norm(self.hand - self.puck) < 0.12:
            self.puck, self.episodes[-1]["touched"] = self.puck + self.speed, True
        self.episodes[-1]["actions"].append(action.copy())
        return self.observe(), float(self.compute_reward(self.puck, self.goal, {})), False, False, {}

    def observe(self):
        parts = np.concatenate([self.hand, self.puck - self.hand]), self.puck, self.goal
        return dict(zip(("observation", "achieved_goal", "desired_goal"), map(np.float32, parts), strict=True))

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.1).astype(float)


def explore(env, steps=4000, **settings):
    """Random actions throughout. Gives the run, and its last whole episodes."""
    options = {"warmup_steps": 10**6, "hidden_sizes": (2,), "eval_every": None, "progress": False, "check": False}
    return goalrl.train(env, steps=steps, max_episode_length=25, **options, **settings), env.episodes[-61:-1]


def touched(episodes):
    return np.mean([episode["touched"] for episode in episodes])


@pytest.fixture(scope="module")
def led():
    return explore(Puck(), backend="torch")


def test_most_episodes_touch_the_puck_and_without_leading_few_do(led):
    assert 0.7 < touched(led[1]) < 1
    assert touched(explore(Puck(), 1500, approach_after=0)[1]) < 0.2


def test_an_axis_that_does_not_matter_stays_free(led):
    assert np.std([action[2] for episode in led[1] for action in episode["actions"][10:13]]) > 0.2


def test_actions_that_only_accelerate_are_left_alone():
    approach = explore(Puck(inertia=0.9))[0].agent.explorers[-1]
    action = np.array([[0.3, -0.5, 0.9]], np.float32)
    assert len(approach.contacts) >= 3
    np.testing.assert_allclose(approach._steer(np.ones((1, 8)), action), action)


def test_nothing_is_led_where_the_goal_always_moves():
    run = goalrl.train("goalrl/PointReach-v0", steps=500, eval_every=None, progress=False)
    assert (len(run.agent.explorers[-1].contacts), run.agent.explorers[-1].idleness) == (0, 0)


def test_what_it_has_found_is_saved(led):
    agent = led[0].agent
    np.testing.assert_equal(pickle.loads(pickle.dumps(agent)).explorers[-1].save(), agent.explorers[-1].save())
    assert len(agent.explorers[-1].contacts) == 64
