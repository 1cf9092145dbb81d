import numpy as np
import tensorflow as tf

from goalrl.envs import GymEnv
from goalrl.tf.env import TfEnv


def test_plays_inside_a_graph_as_a_gym_env_does_outside():
    env, plain = TfEnv("goalrl/PointReach-v0", 3), GymEnv("goalrl/PointReach-v0", 3)
    assert isinstance(env, GymEnv)
    assert env.observation_spec == tf.TensorSpec([6], tf.float32, "observation")

    @tf.function(input_signature=[env.action_spec])
    def play(action):
        observation, total, truncated = env.tf_reset(seed=5), 0.0, tf.constant(False)
        while not truncated:
            observation, reward, _, truncated = env.tf_step(action)
            total += reward
        return observation, total

    action = np.array([0.5, -1], np.float32)
    plain.reset(seed=5)
    steps = [plain.step(action) for _ in range(3)]
    observation, total = play(action)
    np.testing.assert_array_equal(observation, plain.observation_space.flatten(steps[-1].observation))
    assert total == sum(step.reward for step in steps)


def test_discrete_values_are_one_hot():
    env = TfEnv("goalrl/GridWorld-v0", env_kwargs={"world": "2x2"})
    assert env.tf_reset().numpy().tolist() == [1, 0, 0, 0]
    observation, reward, terminated, truncated = env.tf_step([0, 1, 0, 0])
    assert (observation.numpy().tolist(), reward, terminated, truncated) == ([0, 0, 1, 0], -5, True, False)
