"""The buffer of a run without an env."""

import zlib
from typing import Any

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.functions import GoalCallable
from goalrl.replay.checks import check_dataset_fits
from goalrl.replay.datasets.recording import OBSERVATION, Recording
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.online_her import OnlineHERBuffer
from goalrl.replay.saving import restore_generator
from goalrl.replay.store.episodes import Windows
from goalrl.replay.store.layout import BOOKKEEPING_BYTES, TransitionLayout
from goalrl.replay.store.slots import SlotQueue
from goalrl.replay.store.store import Store
from goalrl.rows import State
from goalrl.spec import EnvSpec
from goalrl.stored.migrations import current, upgrade


class DatasetBuffer(OnlineHERBuffer):
    """Holds one dataset and no more, so `save` gives only what sampling changes. A pickle holds the data too.

    Without a `reward_fn` every sample gets a new goal, since the recorded rewards may be on another scale than those
    of hindsight. With `whole_states`, an observation also stands for the achieved goal, and for a desired one that is
    never sampled.
    """

    _kind = "DatasetBuffer"
    _uses_recorded_rewards = False

    def __init__(
        self,
        env_spec: EnvSpec,
        capacity_in_transitions: int,
        replay_k: float,
        reward_fn: GoalCallable | None,
        *,
        episodes: int,
        whole_states: bool,
        **settings: Any,
    ) -> None:
        self._slots, self._whole_states = capacity_in_transitions + episodes, whole_states
        super().__init__(env_spec, capacity_in_transitions, replay_k, reward_fn, **settings)
        self._arguments |= {"episodes": episodes, "whole_states": whole_states}
        self._relabel_share = 1.0 if reward_fn is None else self._relabel_share

    @classmethod
    def of(
        cls, recording: Recording, spec: EnvSpec, reward_fn: GoalCallable | None, **settings: Any
    ) -> "DatasetBuffer":
        keys = {name.partition("/")[0] for name in recording.names(_layout(spec, False, reward_fn))}
        whole_states = ACHIEVED not in keys
        if whole_states:  # They change at every step, so there is nothing to focus on.
            settings["focus"] = 0.0
        size = _layout(spec, whole_states, reward_fn).dtype.itemsize + BOOKKEEPING_BYTES
        check_dataset_fits(recording.steps + recording.episodes, size)
        Survey.of(recording, TransitionLayout(spec))  # Its memory is free again before the buffer takes any.
        settings |= {"episodes": recording.episodes, "whole_states": whole_states}
        buffer = cls(spec, max(recording.steps, 1), reward_fn=reward_fn, **settings)
        buffer._add_dataset(recording)
        # Beside an env, recorded penalties count only once that has some too. Here there is no other witness.
        buffer._played.relabeller.evidence.steps_with_cost = int(np.count_nonzero(buffer._played.costs.values))
        buffer._uses_recorded_rewards = reward_fn is not None and {"reward", DESIRED} <= keys
        return buffer

    def digest(self) -> str:
        """Differs for other data. Rewards that were computed are left out: their last bits may differ by machine."""
        store, entries = self._episodes.store, self._episodes.store.used_episodes
        checksum = zlib.crc32(entries["last"].tobytes() + entries["terminal"].tobytes())
        checksum = zlib.crc32(self._played.sparse_columns["flags"].save().tobytes(), checksum)
        left_out = {*self._layout.shared, *(() if self._uses_recorded_rewards else ("reward",))}
        for start in range(0, store.slots_used, step := max(2**20 // store.table.itemsize, 1)):
            records = store.table[start : min(start + step, store.slots_used)]
            for name in sorted({*self._layout.names} - left_out):
                checksum = zlib.crc32(records[name].tobytes(), checksum)
        return f"{self.n_transitions_stored} steps with the checksum {checksum:08x}"

    def save(self) -> State:
        priorities = self._episodes.store.priorities
        sampling = {"judge": self._played.relabeller.save(), "priorities": priorities.save() if priorities else None}
        generator = self._generator.bit_generator.state
        return {"version": current("buffer"), "fits": self._fits(), "generator": generator, **sampling}

    def load(self, state: State) -> None:
        if state.get("fits", {}).get("kind") != self._kind:
            raise UsageError("This run was trained on an env. To train on a dataset, use another logdir.")
        state = upgrade("buffer", state)
        self._generator = restore_generator(state["generator"])
        # The dataset has been read anew, and what was stored of its steps holds only if they lie where they did.
        relabeller, priorities = self._played.relabeller, self._episodes.store.priorities
        relabeller.load(state["judge"] | {"evidence": relabeller.save()["evidence"]})
        if priorities and np.array_equal(
            *(each["values"].nonzero() for each in (state["priorities"], priorities.save()))
        ):
            priorities.load(state["priorities"])

    def __getstate__(self) -> State:
        return {**super().__getstate__(), "state": super().save()}

    def _new_layout(self, env_spec: EnvSpec) -> TransitionLayout:
        return _layout(env_spec, self._whole_states, self._functions[0])

    def _new_store(self, slots: int | None = None) -> Store:
        store = super()._new_store(self._slots)
        store.focus = store.focus if self._focus else SlotQueue(1)
        return store

    def _relabel(self, windows: Windows) -> None:
        for name in self._layout.goal_links.values() if self._whole_states else ():
            windows.batch[name] = windows.batch[name].copy()
        super()._relabel(windows)


def _layout(spec: EnvSpec, whole_states: bool, reward_fn: GoalCallable | None) -> TransitionLayout:
    layout = TransitionLayout(spec)
    layout.keeps_extras = False
    if whole_states:
        space = spec.observation_space
        twins = {
            name: ACHIEVED + name[len(key) :]
            for key in ((DESIRED, OBSERVATION) if reward_fn is None else (OBSERVATION,))
            if key in space.spaces
            for name in rows.leaf_spaces(space[key], key)
        }
        names = layout.observations
        layout.share(
            {name: twin for name, twin in twins.items() if twin in names and names[twin].shape == names[name].shape}
        )
    return layout
