"""An arm that moves continuously, with a gripper that is open, closed or left as it is."""

import gymnasium
import numpy as np
import pytest

import goalrl
from goalrl import agents
from goalrl.errors import UsageError
from goalrl.spaces import Box, Dict, Discrete
from goalrl.spec import EnvSpec
from tests.agents.parts import QUIET, assert_close
from tests.training.small import train


class Gripper(gymnasium.Env):
    """The goal is a place, and whether the gripper is closed there."""

    observation_space = Dict({key: Box(-1, 1, (3,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = Dict({"gripper": Discrete(3, start=-1), "move": Box(-2, 2, (2,))})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        places, grips = self.np_random.uniform(-0.5, 0.5, (2, 2)), self.np_random.integers(2, size=(2, 1))
        self.state, self.goal = np.float32(np.concatenate([places, grips], axis=1))
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[:2] = (self.state[:2] + 0.1 * action["move"]).clip(-1, 1)
        self.state[2] = np.clip(self.state[2] + action["gripper"], 0, 1)
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def observe(self):
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.15).astype(float)


@pytest.mark.parametrize(("backend_name", "algo"), [("torch", None), ("tf", "sac")])
def test_it_is_learned(backends, backend_name, algo):
    task = {"env": Gripper, "max_episode_length": 15}
    run = goalrl.train(**task, algo=algo, backend=backend_name, preset="small", steps=3000, **QUIET)
    assert goalrl.evaluate(run.policy, **task, seed=1).success_rate >= 0.9


def test_ppo_learns_both_parts(backend_name):
    class Dense(Gripper):
        def compute_reward(self, achieved, desired, info):
            return -np.linalg.norm(achieved - desired, axis=-1)

    task = {"env": Dense, "max_episode_length": 15}
    run = goalrl.train(**task, algo="ppo", backend=backend_name, steps=8000, envs=8, **QUIET)
    observations = [
        {"observation": [0, 0, grip], "achieved_goal": [0, 0, grip], "desired_goal": [0.5, -0.5, 1 - grip]}
        for grip in (0, 1)
    ]
    actions = run.policy.get_actions(observations, deterministic=True)[0]
    assert actions["gripper"].tolist() == [1, -1]
    assert (np.sign(actions["move"]) == [1, -1]).all()


@pytest.mark.parametrize("algo", [None, "sac"])
def test_the_back_ends_learn_them_alike(backends, algo):
    task = {"max_episode_length": 15, "algo": algo, "seed": 0, "warmup_steps": 30, "steps": 36}
    policies = [train(Gripper, backend=name, **task, **QUIET).policy for name in backends]
    assert_close(*(policy.read_weights() for policy in policies), tolerance=1e-4)


@pytest.mark.parametrize("algo", ["td3", "tqc", "recurrent_td3", "impala"])
def test_the_others_take_them_too(algo, tmp_path):
    small = {} if algo == "impala" else {"warmup_steps": 20, "batch_size": 4}
    run = goalrl.train(
        Gripper, max_episode_length=5, algo=algo, steps=80, hidden_sizes=(4,), logdir=tmp_path, **small, **QUIET
    )
    assert run.agent.updates > 0
    assert Gripper.action_space.contains(goalrl.load_policy(tmp_path).get_action(Gripper().reset()[0])[0])


def test_dqn_refuses_them():
    with pytest.raises(UsageError, match=r"DQN needs discrete.*SAC"):
        agents.DQN(EnvSpec(Gripper.observation_space, Gripper.action_space))
