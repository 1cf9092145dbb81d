"""The array functions that shared code may use, on TensorFlow tensors. `goalrl.torch.ops` mirrors them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

abs = tf.abs
exp = tf.exp
log = tf.math.log
sqrt = tf.sqrt
lgamma = tf.math.lgamma
digamma = tf.math.digamma
tanh = tf.tanh
sigmoid = tf.sigmoid
relu = tf.nn.relu
elu = tf.nn.elu
silu = tf.nn.silu
softplus = tf.nn.softplus
clip = tf.clip_by_value
reshape = tf.reshape
transpose = tf.transpose
stack = tf.stack
stop_gradient = tf.stop_gradient
sum = tf.reduce_sum
mean = tf.reduce_mean
minimum = tf.minimum
maximum = tf.maximum
sort = tf.sort
log_softmax = tf.nn.log_softmax


def concat(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    return tf.concat(parts, axis)


def unstack(x: Tensor, axis: int) -> list[Tensor]:
    return tf.unstack(x, axis=axis)


def where(condition: Tensor, chosen: Tensor | float, other: Tensor | float) -> Tensor:
    return tf.where(tf.cast(condition, tf.bool), to_float(chosen), to_float(other))


def max(x: Tensor, axis: int = -1) -> Tensor:
    """At a tie the whole gradient goes to the first, as in PyTorch; `tf.reduce_max` would share it out."""
    return sum(where(tf.one_hot(tf.argmax(x, axis), x.shape[axis], axis=axis % x.shape.rank), x, 0.0), axis)


def min(x: Tensor, axis: int = -1) -> Tensor:
    return -max(-x, axis)


def logsumexp(x: Tensor, axis: int = -1) -> Tensor:
    return tf.reduce_logsumexp(x, axis)


def one_hot_argmax(x: Tensor) -> Tensor:
    return tf.one_hot(tf.argmax(x, -1), x.shape[-1])


def to_float(x: Tensor | float) -> Tensor:
    return tf.cast(x, tf.float32)


def constant(values: np.ndarray, like: Tensor) -> Tensor:
    return tf.constant(values, like.dtype)
