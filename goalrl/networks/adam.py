"""Learning, as far as it is the same on both back ends: Adam's state, and the steps on the fast path."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from goalrl.errors import UsageError
from goalrl.fused import layers, ops, symbols
from goalrl.maths import Tensor
from goalrl.networks.backends import Runtime, Variable
from goalrl.networks.compiling import is_tracing
from goalrl.rows import State

Scored = tuple[Tensor, dict[str, Tensor]]
"""A scalar loss, and whatever else is worth keeping."""
Loss = Callable[[], Scored]
"""A function, since TensorFlow needs the forward pass inside its tape."""
Rate = Tensor | float

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """Adam (Kingma and Ba, 2015) over the trainable ones of `variables`."""

    runtime: Runtime

    def __init__(self, variables: Mapping[str, Variable], max_gradient_norm: float | None = None) -> None:
        self.names = [name for name, variable in variables.items() if self.runtime.is_trainable(variable)]
        if not self.names:
            raise UsageError(f"None of the weights {list(variables)} is trainable. Unfreeze at least one.")
        self.variables, self.max_gradient_norm = [variables[name] for name in self.names], max_gradient_norm
        self.means = [self.zeros_like(variable) for variable in self.variables]
        self.squares = [self.zeros_like(variable) for variable in self.variables]
        self.count = self.zeros_like(self.variables[0], shape=())

    def minimize(self, loss: Loss, rate: Rate | Sequence[Rate], owner: str = "the loss") -> Scored:
        """Take one step, at one rate or one for each weight, and give what `loss` gave before it."""
        result, gradients = self.gradients(loss, owner)
        rates = list(rate) if isinstance(rate, list | tuple) else [cast(Rate, rate)] * len(gradients)
        (self._apply_traced if is_tracing() else self.apply)(gradients, rates)
        return result

    def gradients(self, loss: Loss, owner: str) -> tuple[Scored, list[Tensor]]:
        result, found = self._differentiate_traced(loss) if is_tracing() else self.differentiate(loss)
        if unused := [name for name, gradient in zip(self.names, found, strict=True) if gradient is None]:
            raise UsageError(f"No gradient of {owner} reaches the weights {unused}. Remove or freeze what is not used.")
        return result, cast(list[Tensor], found)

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
            if name in state["means"]:  # An aid's may be lacking.
                self.runtime.write(mean, state["means"][name])
                self.runtime.write(square, state["squares"][name])

    def zeros_like(self, variable: Variable, shape: tuple[int, ...] | None = None) -> Variable:
        raise NotImplementedError

    def differentiate(self, loss: Loss) -> tuple[Scored, list[Tensor | None]]:
        raise NotImplementedError

    def apply(self, gradients: list[Tensor], rates: list[Rate]) -> None:
        raise NotImplementedError

    def _differentiate_traced(self, loss: Loss) -> tuple[Scored, list[Tensor | None]]:
        return symbols.differentiate(loss, list(map(symbols.variable, self.variables)))  # type: ignore[arg-type,return-value]

    def _apply_traced(self, gradients: list[Tensor], rates: list[Rate]) -> None:
        slopes = list(map(symbols.symbol, gradients))
        if (limit := self.max_gradient_norm) is not None:
            norm = ops.sqrt(functools.reduce(operator.add, [ops.sum(slope * slope) for slope in slopes]))
            share = limit / ops.maximum(norm, symbols.symbol(limit))
            slopes = [slope * share for slope in slopes]
        state = (map(symbols.variable, part) for part in (self.variables, self.means, self.squares))
        parts = zip(*state, slopes, map(symbols.symbol, rates), strict=True)
        layers.adam(symbols.variable(self.count), parts, BETAS, EPSILON)


def polyak(runtime: Runtime, targets: Sequence[Variable], sources: Sequence[Variable], rate: Rate) -> None:
    """Move each target a share `rate` of the way to its source."""
    if not is_tracing():
        runtime.polyak(targets, sources, rate)
        return
    for target, source in zip(targets, sources, strict=True):
        layers.polyak(symbols.variable(target), symbols.variable(source), symbols.symbol(rate))
