"""Returns, losses and distributions: pure functions, each written once for both back ends."""

from goalrl.maths.interface import Ops, Tensor
from goalrl.maths.losses import huber, quantile_huber

__all__ = ["Ops", "Tensor", "huber", "quantile_huber"]
