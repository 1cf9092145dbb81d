"""The PyTorch back end: networks for users, and `ops`, `layers`, `runtime` and `Adam` for shared code."""

# ruff: noqa: E402
from goalrl.errors import require

require("torch", "torch")

from goalrl.torch import layers as layers
from goalrl.torch import ops as ops
from goalrl.torch import runtime as runtime
from goalrl.torch.adam import Adam as Adam
from goalrl.torch.networks import MLP as MLP
from goalrl.torch.networks import (
    BetaMLPPolicy,
    CategoricalCNNPolicy,
    CategoricalGRUPolicy,
    CategoricalLSTMPolicy,
    CategoricalMLPPolicy,
    ContinuousCNNQFunction,
    ContinuousGRUPolicy,
    ContinuousGRUQFunction,
    ContinuousMLPPolicy,
    ContinuousMLPQFunction,
    DiscreteCNNQFunction,
    DiscreteMLPQFunction,
    DiscreteQFArgmaxPolicy,
    GaussianGRUPolicy,
    GaussianMLPPolicy,
    GuidedMLPPolicy,
    TanhGaussianMLPPolicy,
    ValueFunction,
    VariationalAutoEncoder,
)
from goalrl.torch.networks import CustomCritic as CustomCritic
from goalrl.torch.networks import CustomPolicy as CustomPolicy
from goalrl.torch.networks import ImageEncoder as ImageEncoder
from goalrl.torch.networks import StateEstimator as StateEstimator

__all__ = [
    "BetaMLPPolicy",
    "CategoricalCNNPolicy",
    "CategoricalGRUPolicy",
    "CategoricalLSTMPolicy",
    "CategoricalMLPPolicy",
    "ContinuousCNNQFunction",
    "ContinuousGRUPolicy",
    "ContinuousGRUQFunction",
    "ContinuousMLPPolicy",
    "ContinuousMLPQFunction",
    "DiscreteCNNQFunction",
    "DiscreteMLPQFunction",
    "DiscreteQFArgmaxPolicy",
    "GaussianGRUPolicy",
    "GaussianMLPPolicy",
    "GuidedMLPPolicy",
    "TanhGaussianMLPPolicy",
    "ValueFunction",
    "VariationalAutoEncoder",
]
