"""The compiled half of an update: a step on each declared loss, and then the networks that trail others."""

import functools
from collections.abc import Callable
from numbers import Real

import numpy as np

from goalrl import trees
from goalrl.agents.core.base import Metrics
from goalrl.agents.core.declaring import Declarations, Loss
from goalrl.agents.core.estimation import Estimation
from goalrl.agents.core.transitions import Data, Sight, Transitions
from goalrl.agents.core.vision import SharedVision
from goalrl.errors import UsageError
from goalrl.fused.function import Pause
from goalrl.maths import Tensor, returns
from goalrl.networks.coding.inputs import Inputs
from goalrl.networks.compute.adam import Scored
from goalrl.networks.compute.compiling import Compiled
from goalrl.rows import Batch


class Updating(Declarations):
    reward_range: list[float]
    _readers: list[Inputs]
    _vision: SharedVision | None
    _estimation: Estimation | None
    _update: Compiled[Metrics]
    _is_reset_due = False

    def reset_optimizers(self) -> None:
        """Have Adam forget all gradients, before the next update."""
        self._is_reset_due = True

    def start_update(self, data: Data) -> Callable[[], tuple[Batch, Metrics]]:
        """Begin an update on what `prepare_update` gave. The result waits for it, and gives the outs and metrics."""
        settings, self.updates = self.settings, self.updates + 1
        seen = data.pop("estimation", None)
        if self._is_reset_due:
            self._is_reset_due = False
            for optimizer in self.optimizers.values():
                optimizer.load(trees.map_leaves(np.zeros_like, optimizer.save()))
        bounds = returns.return_bounds(*self.reward_range, self.discount)  # type: ignore[call-arg]
        # Early on the average is short, so that it does not trail far behind a policy that learns quickly.
        averaging = max(settings.averaging_rate, 20 / (self.updates + 19))
        numbers = np.array(
            [*self.learning_rates(), averaging, *(bounds if settings.clip_targets else (-np.inf, np.inf))]
        )
        due = tuple(self.updates % loss.every == 0 for loss in self._losses)
        wait = self._update.start(data, numbers, due, self.updates % settings.target_every == 0, self.is_dense)

        def finish() -> tuple[Batch, Metrics]:
            metrics = wait()
            if self._estimation and seen:
                metrics |= self._estimation.update(seen)
            outs = {"priority": metrics.pop("priority")} if "priority" in metrics else {}
            return outs, {**metrics, "return_bound": np.float64(max(map(abs, bounds)))}  # type: ignore[dict-item]

        return finish

    @property
    def can_pause_updates(self) -> bool:
        """Whether acting is known only to read the weights. A user's own code might change them."""
        parts = (self.policy, *map(type, self.collector.explorers), *map(type, self.actor.stages))
        return all(part.__module__.startswith("goalrl.") for part in parts)

    def start_paused(self, data: Data) -> tuple[Callable[[], None], Callable[[], tuple[Batch, Metrics]]]:
        """`start_update`, which changes no weight until the first of these two is called."""
        self._update.pause = pause = Pause()
        try:
            return pause.end, self.start_update(data)
        finally:
            self._update.pause = None

    def _learn(
        self, data: Data, numbers: Tensor, due: tuple[bool, ...], move_targets: bool, is_dense: bool
    ) -> dict[str, Tensor]:
        """One update: a step on each loss that is due, and then the networks that trail others."""
        batch = Transitions(self.ops, data, self._readers, numbers[3:], is_dense, self._new_sight())
        losses = [loss for loss, is_due in zip(self._losses, due, strict=True) if is_due]
        for loss in losses:
            rates = self.rate_of_each(loss.optimizer, numbers)
            total, metrics = loss.optimizer.minimize(
                functools.partial(self._score, loss, batch), rates, self._naming(loss)
            )
            batch.metrics |= {**metrics, f"{loss.name}_loss": total}
        for follower in self._followers if move_targets else ():
            follower.move(self.settings.target_rate)
        if self._average and any(loss.trains_actor for loss in losses):
            self._average.move(numbers[2])
        return {name: value if name == "priority" else self.ops.mean(value) for name, value in batch.metrics.items()}

    def _score(self, loss: Loss, batch: Transitions) -> Scored:
        """The weighted mean of a loss. Weights correct for priorities, and leave padding out."""
        if batch._sight and self._vision:
            batch._sight.begin(trains=loss.optimizer is self._vision.optimizer)
        result = loss.function(batch)
        each, metrics = result if isinstance(result, tuple) else (result, {})
        shape, expected = getattr(each, "shape", None), tuple(batch.reward.shape)
        if shape is None or tuple(shape) not in (expected, ()):
            raise UsageError(
                f"The result of {self._naming(loss)} must be a tensor of shape {expected}, a number for each "
                f"transition, or else a scalar; it is {each if shape is None else tuple(shape)}. "
                "A critic gives [B, 1]: take [:, 0]."
            )
        for name in (name for name, value in metrics.items() if isinstance(value, Real | np.ndarray)):
            raise UsageError(f"The metric {name!r} of {self._naming(loss)} must be a tensor, not a plain number.")
        total = self.ops.mean(batch["weight"] * each) if len(shape) else each
        return total, {name: self.ops.stop_gradient(value) for name, value in metrics.items()}

    def _new_sight(self) -> Sight | None:
        return Sight(self.ops, self._vision.encoder) if self._vision else None

    def _naming(self, loss: Loss) -> str:
        return f"{self.name}'s loss {loss.name!r}"
