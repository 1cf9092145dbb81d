"""What `train` gets right by itself. tests/replay holds the buffers to each kind of fault in detail."""

from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import goalrl
from goalrl.envs import GymEnv
from tests.training.small import POINT, train


class Corridor(gymnasium.Env):
    """Walks right whatever it is told, from `origin`. It pays 1 and ends at the goal, three cells on."""

    metadata: ClassVar = {"render_modes": []}

    def __init__(self, origin=0.0, flag="is_success"):
        box = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
        self.action_space = spaces.Box(np.float32([2, -10]), np.float32([3, 0]))
        self.origin, self.flag, self.actions = origin, flag, []

    def observe(self):
        here = np.array([self.origin + self.cell])
        return {"observation": here, "achieved_goal": here.copy(), "desired_goal": np.array([self.origin + 3])}

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.cell += 1
        return self.observe(), float(self.cell == 3), self.cell == 3, False, {self.flag: self.cell == 3}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.linalg.norm(achieved_goal - desired_goal) < 0.5)


pytestmark = pytest.mark.filterwarnings("ignore:.*(row by row|one by one|time limit|one goal|seed)")


def test_rewards_and_endings_follow_the_new_goal():
    batch = train(Corridor).replay.sample(500)
    met = (batch["achieved_goal"] == batch["desired_goal"])[:, 1, 0]
    assert 0 < met.mean() < 1
    np.testing.assert_array_equal(batch["reward"][:, 1], met)
    np.testing.assert_array_equal(batch["is_terminal"][:, 1], met)


def test_only_steps_short_of_a_goal_that_was_reached_later_lead_to_it():
    batch = train(Corridor, strategy="episode", replay_k=10**9).replay.sample(500)
    ahead = (batch["achieved_goal"] < batch["desired_goal"])[:, 1, 0]
    assert 0 < ahead.mean() < 1
    np.testing.assert_array_equal(batch["leads_to_goal"][:, 0], ahead)


def test_a_time_limit_is_not_terminal():
    batch = train(POINT, max_episode_length=3).replay.sample(500)
    assert batch["is_last"][:, 1].any()
    assert not batch["is_terminal"].any()


def test_goals_far_from_zero_are_stored_raw_and_normalised_last(tmp_path):
    run = train(Corridor, env_kwargs={"origin": 1e9}, logdir=tmp_path)
    batch = run.replay.sample(200)
    assert set(batch["achieved_goal"].ravel()) == {1e9 + cell for cell in range(4)}
    policy = goalrl.load_policy(tmp_path)
    inputs = policy.inputs(batch)
    assert inputs.dtype == np.float32
    assert np.abs(inputs.mean(axis=(0, 1))).max() < 0.5
    assert len(np.unique(inputs[..., 0])) == 4
    goalrl.evaluate(policy, Corridor, episodes=2)
    np.testing.assert_array_equal(policy.inputs(batch), run.policy.inputs(batch))


def test_uneven_action_bounds_are_scaled_both_ways():
    env = Corridor()
    run = train(env, check=False, steps=200, warmup_steps=190, hold_probability=0)
    actions = np.array(env.actions)
    np.testing.assert_allclose([actions.min(axis=0), actions.max(axis=0)], [[2, -10], [3, 0]], atol=0.4)
    assert all(map(env.action_space.contains, env.actions))
    np.testing.assert_allclose(run.agent.actions.encode({"action": np.float32([[2, 0], [2.5, -5]])}), [[-1, 1], [0, 0]])


@pytest.mark.parametrize(("env", "rewards"), [(Corridor, [0, 1]), (POINT, [-1, 0])])
def test_targets_are_clipped_by_the_envs_own_rewards(env, rewards):
    run = train(env, discount=0.9)
    assert run.agent.reward_range == rewards
    assert run.agent.train(None, run.replay.sample(64))[2]["return_bound"] == pytest.approx(10)


@pytest.mark.parametrize("flag", ["is_success", "success"])
def test_success_is_read_at_the_last_step_and_at_any(flag):
    class Passing(Corridor):
        def step(self, action):
            observation, reward, _, _, info = super().step(action)
            return observation, reward, False, self.cell == 5, info

    policy = train(Corridor, steps=0).policy
    result = goalrl.evaluate(policy, Passing(flag=flag), episodes=2)
    assert (result.success_rate, result.any_success_rate, result.mean_return, result.mean_length) == (0, 1, 1, 5)


def test_a_wrapper_that_rescales_goals_is_named_before_training():
    class Rescale(gymnasium.ObservationWrapper):
        def observation(self, observation):
            return {key: value / 100 for key, value in observation.items()}

    with pytest.raises(goalrl.UsageError, match="Rescale"):
        train(Rescale(GymEnv(POINT).to_gymnasium()))


def test_a_wrapper_that_hides_the_goals_is_pointed_out():
    with pytest.warns(UserWarning, match="FlattenObservation hides the env's goals"):
        train(gymnasium.wrappers.FlattenObservation(gymnasium.make(POINT)), steps=0)


def test_nan_stops_the_run_and_leaves_the_checkpoint_clean(tmp_path):
    class Faulty(Corridor):
        def step(self, action):
            observation, *rest = super().step(action)
            observation["observation"][:] = np.nan if len(self.actions) == 50 else 0
            return observation, *rest

    with pytest.raises(goalrl.UsageError, match="NaN in 'observation' at step 50"):
        train(Faulty, logdir=tmp_path, save_every=0)
    run = train(Faulty, logdir=tmp_path, steps=48)
    assert run.replay.n_transitions_stored == 49
    assert all(np.isfinite(array).all() for array in run.policy.read_weights().values())


def test_demonstrations_fill_the_buffer_once(tmp_path):
    env = Corridor(origin=10.0)
    observations = [env.reset()[0]] + [env.step(None)[0] for _ in range(3)]
    path = {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": [[2, 0]] * 3,
        "rewards": [0, 0, 1],
        "terminals": [False, False, True],
    }
    train(Corridor, demonstrations=[path], capacity=20, logdir=tmp_path)
    batch = train(Corridor, demonstrations=[path], capacity=20, logdir=tmp_path, steps=90).replay.sample(4000)
    assert (batch["observation"][:, 0, 0] >= 10).mean() == pytest.approx(3 / 20, abs=0.03)
