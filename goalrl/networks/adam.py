"""The part of Adam that is the same on both back ends: its constants and its stored state."""

from collections.abc import Callable, Mapping
from typing import Any

from goalrl.errors import UsageError
from goalrl.maths import Tensor
from goalrl.rows import State

Loss = Callable[[], tuple[Tensor, dict[str, Tensor]]]
"""Gives a scalar loss and whatever else is worth keeping. TensorFlow needs the forward pass inside its tape."""

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """Adam (Kingma and Ba, 2015) over the trainable ones of `variables`."""

    runtime: Any

    def __init__(
        self, variables: Mapping[str, Tensor], learning_rate: float, max_gradient_norm: float | None = None
    ) -> None:
        self.names = [name for name, variable in variables.items() if self.runtime.is_trainable(variable)]
        if not self.names:
            raise UsageError(f"None of the weights {list(variables)} is trainable. Unfreeze at least one.")
        self.variables = [variables[name] for name in self.names]
        self.learning_rate, self.max_gradient_norm = learning_rate, max_gradient_norm
        self.means = [self.zeros_like(variable) for variable in self.variables]
        self.squares = [self.zeros_like(variable) for variable in self.variables]
        self.count = self.zeros_like(self.variables[0], shape=())

    def minimize(self, loss: Loss) -> tuple[Tensor, dict[str, Tensor]]:
        """Take one step, and give what `loss` gave before it."""
        result, gradients = self.differentiate(loss)
        unused = [name for name, gradient in zip(self.names, gradients, strict=True) if gradient is None]
        if unused:
            raise UsageError(f"No gradient reaches the weights {unused}. Remove or freeze what is not used.")
        self.apply(gradients)
        return result

    def save(self) -> State:
        read = self.runtime.read
        return {
            "count": read(self.count),
            "means": dict(zip(self.names, map(read, self.means), strict=True)),
            "squares": dict(zip(self.names, map(read, self.squares), strict=True)),
        }

    def load(self, state: State) -> None:
        self.runtime.write(self.count, state["count"])
        for name, mean, square in zip(self.names, self.means, self.squares, strict=True):
            self.runtime.write(mean, state["means"][name])
            self.runtime.write(square, state["squares"][name])

    def zeros_like(self, variable: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
        raise NotImplementedError

    def differentiate(self, loss: Loss) -> tuple[Any, list[Tensor]]:
        raise NotImplementedError

    def apply(self, gradients: list[Tensor]) -> None:
        raise NotImplementedError
