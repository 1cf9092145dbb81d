"""Vector envs that reset within the step, whether or not they say so."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import goalrl
from tests.training.walkers import STRIDE, Walker, is_near, train

COUNT = 3
LENGTHS = np.array([4, 5, 6])


class Swarm(VectorEnv):
    """Pays 1 at the goal and else 0, so that rewards do not give its mode away."""

    num_envs = COUNT
    single_observation_space, single_action_space = Walker.observation_space, Walker.action_space
    observation_space = batch_space(single_observation_space, COUNT)
    action_space = batch_space(single_action_space, COUNT)

    def __init__(self, tell=lambda last, over: {}, waits=False, crashes=False, **metadata):
        self.tell, self.waits, self.crashes, self.metadata = tell, waits, crashes, metadata

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.spots, self.targets, self.ages = np.zeros((COUNT, 2)), np.zeros((COUNT, 2)), np.zeros(COUNT, int)
        self.restart(np.ones(COUNT, bool))
        return self.look(), {}

    def restart(self, which):
        self.spots[which], self.targets[which] = self.np_random.uniform(-0.6, 0.6, (2, which.sum(), 2))
        self.ages[which] = 0

    def look(self):
        return {"observation": self.spots.copy(), "achieved_goal": self.spots.copy(), "desired_goal": self.targets + 0}

    def step(self, actions):
        due = self.ages == LENGTHS
        self.spots, self.ages = self.spots + STRIDE * actions, self.ages + 1
        self.restart(due)
        rewards, over, last = (
            self.compute_reward(self.spots, self.targets, {}) * ~due,
            self.ages == LENGTHS,
            self.look(),
        )
        info = {"is_success": rewards > 0}
        if over.any() and not self.waits:
            self.restart(over)
            info |= self.tell(last, over)
        return self.look(), rewards, over & self.crashes, over & (not self.crashes), info

    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired) * 1.0


def listed(last, over):
    return [{key: value[slot] for key, value in last.items()} if over[slot] else None for slot in range(COUNT)]


SWARMS = {
    "final_obs": (Swarm(lambda last, over: {"final_obs": np.array(listed(last, over)), "_final_obs": over}), 0),
    "a batch": (Swarm(lambda last, over: {"final_observation": last}), 0),
    "a list": (Swarm(lambda last, over: {"terminal_observation": listed(last, over)}), 0),
    "the ended": (Swarm(lambda last, over: {"terminal_obs": {key: last[key][over] for key in last}}), 0),
    "next step": (Swarm(waits=True), 0),
    "silent": (Swarm(), 1),
    "declared": (Swarm(autoreset_mode=AutoresetMode.SAME_STEP), 1),
}


@pytest.mark.parametrize(("env", "left_out"), SWARMS.values(), ids=SWARMS)
def test_every_stored_step_is_real(env, left_out):
    paths = list(train(env, steps=60, warmup_steps=59, eval_every=None).replay.paths())
    for path in paths:
        before, after = path["observations"]["observation"], path["next_observations"]["observation"]
        np.testing.assert_allclose(after, before + STRIDE * path["actions"], atol=1e-6)
    assert max(len(path["actions"]) for path in paths) == LENGTHS.max() - left_out


@pytest.mark.parametrize("name", ["a batch", "silent"])
def test_evaluation_sees_the_last_steps_flag(name):
    def steer(observation):
        return np.clip(4 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)

    result = goalrl.evaluate(steer, SWARMS[name][0], episodes=3)
    assert (result.success_rate, [each.length for each in result.results]) == (1, LENGTHS.tolist())


def test_crashes_are_not_left_out():
    with pytest.raises(goalrl.UsageError, match=r"every failure.*final_obs"):
        train(Swarm(crashes=True), eval_every=None)
