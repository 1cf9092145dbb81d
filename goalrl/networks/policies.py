"""The built-in policies. `goalrl.torch` and `goalrl.tf` join each with their layers."""

from typing import Any, ClassVar, Self

from goalrl import spaces
from goalrl.errors import UsageError
from goalrl.maths import Tensor, distributions
from goalrl.networks import blocks
from goalrl.networks.compute.backends import Variable
from goalrl.networks.custom import adopt_critic
from goalrl.networks.options import CNNOptions, RecurrentOptions
from goalrl.networks.policy import Policy
from goalrl.networks.stages import ActionChunks
from goalrl.settings import checked
from goalrl.spec import EnvSpec


class LayeredPolicy(Policy):
    """A trunk, which a value function may share, and a last layer."""

    cell_type: ClassVar[str | None] = None

    def __init__(self, env_spec: EnvSpec, *, chunk_length: object = 1, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.chunk_length = checked("chunk_length", chunk_length, int, low=1)
        if self.chunk_length > 1:
            self.stages.put(ActionChunks(self.chunk_length))
        self.trunk: blocks.Chain | blocks.RecurrentTrunk = (
            blocks.RecurrentTrunk(self, self.cell_type) if self.cell_type else blocks.feedforward_trunk(self)
        )
        if self.family is distributions.Gaussian:
            # On-policy methods do better with a deviation that does not depend on the observation.
            mean_size = self.actions.size * self.chunk_length
            mean = blocks.head(self, "head", self.trunk.size, mean_size)
            log_std = self.add_layer("log_std", self.backend.layers.Append(mean_size))
            self.top = blocks.Chain(self.output_dim, mean, log_std)
        else:
            self.top = blocks.Chain(self.output_dim, blocks.head(self, "head", self.trunk.size, self.output_dim))

    def compute(self, *tensors: Tensor) -> Any:
        if isinstance(self.trunk, blocks.Chain):
            return self.top(self.trunk(*tensors))
        features, state = self.trunk(*tensors)
        return self.top(features), state

    def arguments(self) -> dict[str, object]:
        return super().arguments() | ({"chunk_length": self.chunk_length} if self.chunk_length > 1 else {})


class ContinuousMLPPolicy(LayeredPolicy):
    """Deterministic: tanh of the outputs, scaled to the bounds."""

    family, alternatives = distributions.Tanh, "CategoricalMLPPolicy or DiscreteQFArgmaxPolicy"


class GaussianMLPPolicy(LayeredPolicy):
    """A Gaussian with a learned deviation for each axis. Actions are clipped to the bounds."""

    family, alternatives = distributions.Gaussian, "CategoricalMLPPolicy"


class TanhGaussianMLPPolicy(LayeredPolicy):
    """A Gaussian squashed into the bounds, whose deviation depends on the observation."""

    family, alternatives = distributions.TanhGaussian, "CategoricalMLPPolicy"


class BetaMLPPolicy(LayeredPolicy):
    """A Beta distribution stretched over the bounds."""

    family, alternatives = distributions.Beta, "CategoricalMLPPolicy"


class CategoricalMLPPolicy(LayeredPolicy):
    """A softmax over each group of choices."""

    family, alternatives = distributions.Categorical, "GaussianMLPPolicy or ContinuousMLPPolicy"


class CategoricalCNNPolicy(LayeredPolicy):
    """Convolutions of your choice over one image, then a softmax."""

    family, alternatives, options_type = distributions.Categorical, "GaussianMLPPolicy", CNNOptions

    def __init__(self, env_spec: EnvSpec | None = None, *, env: object = None, **options: object) -> None:
        if (env_spec is None) == (env is None):
            raise UsageError(f"{type(self).__name__} takes either env_spec or env.")
        super().__init__(env_spec or self._spec_of(env), **options)

    def _spec_of(self, env: object) -> EnvSpec:
        if not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
            raise UsageError(f"{type(self).__name__} needs an env as env=, as in GymEnv(id), not {env!r}.")
        spec = getattr(env, "spec", None)
        return spec if isinstance(spec, EnvSpec) else EnvSpec(env.observation_space, env.action_space)

    def check_observations(self) -> None:
        is_dict = isinstance(self.env_spec.observation_space, spaces.Dict)
        # Scripts written for garage match on this sentence.
        refusal = "CNN policies do not support with akro.Dict observation spaces. " if is_dict else ""
        self.require_image(f"{refusal}Use CategoricalMLPPolicy instead.")


class ContinuousGRUPolicy(LayeredPolicy):
    """`ContinuousMLPPolicy` with a GRU before its last layer."""

    family, alternatives = distributions.Tanh, "CategoricalGRUPolicy"
    cell_type, options_type = "GRUCell", RecurrentOptions


class GaussianGRUPolicy(LayeredPolicy):
    """`GaussianMLPPolicy` with a GRU before its last layer."""

    family, alternatives = distributions.Gaussian, "CategoricalGRUPolicy"
    cell_type, options_type = "GRUCell", RecurrentOptions


class CategoricalGRUPolicy(LayeredPolicy):
    """`CategoricalMLPPolicy` with a GRU before its last layer."""

    family, alternatives = distributions.Categorical, "GaussianGRUPolicy"
    cell_type, options_type = "GRUCell", RecurrentOptions


class CategoricalLSTMPolicy(LayeredPolicy):
    """`CategoricalMLPPolicy` with an LSTM before its last layer."""

    family, alternatives = distributions.Categorical, "GaussianGRUPolicy"
    cell_type, options_type = "LSTMCell", RecurrentOptions


class DiscreteQFArgmaxPolicy(Policy):
    """Takes the action that `qf` values most. Its weights are `qf`'s."""

    family, alternatives = distributions.Argmax, "ContinuousMLPPolicy"

    def __init__(self, env_spec: EnvSpec, qf: object) -> None:
        super().__init__(env_spec)
        self.qf = adopt_critic(env_spec, qf, self.backend_name, outputs=self.actions.size)
        self.inputs, self.options, self.state_size = self.qf.inputs, self.qf.options, self.qf.state_size

    def compute(self, *tensors: Tensor) -> Tensor:
        return self.qf(*tensors)

    def place(self, devices: tuple[str, ...], fused: bool = True) -> None:
        self.qf.place(devices[:1], fused)
        super().place(devices, fused)

    def named_variables(self) -> dict[str, Variable]:
        return self.qf.named_variables()

    def arguments(self) -> dict[str, object]:
        return {"qf": self.qf}

    def built_again(self) -> Self:
        return type(self)(self.env_spec, self.qf.sibling())
