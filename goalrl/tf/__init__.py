"""The TensorFlow back end: networks for users, and `ops`, `layers`, `runtime` and `Adam` for shared code."""

# ruff: noqa: E402
from goalrl.tf.startup import import_quietly

import_quietly()

from goalrl.tf import layers as layers
from goalrl.tf import ops as ops
from goalrl.tf import runtime as runtime
from goalrl.tf.adam import Adam as Adam
from goalrl.tf.env import TfEnv
from goalrl.tf.networks import MLP as MLP
from goalrl.tf.networks import (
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
from goalrl.tf.networks import CustomCritic as CustomCritic
from goalrl.tf.networks import CustomPolicy as CustomPolicy
from goalrl.tf.networks import ImageEncoder as ImageEncoder
from goalrl.tf.networks import StateEstimator as StateEstimator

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
    "TfEnv",
    "ValueFunction",
    "VariationalAutoEncoder",
]
