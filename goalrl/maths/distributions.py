"""Distributions over encoded actions, from a policy's raw outputs `[..., outputs]`.

Continuous actions are scaled to [-1, 1] and discrete ones are one-hot. `sizes` holds the size of each group
of choices, or a 1 for each continuous axis. Densities and entropies are summed over the last axis.
"""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from goalrl.errors import UsageError
from goalrl.maths import choices
from goalrl.maths.interface import Ops, Tensor

Parameters = Mapping[str, np.ndarray]

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_INSIDE = 1 - 1e-6
"""Densities on (-1, 1) are read no nearer to the ends than this."""


class Distribution:
    """All the probability on the mode; subclasses spread it."""

    discrete: ClassVar[bool] = False
    outputs_per_action: ClassVar[int] = 1

    def __init__(self, ops: Ops, raw: Tensor, sizes: Sequence[int]) -> None:
        self.ops, self.raw, self.sizes = ops, raw, sizes

    def mode(self) -> Tensor:
        raise NotImplementedError

    def parameters(self) -> dict[str, Tensor]:
        return {}

    @staticmethod
    def draw(parameters: Parameters, sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
        """Sample in NumPy, so that both back ends act alike. `parameters` includes the `mode`."""
        return parameters["mode"]

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """An action that gradients flow through, from standard normal noise, and an estimate of the entropy."""
        raise UsageError("Only a TanhGaussian or a categorical policy can be sampled inside a loss.")

    def log_prob(self, action: Tensor) -> Tensor:
        raise UsageError("A deterministic policy has no log-likelihood. Use a Gaussian, Beta or categorical one.")

    def entropy(self) -> Tensor:
        raise UsageError("A deterministic policy has no entropy. Use a Gaussian, Beta or categorical one.")


class Tanh(Distribution):
    """The raw outputs squashed into the bounds."""

    def mode(self) -> Tensor:
        return self.ops.tanh(self.raw)


class Argmax(Distribution):
    """The action with the highest raw output."""

    discrete = True

    def mode(self) -> Tensor:
        return choices.greedy(self.ops, self.raw, self.sizes)


class Categorical(Argmax):
    """The raw outputs are logits."""

    def __init__(self, ops: Ops, raw: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(ops, raw, sizes)
        self.log_probs = choices.per_group(ops, ops.log_softmax, raw, sizes)

    def parameters(self) -> dict[str, Tensor]:
        return {"prob": self.ops.exp(self.log_probs)}

    @staticmethod
    def draw(parameters: Parameters, sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
        # Exponential clocks with the probabilities as rates: the first to ring is a sample.
        speeds = parameters["prob"] / generator.standard_exponential(parameters["prob"].shape)
        return choices.one_hot(choices.best(speeds, sizes), sizes)

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities stand for the action, so that expectations are exact sums."""
        return self.ops.exp(self.log_probs), self.entropy()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.ops.sum(self.log_probs * action, axis=-1)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.ops.exp(self.log_probs))


class Gaussian(Distribution):
    """The raw outputs are the means, then the logarithms of the standard deviations."""

    outputs_per_action = 2

    def __init__(self, ops: Ops, raw: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(ops, raw, sizes)
        self.mean = raw[..., : len(sizes)]
        self.log_std = ops.clip(raw[..., len(sizes) :], -20.0, 2.0)

    def mode(self) -> Tensor:
        return self.mean

    def parameters(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "log_std": self.log_std}

    @staticmethod
    def draw(parameters: Parameters, sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
        noise = generator.standard_normal(parameters["mean"].shape, dtype=np.float32)
        return parameters["mean"] + np.exp(parameters["log_std"]) * noise

    def log_prob(self, action: Tensor) -> Tensor:
        noise = (action - self.mean) * self.ops.exp(-self.log_std)
        return self.ops.sum(-0.5 * noise * noise - self.log_std - _LOG_ROOT_TWO_PI, axis=-1)

    def entropy(self) -> Tensor:
        return self.ops.sum(self.log_std + (0.5 + _LOG_ROOT_TWO_PI), axis=-1)


class TanhGaussian(Gaussian):
    """A Gaussian squashed by tanh (Haarnoja et al., 2018). As is usual, `mode` squashes the mean."""

    def mode(self) -> Tensor:
        return self.ops.tanh(self.mean)

    @staticmethod
    def draw(parameters: Parameters, sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
        return np.tanh(Gaussian.draw(parameters, sizes, generator))

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        unsquashed = self.mean + self.ops.exp(self.log_std) * noise
        densities = -0.5 * noise * noise - self.log_std - _LOG_ROOT_TWO_PI - self._log_slope(unsquashed)
        return self.ops.tanh(unsquashed), -self.ops.sum(densities, axis=-1)

    def log_prob(self, action: Tensor) -> Tensor:
        action = self.ops.clip(action, -_INSIDE, _INSIDE)
        unsquashed = 0.5 * self.ops.log((1 + action) / (1 - action))
        return super().log_prob(unsquashed) - self.ops.sum(self._log_slope(unsquashed), axis=-1)

    def entropy(self) -> Tensor:
        """There is no closed form, so the squashing's part comes from Gauss-Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(48)
        std = self.ops.exp(self.log_std)
        slopes = self._log_slope(self.mean[..., None] + std[..., None] * self.ops.constant(nodes, like=std))
        shares = self.ops.constant(weights / weights.sum(), like=std)
        return super().entropy() + self.ops.sum(slopes * shares, axis=(-2, -1))

    def _log_slope(self, unsquashed: Tensor) -> Tensor:
        """log(1 - tanh²), in a form that does not round to log(0)."""
        return 2 * (math.log(2) - unsquashed - self.ops.softplus(-2 * unsquashed))


class Beta(Distribution):
    """A Beta stretched over the bounds (Chou et al., 2017). Both parameters are softplus plus 1."""

    outputs_per_action = 2

    def __init__(self, ops: Ops, raw: Tensor, sizes: Sequence[int]) -> None:
        super().__init__(ops, raw, sizes)
        self.alpha = ops.softplus(raw[..., : len(sizes)]) + 1
        self.beta = ops.softplus(raw[..., len(sizes) :]) + 1

    def mode(self) -> Tensor:
        return (self.alpha - self.beta) / self.ops.clip(self.alpha + self.beta - 2, 1e-6, math.inf)

    def parameters(self) -> dict[str, Tensor]:
        return {"alpha": self.alpha, "beta": self.beta}

    @staticmethod
    def draw(parameters: Parameters, sizes: Sequence[int], generator: np.random.Generator) -> np.ndarray:
        return (2 * generator.beta(parameters["alpha"], parameters["beta"]) - 1).astype(np.float32)

    def log_prob(self, action: Tensor) -> Tensor:
        share = (self.ops.clip(action, -_INSIDE, _INSIDE) + 1) / 2
        kernel = (self.alpha - 1) * self.ops.log(share) + (self.beta - 1) * self.ops.log(1 - share)
        return self.ops.sum(kernel - self._log_mass(), axis=-1)

    def entropy(self) -> Tensor:
        alpha, beta, digamma = self.alpha, self.beta, self.ops.digamma
        kernel = (alpha - 1) * digamma(alpha) + (beta - 1) * digamma(beta)
        return self.ops.sum(self._log_mass() - kernel + (alpha + beta - 2) * digamma(alpha + beta), axis=-1)

    def _log_mass(self) -> Tensor:
        """The Beta function, times 2 for the width of [-1, 1]."""
        lgamma = self.ops.lgamma
        return lgamma(self.alpha) + lgamma(self.beta) - lgamma(self.alpha + self.beta) + math.log(2)
