"""Returns, losses and distributions: pure functions, each written once for both back ends."""

from typing import Any

Tensor = Any
"""A native tensor of either framework."""
Ops = Any
"""A back end's array functions: `goalrl.torch.ops` or `goalrl.tf.ops`."""
