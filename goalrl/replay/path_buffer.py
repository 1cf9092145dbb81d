"""Buffers of whole paths, for scripts written for garage."""

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.fields import Info
from goalrl.goals.functions import GoalCallable
from goalrl.goals.relabeller import RewardRelabeller
from goalrl.goals.strategies import Strategy, StrategyMix
from goalrl.replay.buffer import ReplayBuffer
from goalrl.replay.checks import whole_number
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.hindsight import relabel
from goalrl.replay.paths import JudgedStep, Path
from goalrl.replay.store.episodes import NO_ENV, clear_stray_rewards
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.replay.store.store import Store
from goalrl.rows import Batch, Row, State
from goalrl.spec import EnvSpec


class PathBuffer(ReplayBuffer):
    """A `ReplayBuffer`, with its settings, that also gives paths back."""

    _kind = "PathBuffer"

    def __init__(
        self,
        capacity_in_transitions: int,
        env_spec: EnvSpec,
        *,
        prioritized: bool = False,
        seed: int | None = None,
        **exponents: float,
    ) -> None:
        super().__init__(env_spec, capacity_in_transitions, prioritized=prioritized, seed=seed, **exponents)

    def sample_path(self) -> Batch:
        """One path's transitions, in order. A partly evicted path is given only if none is whole."""
        if not self.n_transitions_stored:
            raise UsageError("The buffer has no path to sample yet.")
        live = self._episodes.store.live_episodes()
        start, stop = self._generator.choice(self._path_bounds(live))
        return self._transitions_of(live[start:stop])

    def _path_bounds(self, live: np.ndarray) -> np.ndarray:
        """The stretch `[paths, 2]` of `live` that each path takes: more than one episode where it jumps."""
        entries = self._episodes.store.episodes[live]
        follows = entries["joined"] & (np.diff(entries["serial"], prepend=-2) == 1)
        (starts,) = (~follows).nonzero()
        bounds = np.stack([starts, np.append(starts[1:], len(live))], axis=1)
        whole = (entries["first"][starts] == 0) & ~entries["joined"][starts]
        return bounds[whole] if whole.any() else bounds

    def _transitions_of(self, episodes: np.ndarray) -> Batch:
        starts = np.concatenate([self._episodes.store.slots_of(episode)[:-1] for episode in episodes])
        return self._as_transitions(self._episodes.windows(starts).batch)


class HERReplayBuffer(PathBuffer, GoalBuffer):
    """Relabels on insertion: each step of a path but the last adds `replay_k` copies, as one-step paths.

    The arguments are `OnlineHERBuffer`'s, less the focus. Steps that arrive one at a time can be sampled at
    once, and get their copies when their episode ends.
    """

    _kind = "HERReplayBuffer"

    def __init__(
        self,
        env_spec: EnvSpec,
        capacity_in_transitions: int,
        replay_k: int,
        reward_fn: GoalCallable | None,
        *,
        terminal_fn: GoalCallable | None = None,
        strategy: Strategy = "future",
        prioritized: bool = False,
        seed: int | None = None,
        **exponents: float,
    ) -> None:
        self._replay_k = whole_number("replay_k", replay_k, least=0)
        self._functions, self._strategy = (reward_fn, terminal_fn), StrategyMix(strategy)
        super().__init__(capacity_in_transitions, env_spec, prioritized=prioritized, seed=seed, **exponents)
        self._arguments |= {
            "replay_k": self._replay_k,
            "reward_fn": reward_fn,
            "terminal_fn": terminal_fn,
            "strategy": strategy,
        }

    def clear(self) -> None:
        self._latest = self._new_played()
        super().clear()

    def set_window(self, length: int, *, recurrent: bool = False) -> None:
        if length != 2 or recurrent:
            raise UsageError(
                "HERReplayBuffer stores relabelled steps singly, so it cannot serve n-step or recurrent "
                "agents. Use OnlineHERBuffer, which takes the same arguments."
            )

    def add(self, row: Row, worker: int = 0, info: Info | None = None) -> None:
        env = whole_number("worker", worker, least=0)
        self._played.store.closed = []
        if judged := self._played.add_row(row, env, info):
            row = {**row, "reward": np.asarray(self._due(judged))}
        self._episodes.add_row(row, env, info, judged)
        self._add_copies(self._steps_of_closed())

    @property
    def _played(self) -> GoalEpisodes:
        """The latest steps as they were played, from which the copies are made."""
        return self._latest

    def _new_played(self) -> GoalEpisodes:
        return GoalEpisodes(self._layout, Store(self._layout.dtype, self._capacity), RewardRelabeller(*self._functions))

    def _write_path(self, path: Path, env: int = NO_ENV, demo: bool = False) -> None:
        store = self._played.store
        store.closed = []
        self._played.add_path(path, env, demo)
        # A whole path counts as one even where it jumps, so only its very last step is left out.
        self._add_copies(store.starts.newest(len(path))[:-1] if env == NO_ENV else self._steps_of_closed())
        path.after["reward"] = [self._due(judged) for judged in path.judged if judged]
        self._episodes.add_path(path, env, demo)

    def _due(self, step: JudgedStep) -> float:
        """A played step is paid on the scale of its copies."""
        return float(step.verdict.reward - (0.0 if self._played.relabeller.keeps_costs else step.verdict.cost))

    def _transitions_made(self, path: Path) -> int:
        return len(path) + self._replay_k * (len(path) - 1)

    def _steps_of_closed(self) -> np.ndarray:
        """Every step but the last of the episodes that have just ended and are not evicted already."""
        store = self._played.store
        live = [episode for episode, serial in store.closed or () if store.episodes["serial"][episode] == serial]
        return np.concatenate([np.zeros(0, np.int32), *(store.slots_of(episode)[:-2] for episode in live)])

    def _add_copies(self, starts: np.ndarray) -> None:
        played = self._played
        if len(starts) and self._replay_k:
            windows = played.windows(starts.repeat(self._replay_k))
            # Every copy is relabelled, but a resumed run must draw on the generator as it always has.
            count = self._generator.binomial(len(windows.slots), 1.0)
            self._count(relabel(played, windows, self._strategy, count, self._generator))
            self._episodes.add_windows(clear_stray_rewards(windows.batch), played.extras.values)
        # Goals drawn from other episodes should be ones that the buffer still holds.
        while len(starts) and played.store.starts.size > max(self._capacity // (self._replay_k + 1), 1):
            played.store.evict()

    def _save(self) -> State:
        return {**super()._save(), "played": self._played.save()}

    def _load(self, state: State) -> None:
        played = self._new_played()
        played.load(state["played"])
        super()._load(state)
        self._latest = played
