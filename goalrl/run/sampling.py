"""Drawing several batches at once. Most of a sample's cost is the same for any size."""

from collections.abc import Sequence

from goalrl.rows import Batch, State
from goalrl.run.protocols import Replay

_MOST_BATCHES, _MOST_BYTES = 8, 2**21


class Sampler:
    """Draws one batch, then two, and so on up to eight, and hands them out one by one.

    That is only for a buffer without priorities whose `sample` has the attribute `draws_independently`. It is on the
    function, so that an override does not inherit it. Such a buffer can also sample `without` some columns.
    """

    def __init__(self, replay: Replay, batch_size: int, *, may_draw_ahead: bool, without: Sequence[str] = ()) -> None:
        self._replay, self._batch_size = replay, batch_size
        self._may_draw_ahead = may_draw_ahead and getattr(replay.sample, "draws_independently", False)
        self._options = {"without": without} if without and self._may_draw_ahead else {}
        self.forget()

    def forget(self) -> None:
        """Be as a new one is, so that a run saved now resumes exactly."""
        self._drawn: list[Batch] = []
        self._count = 1

    def save(self) -> State:
        return {"count": self._count, "drawn": {str(number): batch for number, batch in enumerate(self._drawn)}}

    def load(self, state: State) -> None:
        drawn = state["drawn"]
        self._count, self._drawn = state["count"], [drawn[str(number)] for number in range(len(drawn))]

    def next(self) -> Batch:
        if self._drawn:
            return self._drawn.pop()
        count, windows = self._count, self._replay.sample(self._count * self._batch_size, **self._options)
        if self._may_draw_ahead and "weight" not in windows and count < _MOST_BATCHES:
            self._count *= 2 if 2 * sum(column.nbytes for column in windows.values()) <= _MOST_BYTES else 1
        if count == 1:
            return windows
        # Dealt in turn, since a buffer may put its relabelled windows first.
        self._drawn = [{key: column[first::count] for key, column in windows.items()} for first in range(count)]
        return self._drawn.pop()
