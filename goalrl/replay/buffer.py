"""Off-policy replay, and its base: all but the goals."""

from collections.abc import Collection

import numpy as np

from goalrl.goals.fields import take_rows
from goalrl.replay.checks import MOST_ROWS, check_memory, whole_number, window_count
from goalrl.replay.collecting import Collector
from goalrl.replay.saving import Saveable, restore_generator
from goalrl.replay.store.episodes import Episodes, Windows, clear_stray_rewards
from goalrl.replay.store.frames import new_store
from goalrl.replay.store.layout import TransitionLayout
from goalrl.replay.store.priorities import Priorities, window_stepids
from goalrl.replay.store.store import Store
from goalrl.rows import Batch, State
from goalrl.seeding import make_generator
from goalrl.spec import EnvSpec


class ReplayBuffer(Collector, Saveable):
    """Stores each observation once, and samples windows of rows that lie within one episode.

    Capacity counts transitions, and the oldest go first. If `prioritized`, a window is drawn in proportion to
    `priority ** priority_exponent`, and its `weight` is `probability ** -importance_exponent`, scaled so that
    the batch's largest is 1.
    """

    _kind = "ReplayBuffer"
    _focus = 0.0

    def __init__(
        self,
        env_spec: EnvSpec,
        capacity_in_transitions: int,
        *,
        prioritized: bool = False,
        priority_exponent: float = 1.0,
        importance_exponent: float = 0.4,
        seed: int | None = None,
    ) -> None:
        self._layout = self._new_layout(env_spec)
        self._capacity = whole_number("capacity_in_transitions", capacity_in_transitions)
        check_memory(self._capacity, self._layout.bytes_per_transition)
        self._prioritized, self._exponents = bool(prioritized), (priority_exponent, importance_exponent)
        self._arguments = {
            "env_spec": env_spec,
            "capacity_in_transitions": self._capacity,
            "prioritized": self._prioritized,
            "priority_exponent": priority_exponent,
            "importance_exponent": importance_exponent,
            "seed": 0,  # The generator's state is saved.
        }
        self._length, self._recurrent = 2, False
        self.clear()
        self._generator = make_generator(seed)

    @property
    def env_spec(self) -> EnvSpec:
        return self._layout.env_spec

    @property
    def n_transitions_stored(self) -> int:
        return self._episodes.store.starts.size

    @property
    def full(self) -> bool:
        return self.n_transitions_stored == self._capacity

    @property
    def nbytes(self) -> int:
        """The memory in use, bookkeeping included. Capacity that was never filled takes none."""
        return self._episodes.nbytes

    def clear(self) -> None:
        """Forget everything, demonstrations too."""
        self._episodes = self._new_episodes()

    def set_window(self, length: int, *, recurrent: bool = False) -> None:
        """Sample `length` rows at a time: `n + 1` for n-step targets.

        A `recurrent` window starts at its episode's first row, if the whole episode fits in it.
        """
        self._length, self._recurrent = whole_number("length", length, 2, MOST_ROWS), bool(recurrent)

    def ready(self, batch_size: int) -> bool:
        """Whether there is a transition for each window of a batch, or as many as there can be."""
        count = window_count(max(batch_size, 1), self._length * self._layout.dtype.itemsize)
        return self.n_transitions_stored >= min(count, self._capacity)

    def sample(self, batch_size: int, *, without: Collection[str] = ()) -> Batch:
        """Windows `[B, T, ...]`, drawn with replacement. Column 0 starts a real transition.

        From the row where the stored episode ends onwards, `is_last` is set; later rows are padding. The columns
        named in `without`, which hindsight must not need, are not gathered.
        """
        batch = self._sample(batch_size, self._length, self._recurrent, without)
        batch["reward"] = batch["reward"].astype(np.float32)
        return batch

    sample.draws_independently = True  # type: ignore[attr-defined]  # The loop may draw several batches in one call.

    def sample_transitions(self, batch_size: int) -> Batch:
        """The five keys of a path, each `[n, width]`, with flat observations."""
        return self._as_transitions(self._sample(batch_size, 2, False))

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities `[B]` of the windows with these stepids `[B, T]`, unless they were evicted."""
        if own := self._episodes.store.priorities:
            # Any step of an episode may have been the one that drew a recurrent window.
            own.update(window_stepids(stepids, whole=self._recurrent), priorities)

    def metrics(self) -> dict[str, float]:
        return {"size": self.n_transitions_stored}

    def load(self, state: State) -> None:
        """Replace the contents with a copy of a saved state. Its open episodes are closed as truncated."""
        super().load(state)
        for store in (self._episodes.store, self._played.store):
            for env in list(store.open):
                store.close(env)

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "window": [self._length, self._recurrent]}

    def __setstate__(self, pickled: State) -> None:
        super().__setstate__(pickled)
        self._length, self._recurrent = pickled["window"]

    def _new_layout(self, env_spec: EnvSpec) -> TransitionLayout:
        return TransitionLayout(env_spec)

    def _new_store(self, slots: int | None = None) -> Store:
        priorities = Priorities(*self._exponents)
        priorities_used = priorities if self._prioritized else None
        if slots:  # For a dataset, which is written in bulk.
            return Store(self._layout.dtype, self._capacity, priorities=priorities_used, slots=slots)
        return new_store(self._layout, self._capacity, priorities_used)

    def _new_episodes(self) -> Episodes:
        return Episodes(self._layout, self._new_store())

    def _sample(self, batch_size: int, length: int, recurrent: bool, without: Collection[str] = ()) -> Batch:
        count = window_count(batch_size, length * self._layout.dtype.itemsize)
        starts, weights = self._episodes.store.draw(count, self._generator, self._focus)
        windows = self._episodes.windows(starts, length, recurrent, without)
        self._played.mark_crashes(windows)
        self._relabel(windows)
        if weights is not None:
            windows.batch["weight"] = weights[:, None].repeat(length, axis=1)
        return clear_stray_rewards(windows.batch)

    def _relabel(self, windows: Windows) -> None:
        """Where a subclass gives the windows new goals, in place."""

    def _as_transitions(self, batch: Batch) -> Batch:
        before, after = take_rows(batch, np.s_[:, 0]), take_rows(batch, np.s_[:, 1])
        actions = [before[name].reshape(len(before[name]), -1) for name in self._layout.actions]
        return {
            "observations": self._layout.flat_observations(before),
            "actions": np.concatenate(actions, axis=1),
            "rewards": after["reward"][:, None].copy(),
            "terminals": after["is_terminal"][:, None].copy(),
            "next_observations": self._layout.flat_observations(after),
        }

    def _fits(self) -> State:
        return {
            "kind": self._kind,
            "capacity": self._capacity,
            "columns": self._layout.columns,
            "prioritized": self._prioritized,
        }

    def _save(self) -> State:
        return {"experience": self._episodes.save(), "generator": self._generator.bit_generator.state}

    def _load(self, state: State) -> None:
        episodes = self._new_episodes()
        episodes.load(state["experience"])
        self._episodes, self._generator = episodes, restore_generator(state["generator"])
