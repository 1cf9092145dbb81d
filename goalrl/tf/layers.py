"""The layers of the built-in networks, with weights named and shaped as in `goalrl.torch.layers`."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from goalrl.fused import layers as fused
from goalrl.networks.compute.compiling import Traceable, depend_on
from goalrl.tf import runtime
from goalrl.tf.memory import make_lendable


class _Weighted(keras.layers.Layer):
    """Built at once from the given weights, and left to choose its own precision."""

    def __init__(self, **weights: np.ndarray) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.weight_names = tuple(weights)
        for name, values in weights.items():
            with tf.device("CPU"):  # TensorFlow would take the first GPU.
                setattr(self, name, keras.Variable(np.asarray(values, np.float32), name=name))
            make_lendable(getattr(self, name).value)
        self.built = True


class _Layer(Traceable, _Weighted):
    def plain_weights(self) -> list[tf.Variable] | None:
        is_plain = type(self).__module__ == __name__ and "call" not in vars(self)
        return list(runtime.named_variables(self).values()) if is_plain else None


class Module(_Weighted):
    """Makes a `Network` a Keras layer."""

    backend_name = "tf"

    def call(self, *inputs: Tensor) -> Tensor:
        return runtime.spread(self, [tf.cast(x, tf.float32) for x in inputs])

    def is_called_plainly(self) -> bool:
        depend_on(self)
        return type(self).call is Module.call and "call" not in vars(self)


def initial_weight(initializer: Callable[..., Any], shape: tuple[int, ...]) -> np.ndarray:
    """Draw from a Keras initialiser, which expects the outputs on the last axis."""
    initializer = initializer() if isinstance(initializer, type) else initializer
    drawn = np.asarray(initializer((*shape[2:], shape[1], shape[0]), dtype="float32"))
    return np.moveaxis(drawn, (-1, -2), (0, 1))


def _linear(x: Tensor, weight: keras.Variable, bias: keras.Variable) -> Tensor:
    """On a matrix, so that TensorFlow fuses the product with the sum."""
    flat = tf.reshape(x, (-1, x.shape[-1])) if x.shape.rank != 2 else x
    product = tf.matmul(flat, tf.cast(weight.value, x.dtype), transpose_b=True)
    result = tf.nn.bias_add(product, tf.cast(bias.value, x.dtype))
    return tf.reshape(result, (-1, *x.shape[1:-1], weight.shape[0])) if x.shape.rank > 2 else result


class Dense(_Layer):
    """`weight` is `[out, in]`. Computes in the precision of its input."""

    traced = staticmethod(fused.dense)

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__(weight=weight, bias=np.zeros(len(weight)))

    def call(self, x: Tensor) -> Tensor:
        return _linear(x, self.weight, self.bias)


class LayerNorm(_Layer):
    traced = staticmethod(fused.layer_norm)

    def __init__(self, size: int) -> None:
        super().__init__(weight=np.ones(size), bias=np.zeros(size))

    def call(self, x: Tensor) -> Tensor:
        wide = tf.cast(x, tf.float32)
        centered = wide - tf.reduce_mean(wide, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centered), -1, keepdims=True) + 1e-5)
        return tf.cast(centered * scale * self.weight.value + self.bias.value, x.dtype)


class Conv(_Layer):
    """Over `[N, height, width, channels]`. `weight` is `[out, in, height, width]`."""

    traced = staticmethod(fused.conv)
    option_names = "stride", "sides"

    def __init__(self, weight: np.ndarray, stride: int, padding: Sequence[tuple[int, int]]) -> None:
        super().__init__(weight=weight, bias=np.zeros(len(weight)))
        self.stride, self.sides = stride, tuple(padding)

    def call(self, x: Tensor) -> Tensor:
        kernel = tf.transpose(self.weight.value, (2, 3, 1, 0))
        padded = tf.pad(x, ((0, 0), *self.sides, (0, 0)))
        return tf.nn.bias_add(tf.nn.conv2d(padded, kernel, self.stride, "VALID"), self.bias.value)


class Embedding(_Layer):
    """Looks up ids that are held as floats."""

    traced = staticmethod(fused.embedding)

    def __init__(self, weight: np.ndarray) -> None:
        super().__init__(weight=weight)

    def call(self, ids: Tensor) -> Tensor:
        # A gather straight from a variable would stop it from ever sharing its memory again.
        return tf.gather(tf.convert_to_tensor(self.weight.value), tf.cast(ids, tf.int32))


class Append(_Layer):
    """Appends the same learned numbers to every input."""

    traced = staticmethod(fused.append)

    def __init__(self, size: int) -> None:
        super().__init__(bias=np.zeros(size))

    def call(self, x: Tensor) -> Tensor:
        return tf.concat([x, tf.zeros_like(x[..., :1]) + self.bias.value], -1)


class _Cell(_Layer):
    def __init__(self, weight_ih: np.ndarray, weight_hh: np.ndarray) -> None:
        zeros = np.zeros(len(weight_ih))
        super().__init__(weight_ih=weight_ih, weight_hh=weight_hh, bias_ih=zeros, bias_hh=zeros)

    def project(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return _linear(x, self.weight_ih, self.bias_ih), _linear(hidden, self.weight_hh, self.bias_hh)


class GRUCell(_Cell):
    """The gates are reset, update and new."""

    traced = staticmethod(fused.gru_cell)
    gates, states = 3, 1

    def call(self, x: Tensor, state: Tensor) -> Tensor:
        from_input, from_state = (tf.split(part, 3, -1) for part in self.project(x, state))
        reset = tf.sigmoid(from_input[0] + from_state[0])
        update = tf.sigmoid(from_input[1] + from_state[1])
        new = tf.tanh(from_input[2] + reset * from_state[2])
        return new + update * (state - new)


class LSTMCell(_Cell):
    """The gates are input, forget, cell and output. The state is the output, then the cell."""

    traced = staticmethod(fused.lstm_cell)
    gates, states = 4, 2

    def call(self, x: Tensor, state: Tensor) -> Tensor:
        hidden, cell = tf.split(state, 2, -1)
        write, forget, content, read = tf.split(tf.add(*self.project(x, hidden)), 4, -1)
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(write) * tf.tanh(content)
        return tf.concat([tf.sigmoid(read) * tf.tanh(cell), cell], -1)
