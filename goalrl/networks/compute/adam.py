"""Learning, as far as it is the same on both back ends: Adam's state, and the steps on the fast path."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from goalrl.errors import UsageError
from goalrl.fused import layers, ops, symbols
from goalrl.fused.trace import UnfitError
from goalrl.maths import Tensor
from goalrl.networks.compute.backends import Runtime, Variable
from goalrl.networks.compute.compiling import is_tracing
from goalrl.rows import State

if TYPE_CHECKING:
    from goalrl.networks.stored import Stored

Scored = tuple[Tensor, dict[str, Tensor]]
"""A scalar loss, and whatever else is worth keeping."""
Loss = Callable[[], Scored]
"""A function, since TensorFlow needs the forward pass inside its tape."""
Rate = Tensor | float
Variables = Mapping[str, Variable]

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Adam:
    """Adam (Kingma and Ba, 2015) over the trainable ones of `variables`, or of those that it gives."""

    runtime: Runtime

    def __init__(self, variables: Variables | Callable[[], Variables], max_gradient_norm: float | None = None) -> None:
        self._find = variables if callable(variables) else lambda: variables
        self.max_gradient_norm = max_gradient_norm
        self._moments: dict[str, tuple[Variable, Variable]] = {}
        self.refresh()
        if not self.names:
            raise UsageError(f"None of the weights {list(self._find())} is trainable. Unfreeze at least one.")
        self.count = self.zeros_like(self.variables[0], shape=())

    def refresh(self) -> None:
        """Find the weights again, after some were frozen or replaced."""
        found = self._trainable()
        self.names, self.variables = list(found), list(found.values())
        self.means, self.squares = ([self._moments[name][part] for name in found] for part in range(2))

    def extend(self, more: Callable[[], Variables]) -> None:
        """Also train these."""
        find = self._find
        self._find = lambda: {**find(), **more()}
        self.refresh()

    def _trainable(self) -> dict[str, Variable]:
        """Each has moments afterwards. They go by name, and so outlast a weight's replacement."""
        unique: dict[int, tuple[str, Variable]] = {}
        for name, variable in self._find().items():
            if self.runtime.is_trainable(variable):
                unique.setdefault(id(variable), (name, variable))
        for name, variable in (found := dict(unique.values())).items():
            if name not in self._moments or self._moments[name][0].shape != variable.shape:
                self._moments[name] = self.zeros_like(variable), self.zeros_like(variable)
        return found

    def minimize(self, loss: Loss, rate: Rate | Sequence[Rate], owner: str = "the loss") -> Scored:
        """Take one step, at one rate or one for each weight, and give what `loss` gave before it."""
        if not self.variables:
            return loss()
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
            "means": {name: read(mean) for name, (mean, _) in self._moments.items()},
            "squares": {name: read(square) for name, (_, square) in self._moments.items()},
        }

    def load(self, state: State) -> None:
        self._trainable()
        self.runtime.write(self.count, state["count"])
        for name, (mean, square) in self._moments.items():
            if name in state["means"]:  # An aid's or a frozen weight's may be lacking.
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


class Follower:
    """Moves a network's weights towards those of the same names in its `leader`.

    A frozen weight stays, unless the network `is_target`: nothing trains a target, so freezing it says nothing.
    """

    def __init__(self, network: "Stored", leader: "Stored", *, is_target: bool = True) -> None:
        self.network, self.leader, self._is_target = network, leader, is_target
        self._runtime = network.backend.runtime
        self.refresh()

    def refresh(self) -> None:
        """Pair the weights again, after a change to either network."""
        sources, is_trainable = self.leader.named_variables(), self._runtime.is_trainable
        self._pairs: list[tuple[Variable, Variable | str]] = []
        for name, target in self.network.named_variables().items():
            if is_trainable(target) or (self._is_target and name in sources and is_trainable(sources[name])):
                source = sources[name] if name in sources else self._runtime.weight_named(self.leader, name)
                if source is None or tuple(source.shape) != tuple(target.shape):
                    raise UsageError(
                        f"The weight {name!r} of a {type(self.network).__name__} trails that of a copy which is "
                        "trained, and the copy has none of that name and shape. Make the same change to the trained "
                        "network, its target and its average: they are in agent.networks."
                    )
                # A pruned, parametrised or tied weight has no variable of its name, and is read each time.
                self._pairs.append((target, sources.get(name, name)))

    def move(self, rate: Rate) -> None:
        """A share `rate` of the way."""
        runtime, targets = self._runtime, [target for target, _ in self._pairs]
        if not is_tracing():
            sources = [
                runtime.weight_named(self.leader, each) if type(each) is str else each for _, each in self._pairs
            ]
            if targets:
                runtime.polyak(targets, cast(list[Variable], sources), rate)
            return
        for target, source in self._pairs:
            if isinstance(source, str):
                raise UnfitError("one of its layers has tied or computed weights")
            layers.polyak(symbols.variable(target), symbols.variable(source), symbols.symbol(rate))
