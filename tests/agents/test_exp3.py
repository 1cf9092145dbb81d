"""The bandit agent."""

import numpy as np
import pytest

import goalrl
from goalrl.agents import Exp3
from goalrl.envs import GymEnv
from goalrl.envs.tasks.bandit import BatchedBandit
from goalrl.errors import UsageError
from goalrl.run import latest_checkpoint
from goalrl.spaces import Box, Dict, Discrete, MultiDiscrete
from goalrl.spec import EnvSpec
from tests.agents.parts import CONTINUOUS, QUIET, assert_close, flags

THREE_PULLS = GymEnv(BatchedBandit([0.5, 0.5, 0.5], batch_size=3)).spec


def pulls(rewards):
    """One step that pulls the arms 0, 0 and 2, and then a window that holds no step."""
    return flags("F.", "LF") | {
        "action": np.tile([0, 0, 2], (2, 2, 1)),
        "probability": np.tile([0.5, 0.5, 0.25], (2, 2, 1)),
        "rewards": np.tile([[0, 0, 0], rewards], (2, 1, 1)),
    }


def test_weights_grow_by_the_estimator_and_set_the_probabilities():
    agent = Exp3(THREE_PULLS, learning_rate=0.5)
    agent.train(None, pulls([1, 0.25, 0]))
    assert agent.weights == pytest.approx([(1 - 0 / 0.5) + (1 - 0.75 / 0.5), 0, 1 - 1 / 0.25])

    odds = np.exp(0.5 * np.array([0.5 - 2, 0 - 0, -3 - 1]))
    _, actions, extras = agent.policy(None, {"is_first": np.zeros(3000, bool)})
    assert extras["probability"] == pytest.approx((odds / odds.sum())[actions["action"]])
    assert np.bincount(actions["action"].ravel()) / 9000 == pytest.approx(odds / odds.sum(), abs=0.02)


def test_one_arm_at_a_time_with_rewards_in_a_range_of_its_own():
    agent = Exp3(EnvSpec(Discrete(1), Discrete(2, start=5)), lowest_reward=-2, highest_reward=2)
    step = {"action": np.array([[6, 5]]), "probability": np.array([[0.5, 0.5]]), "reward": np.array([[0, -1.0]])}
    agent.train(None, flags("FT") | step)
    assert agent.weights == pytest.approx([0, 1 - (1 - 0.25) / 0.5])
    assert agent.get_action(0, deterministic=True)[0] == 5


def test_three_successive_runs_carry_on_and_find_the_best_arm(tmp_path):
    for steps in (100, 200, 300):
        run = goalrl.train("goalrl/Bandit-v0", algo="exp3", steps=steps, logdir=tmp_path, **QUIET)
        assert latest_checkpoint(tmp_path).name == f"ckpt-{steps}"
        assert run.agent.times_taken.sum() == 8 * steps
    assert run.agent.probabilities()[2] > 0.9
    assert goalrl.load_policy(tmp_path).probabilities() == pytest.approx(run.agent.probabilities())


@pytest.mark.parametrize("reward", [1.5, -0.1, np.nan])
def test_a_reward_out_of_range_is_refused_and_changes_nothing(reward):
    agent = Exp3(THREE_PULLS)
    before = agent.save()
    with pytest.raises(UsageError, match=f"reward {reward}.*highest_reward"):
        agent.train(None, pulls([1, 1, reward]))
    assert_close(agent.save(), before)


def test_weights_read_back_and_wrong_ones_change_nothing():
    agent = Exp3(THREE_PULLS)
    weights = {name: array + 0.01 for name, array in agent.get_weights()["policy_weights"].items()}
    agent.set_weights(weights)
    for arguments, cause in [
        (({"weights": np.zeros(3)},), "times_taken"),
        ((weights | {"weights": np.zeros(4)},), r"\(4,\)"),
        ((weights | {"times_taken": np.full(3, np.inf)},), "finite"),
        ((weights | {"times_taken": list("abc")},), "must hold numbers"),
        ((weights | {"times_taken": np.ones(3, bool)},), "finite"),
        ((np.zeros(3),), "dict"),
        ((weights, weights), "no value function"),
    ]:
        with pytest.raises(UsageError, match=cause):
            agent.set_weights(*arguments)
    assert_close(agent.get_weights(), {"policy_weights": weights})


@pytest.mark.parametrize(
    "spec",
    [
        CONTINUOUS,
        EnvSpec(Box(0, 1, (2,)), MultiDiscrete([3, 3])),
        EnvSpec(Dict(rewards=Box(0, 1, (2,))), MultiDiscrete([3, 4])),
        EnvSpec(Dict(rewards=Box(0, 1, (1,))), MultiDiscrete([3, 3])),
    ],
)
def test_spaces_that_are_no_bandit_are_refused(spec):
    with pytest.raises(UsageError, match="Bandit-v0"):
        Exp3(spec)
