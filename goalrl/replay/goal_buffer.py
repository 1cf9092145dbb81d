"""What the two hindsight buffers share."""

import warnings

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fingerprint import find_change, take_fingerprints
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.replay.buffer import ReplayBuffer
from goalrl.replay.saving import thaw
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.rows import State


class GoalBuffer(ReplayBuffer):
    """Counts the new goals that are met at once, and sees that its functions survive a pickle."""

    _relabelled = _met = 0

    def metrics(self) -> dict[str, float]:
        figures = {"relabelled_success": self._met / self._relabelled} if self._relabelled else {}
        self._relabelled = self._met = 0
        return super().metrics() | figures

    def __getstate__(self) -> State:
        functions = self._played.relabeller.functions
        for function in functions:
            function.check_usable()
        pickled = {**super().__getstate__(), "fingerprints": take_fingerprints(functions, self._played.examples())}
        try:
            arguments = pickled["arguments"]
            thawed = (
                thaw(*arguments[name]) for name in ("reward_fn", "terminal_fn", "relabel_fn") if name in arguments
            )
            fault = find_change(RewardRelabeller(*thawed).functions, pickled["fingerprints"])
        except Exception as error:
            fault = f"Unpickling its reward_fn or terminal_fn fails with {type(error).__name__}: {error}."
        if fault:
            raise UsageError(
                f"This buffer would not load from a pickle. {fault} Give the env all its settings through its "
                "constructor, use a plain function, or store the data alone with save() or paths()."
            )
        return pickled

    def __setstate__(self, pickled: State) -> None:
        super().__setstate__(pickled)
        if change := find_change(self._played.relabeller.functions, pickled["fingerprints"]):
            fault = f"{change} So this buffer only holds its data. Build a new one, and call new.extend(this)."
            for function in self._played.relabeller.functions:
                function.fault = fault
            warnings.warn(fault, stacklevel=2)

    @property
    def _played(self) -> GoalEpisodes:
        assert isinstance(self._episodes, GoalEpisodes)
        return self._episodes

    def _count(self, met: np.ndarray | None) -> None:
        if met is not None:
            self._relabelled += len(met)
            self._met += int(np.count_nonzero(met))
