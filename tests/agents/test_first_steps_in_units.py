"""Units do not matter from the first step on, nor where a number never varies."""

import gymnasium
import numpy as np
import pytest

import goalrl
from benchmarks import tasks
from goalrl.agents import Subgoals
from goalrl.envs import GymEnv
from goalrl.torch import MLP
from tests.agents.test_units import TINY, Shown

SETTINGS = {
    "ppo": {"rollouts": 2, "rollout_length": 16, "epochs": 2},
    "impala": {"rollout_length": 16},
    "ddpg": {"warmup_steps": 0},
}


@pytest.mark.parametrize("algo", SETTINGS)
def test_a_run_without_a_warm_up_is_the_same_in_any_unit(algo):
    def learned(seed):
        env = gymnasium.wrappers.TimeLimit(Shown(tasks.Dense, seed), 25)
        settings = {name: value for name, value in TINY.items() if name != "batch_size" or algo != "impala"}
        run = goalrl.train(env, algo=algo, steps=70, check=False, **settings, **SETTINGS[algo])
        seen = env.reset(seed=0)[0]
        return [*run.policy.get_action(seen, deterministic=True)[0], run.agent.get_value([seen]).item() / env.env.unit]

    assert learned(1) == pytest.approx(learned(None), rel=5e-3, abs=1e-4)


def test_a_subgoal_keeps_a_number_that_never_varied():
    spec = GymEnv("goalrl/PointReach-v0").spec
    network = MLP(spec, width=spec.observation_space.flat_dim, outputs=2)
    columns = {name: np.zeros((2, *leaf.shape)) for name, leaf in spec.observation_space.items()}
    columns["achieved_goal"], columns["desired_goal"] = np.array([[[0.1, 7], [0.3, 7]], [[0.5, 7], [-0.5, 7]]])
    network.inputs.observe(columns)
    subgoal = Subgoals(network).step(columns, {}, None)[0]["desired_goal"]
    assert subgoal[:, 1].tolist() == [7, 7]
    assert (subgoal[:, 0] != columns["achieved_goal"][:, 0]).all()
