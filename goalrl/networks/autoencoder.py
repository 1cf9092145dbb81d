"""A variational autoencoder (Kingma and Welling, 2014), for turning image goals into short codes."""

from dataclasses import dataclass

import numpy as np

from goalrl import spaces
from goalrl.errors import UsageError
from goalrl.maths import Tensor, losses
from goalrl.networks import blocks
from goalrl.networks.coding.arguments import as_columns
from goalrl.networks.compute.compiling import Compiled
from goalrl.networks.network import Network
from goalrl.networks.options import CNNOptions
from goalrl.settings import checked, setting
from goalrl.spec import EnvSpec, require_spec


@dataclass(frozen=True, kw_only=True)
class AutoEncoderOptions(CNNOptions):
    latent_dim: int = setting(8, "Numbers in a code", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.embedding_dim is not None:
            raise UsageError("VariationalAutoEncoder reconstructs numbers, not ids. Leave embedding_dim out.")


class VariationalAutoEncoder(Network):
    """Encodes a goal env's achieved goals, or else the observations. Images are convolved; the decoder is an MLP."""

    options: AutoEncoderOptions
    options_type = AutoEncoderOptions

    def __init__(self, env_spec: EnvSpec, **options: object) -> None:
        space = require_spec(env_spec, type(self).__name__).observation_space
        if isinstance(space, spaces.Dict) and "achieved_goal" in space.spaces:
            space = space["achieved_goal"]
        if not isinstance(space, spaces.Box):
            raise UsageError(f"VariationalAutoEncoder needs Image or Box observations or goals, not {space}.")
        super().__init__(EnvSpec(space, env_spec.action_space), **options)
        self.space, self.latent_dim = space, self.options.latent_dim
        trunk = blocks.feedforward_trunk(self)
        self.encoder = blocks.Chain(0, trunk, blocks.head(self, "head", trunk.size, 2 * self.latent_dim))
        hidden = blocks.hidden_layers(self, self.latent_dim, "decoder", self.options.hidden_sizes[::-1])
        self.decoder = blocks.Chain(0, hidden, blocks.head(self, "decoder_head", hidden.size, self.inputs.size))

    def compute(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the code, and the logarithm of its deviation."""
        raw = self.encoder(*tensors)
        return raw[..., : self.latent_dim], self.ops.clip(raw[..., self.latent_dim :], -10.0, 2.0)

    def encode(self, observations: object) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the standard deviation and a sample of each code: all `(n, latent_dim)`."""
        mean, log_std = self.run(self.outputs, self.inputs(as_columns(self.space, observations)))
        std = np.exp(log_std)
        return mean, std, mean + std * self.generator.standard_normal(mean.shape, dtype=np.float32)

    def decode(self, codes: object) -> np.ndarray:
        """Observations in the space's shape, dtype and bounds."""
        codes = np.asarray(codes, np.float32)
        if codes.ndim < 2 or codes.shape[-1] != self.latent_dim:
            raise UsageError(f"Codes must have shape (n, {self.latent_dim}), not {codes.shape}.")
        flat, normalizer = self.run(self._decode, codes), self.inputs.normalizer
        is_image = isinstance(self.space, spaces.Image)
        values = 255 * flat if is_image else flat * normalizer.deviation + normalizer.mean
        if self.space.low.dtype.kind != "f":
            values = values.round()
        shaped = values.reshape(codes.shape[:-1] + self.space.shape)
        return shaped.clip(self.space.low, self.space.high).astype(self.space.dtype)

    def fit(
        self,
        observations: object,
        *,
        updates: int = 1000,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        beta: float = 0.01,
    ) -> np.ndarray:
        """Minimise the summed squared error plus `beta` times the KL divergence. Gives each update's loss."""
        updates, batch_size = checked("updates", updates, int), checked("batch_size", batch_size, int, low=1)
        optimizer = self.backend.Adam(self.named_variables())
        rate, beta = checked("learning_rate", learning_rate, float), checked("beta", beta, float)
        data = as_columns(self.space, observations)["observation"].reshape(-1, *self.space.shape)
        self.inputs.observe({"observation": data})

        def update(inputs: Tensor, noise: Tensor) -> Tensor:
            return optimizer.minimize(lambda: (self._loss(inputs, noise, beta), {}), rate)[0]

        step, history = Compiled[np.ndarray](update, self.backend, self.devices, fused=False), []
        for _ in range(updates):
            inputs = self.inputs({"observation": data[self.generator.integers(len(data), size=batch_size)]})
            history.append(step(inputs, self.generator.standard_normal((batch_size, self.latent_dim), np.float32)))
        return np.array(history)

    def _loss(self, inputs: Tensor, noise: Tensor, beta: float) -> Tensor:
        ops = self.ops
        mean, log_std = self(inputs)
        error = self.decoder(mean + ops.exp(log_std) * noise) - inputs
        return ops.mean(ops.sum(error * error, axis=-1) + beta * losses.unit_gaussian_divergence(ops, mean, log_std))

    def _decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes)
