"""An env that can be played from inside a TensorFlow graph."""

import numpy as np
import tensorflow as tf

from goalrl.envs import GymEnv


class TfEnv(GymEnv):
    """A `GymEnv` that can also be reset and stepped with flat float32 tensors, in a `tf.function` or out.

    Tensors are laid out as the spaces' `flatten` does, so discrete values are one-hot.
    """

    @property
    def observation_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([self.observation_space.flat_dim], tf.float32, name="observation")

    @property
    def action_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([self.action_space.flat_dim], tf.float32, name="action")

    def tf_reset(self, seed: int | tf.Tensor | None = None) -> tf.Tensor:
        """Start an episode, and give its flat observation."""
        observation = tf.numpy_function(self._reset_flat, [] if seed is None else [seed], tf.float32)
        return tf.ensure_shape(observation, self.observation_spec.shape)

    def tf_step(self, action: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Take a flat action: gives the flat observation, the reward, `terminated` and `truncated`."""
        action = tf.ensure_shape(tf.cast(action, tf.float32), self.action_spec.shape)
        observation, *scalars = tf.numpy_function(self._step_flat, [action], [tf.float32, tf.float32, tf.bool, tf.bool])
        return (
            tf.ensure_shape(observation, self.observation_spec.shape),
            *(tf.ensure_shape(scalar, []) for scalar in scalars),
        )

    def _reset_flat(self, seed: np.ndarray | None = None) -> np.ndarray:
        return self._flatten(self.reset(seed=None if seed is None else int(seed))[0])

    def _step_flat(self, action: np.ndarray) -> tuple[object, ...]:
        step = self.step(self.action_space.unflatten(action))
        return self._flatten(step.observation), np.float32(step.reward), step.terminated, step.truncated

    def _flatten(self, observation: object) -> np.ndarray:
        return self.observation_space.flatten(observation).astype(np.float32)
