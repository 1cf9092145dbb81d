"""Adam on TensorFlow, as one fused kernel for each variable."""

import tensorflow as tf
from tensorflow import Tensor

from goalrl.networks.compute import adam
from goalrl.tf import runtime


class Adam(adam.Adam):
    runtime = runtime
    variables: list[tf.Variable]
    means: list[tf.Variable]
    squares: list[tf.Variable]
    count: tf.Variable

    def zeros_like(self, variable: tf.Variable, shape: tuple[int, ...] | None = None) -> tf.Variable:
        with tf.device(variable.device):
            return tf.Variable(tf.zeros(variable.shape if shape is None else shape), trainable=False)

    def differentiate(self, loss: adam.Loss) -> tuple[adam.Scored, list[Tensor]]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            result = loss()
        return result, tape.gradient(result[0], self.variables)

    def apply(self, gradients: list[Tensor], rates: list[adam.Rate]) -> None:
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        if self.max_gradient_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self.max_gradient_norm)
        count = self.count.assign_add(1.0)
        powers = [tf.pow(beta, count) for beta in adam.BETAS]
        # The kernel adds epsilon before it corrects the bias; the paper and PyTorch add it after.
        epsilon = adam.EPSILON * tf.sqrt(1 - powers[1])
        parts = zip(self.variables, self.means, self.squares, gradients, rates, strict=True)
        for variable, mean, square, gradient, rate in parts:
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=rate,
                beta1=adam.BETAS[0],
                beta2=adam.BETAS[1],
                epsilon=epsilon,
                grad=gradient,
            )
