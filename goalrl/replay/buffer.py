"""Off-policy replay, and its base: all but the goals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import take_rows
from goalrl.goals.strategies import StrategyMix
from goalrl.replay.checks import check_memory, whole_number
from goalrl.replay.experience import PATH_WORKER, Experience
from goalrl.replay.layout import TransitionLayout, bytes_per_transition
from goalrl.replay.paths import Path, check_choices, demonstration_paths, read_path
from goalrl.replay.priorities import Priorities, window_stepids
from goalrl.replay.saving import Saveable, restore_generator
from goalrl.replay.store import Store
from goalrl.rows import Batch, Row, State
from goalrl.seeding import make_generator
from goalrl.spec import EnvSpec


class ReplayBuffer(Saveable):
    """Stores each observation once, and samples windows of rows that lie within one episode.

    Capacity counts transitions, and the oldest go first. If `prioritized`, a window is drawn in proportion to
    `priority ** priority_exponent`, and its `weight` is `probability ** -importance_exponent`, scaled so that
    the batch's largest is 1.
    """

    _kind = "ReplayBuffer"
    _goal_settings: dict[str, Any] | None = None
    _relabel_share = 0.0
    _focus = 0.0
    _goals: Mapping[str, StrategyMix] = {}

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
        self._layout = TransitionLayout(env_spec)
        self._capacity = whole_number("capacity_in_transitions", capacity_in_transitions)
        check_memory(self._capacity, bytes_per_transition(env_spec))
        self._arguments = {
            "env_spec": env_spec,
            "capacity_in_transitions": self._capacity,
            "prioritized": bool(prioritized),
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
        return self._experience.store.starts.size

    @property
    def full(self) -> bool:
        return self.n_transitions_stored == self._capacity

    @property
    def nbytes(self) -> int:
        """The memory in use, bookkeeping included. Capacity that was never filled takes none."""
        return self._experience.nbytes

    def clear(self) -> None:
        """Forget everything, demonstrations too."""
        self._experience = self._new_experience()

    def set_window(self, length: int, *, recurrent: bool = False) -> None:
        """Sample `length` rows at a time: `n + 1` for n-step targets.

        A `recurrent` window starts at its episode's first row, if the whole episode fits in it.
        """
        self._length, self._recurrent = whole_number("length", length, least=2), bool(recurrent)

    def add(self, row: Row, worker: int = 0, info: Mapping[str, Any] | None = None) -> None:
        """Store the next row of one env, with the `info` of the step that arrived there."""
        self._experience.add_row(row, _worker_id(worker), info)

    def add_path(self, path: Mapping[str, Any]) -> None:
        """Store an episode: observations, actions, rewards, terminals, next_observations and maybe infos."""
        steps = read_path(self._layout, path)
        self._write_path(steps, self._assess(steps, {}))

    def add_transition(
        self,
        *,
        observation: Any,
        action: Any,
        next_observation: Any,
        terminal: bool,
        reward: float | None = None,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
        worker: int = 0,
    ) -> None:
        """Store one step. If it does not start where the worker's last one ended, it opens a new episode."""
        self.add_transitions(
            observation=[observation],
            action=[action],
            next_observation=[next_observation],
            terminal=[terminal],
            reward=None if reward is None else [reward],
            truncated=[truncated],
            info=[info],
            worker=worker,
        )

    def add_transitions(
        self,
        *,
        observation: Any,
        action: Any,
        next_observation: Any,
        terminal: Any,
        reward: Any = None,
        truncated: Any = False,
        info: Any = None,
        worker: int = 0,
    ) -> None:
        """Store consecutive steps of one worker. A lone `truncated` is about the last of them."""
        path = {"observations": observation, "actions": action, "next_observations": next_observation}
        path |= {"rewards": reward, "terminals": terminal, "truncations": truncated, "infos": info}
        steps = read_path(self._layout, path)
        self._write_path(steps, self._assess(steps, {}), worker=_worker_id(worker))

    def add_demonstrations(self, source: Any, *, keep: bool = True) -> None:
        """Store all the episodes, or none, of a list of paths, a Minari dataset or the id of a local one.

        They count towards the capacity. With `keep`, they are never evicted.
        """
        checked: list[tuple[Path, Any]] = []
        shapes: dict[str, Any] = {}
        for number, path in enumerate(demonstration_paths(source)):
            try:
                steps = read_path(self._layout, path)
                check_choices(self._layout, steps)
                checked.append((steps, self._assess(steps, shapes)))
            except UsageError as error:
                raise UsageError(f"Demonstration {number} is malformed, so none was added. {error}") from error
        if not checked:
            raise UsageError("There are no episodes in these demonstrations.")
        store = self._experience.store
        kept = store.starts.kept + sum(self._transitions_made(steps) for steps, _ in checked)
        if keep and kept >= self._capacity:
            raise UsageError(
                f"Keeping {kept:,} transitions of demonstrations leaves no room in a capacity of "
                f"{self._capacity:,}. Raise the capacity, or pass keep=False."
            )
        marks = [(queue, queue.pushed) for queue in (store.starts, store.focus)]
        for steps, notes in checked:
            self._write_path(steps, notes, demo=True)
        for queue, pushed in marks if keep else ():
            queue.keep_newest(queue.pushed - pushed)

    def ready(self, batch_size: int) -> bool:
        """Whether there is a transition for each window of a batch, or as many as there can be."""
        return self.n_transitions_stored >= min(max(batch_size, 1), self._capacity)

    def sample(self, batch_size: int) -> Batch:
        """Windows `[B, T, ...]`, drawn with replacement. Column 0 starts a real transition.

        From the row where the stored episode ends onwards, `is_last` is set; later rows are padding.
        """
        batch = self._sample(batch_size, self._length, self._recurrent, self._goals)
        batch["reward"] = batch["reward"].astype(np.float32)
        return batch

    def sample_transitions(self, batch_size: int) -> Batch:
        """The five keys of a path, each `[n, width]`, with flat observations."""
        return self._as_transitions(self._sample(batch_size, 2, False, {}))

    def update(self, stepids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities `[B]` of the windows with these stepids `[B, T]`, unless they were evicted."""
        if own := self._experience.store.priorities:
            # Any step of an episode may have been the one that drew a recurrent window.
            own.update(window_stepids(stepids, whole=self._recurrent), priorities)

    def metrics(self) -> dict[str, float]:
        hindsight = self._judged.hindsight
        return {"size": self.n_transitions_stored, **(hindsight.metrics() if hindsight else {})}

    def load(self, state: State) -> None:
        """Replace the contents with a copy of a saved state. Its open episodes are closed as truncated."""
        super().load(state)
        self._experience.close_all()
        self._judged.close_all()

    def __getstate__(self) -> State:
        pickled = super().__getstate__()
        hindsight = self._judged.hindsight
        fingerprints = hindsight.judge.fingerprints(hindsight.examples()) if hindsight else {}
        return {**pickled, "window": [self._length, self._recurrent], "fingerprints": fingerprints}

    def __setstate__(self, pickled: State) -> None:
        super().__setstate__(pickled)
        self._length, self._recurrent = pickled["window"]
        if hindsight := self._judged.hindsight:
            hindsight.judge.check(pickled["fingerprints"])

    @property
    def _judged(self) -> Experience:
        """Where hindsight is applied, if anywhere."""
        return self._experience

    def _new_experience(self) -> Experience:
        priorities = Priorities(self._arguments["priority_exponent"], self._arguments["importance_exponent"])
        prioritized = self._arguments["prioritized"]
        store = Store(self._layout.dtype, self._capacity, priorities=priorities if prioritized else None)
        return Experience(self._layout, store, self._goal_settings)

    def _assess(self, steps: Path, shapes: dict[str, Any]) -> Any:
        return self._judged.assess(steps, shapes)

    def _write_path(self, steps: Path, notes: Any, worker: int = PATH_WORKER, demo: bool = False) -> None:
        self._experience.add_path(steps, notes, worker, demo)

    def _transitions_made(self, steps: Path) -> int:
        return len(steps)

    def _sample(self, batch_size: int, length: int, recurrent: bool, goals: Mapping[str, StrategyMix]) -> Batch:
        experience, generator = self._experience, self._generator
        starts, weights = experience.store.draw(whole_number("batch_size", batch_size), generator, self._focus)
        batch = experience.batch(
            starts, generator, length=length, recurrent=recurrent, relabel_share=self._relabel_share, goals=goals
        )
        if weights is not None:
            batch["weight"] = weights[:, None].repeat(length, axis=1)
        return batch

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
            "prioritized": self._arguments["prioritized"],
        }

    def _save(self) -> State:
        return {"experience": self._experience.save(), "generator": self._generator.bit_generator.state}

    def _load(self, state: State) -> None:
        experience = self._new_experience()
        experience.load(state["experience"])
        self._experience, self._generator = experience, restore_generator(state["generator"])


def _worker_id(worker: Any) -> int:
    return whole_number("worker", worker, least=0)
