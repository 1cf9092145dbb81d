"""Learning is the same in any unit and at any origin."""

import gymnasium
import numpy as np
import pytest

import goalrl
from benchmarks import tasks
from goalrl.networks.coding.normalizer import Normalizer
from goalrl.trees import map_leaves

TINY = {"hidden_sizes": (8,), "batch_size": 32, "eval_every": None, "progress": False, "threads": 1}


class Shown(gymnasium.ObservationWrapper):
    """A task whose goals and rewards are in one other unit, and each number of whose observation is in its own."""

    def __init__(self, task, seed=None):
        super().__init__(task())
        random = np.random.default_rng(seed)
        size = self.observation_space["observation"].shape[0]
        scales = np.ones(size + 1) if seed is None else 10 ** random.uniform(-5, 4, size + 1)
        self.unit, self.scales = scales[0], scales[1:]
        self.origin, self.origins = np.split((seed is not None) * scales * random.uniform(-1e4, 1e4, size + 1), [1])

    def observation(self, seen):
        goals = {key: seen[key] * self.unit + self.origin for key in ("achieved_goal", "desired_goal")}
        return goals | {"observation": seen["observation"] * self.scales + self.origins}

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * self.unit, *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        goals = ((goal - self.origin) / self.unit for goal in (achieved_goal, desired_goal))
        return self.env.compute_reward(*goals, info) * self.unit

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.zeros(np.shape(achieved_goal)[:-1], bool)


def learned(task, seed):
    """The checker's verdict, what the networks and losses see, and what the agent expects in the task's own unit."""
    env = gymnasium.wrappers.TimeLimit(Shown(task, seed), 25)
    report = goalrl.check_env(env)
    run = goalrl.train(env, steps=305, warmup_steps=300, random_actions=1, **TINY)
    seen = run.agent.prepare_update(run.replay.sample(64))
    seen["value"] = run.agent.get_value([env.reset(seed=0)[0]]) / env.env.unit
    return (report.ok, len(report.warnings), len(report.notes)), seen


@pytest.mark.parametrize("task", [tasks.Push, tasks.Dense])
def test_the_verdict_and_what_the_networks_see_do_not_depend_on_units(task):
    verdict, expected = learned(task, None)
    assert verdict[0]
    for seed in range(2):
        other, seen = learned(task, seed)
        assert other == verdict
        for name, arrays in expected.items():
            np.testing.assert_allclose(map_leaves(np.float64, seen[name]), arrays, atol=5e-3, err_msg=name)


def test_a_number_that_never_varied_reads_as_zero():
    normalizer = Normalizer(2)
    for _ in range(3):
        normalizer.update(np.array([[0.1, 1e-9], [0.1, 3e-9], [0.1, 2e-9]]))
    assert normalizer(np.array([7.0, 3e-9])) == pytest.approx([0, 1.5**0.5])
