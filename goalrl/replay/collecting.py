"""The ways into a buffer of episodes, and the way to read them back."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from goalrl.errors import UsageError
from goalrl.goals.fields import Info
from goalrl.replay.checks import takes_bulk, whole_number
from goalrl.replay.datasets.loading import load
from goalrl.replay.datasets.opening import open_recording
from goalrl.replay.datasets.recording import EpisodeError, NeedsSingleSteps, Recording, clip_actions
from goalrl.replay.datasets.survey import Survey
from goalrl.replay.paths import Path, check_choices, read_path, write_path
from goalrl.replay.store.episodes import NO_ENV, Episodes
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.replay.store.infos import Shapes
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import Batch, Row, State, add_singly
from goalrl.spaces.infos import Infos
from goalrl.spaces.takeovers import TAKEOVER


class Collector:
    """The half of `ReplayBuffer` that takes rows, steps and paths. Whatever it refuses changes nothing."""

    _layout: TransitionLayout
    _episodes: Episodes

    def add(self, row: Row, worker: int = 0, info: Info | None = None) -> None:
        """Store the next row of the env with the index `worker`, and the `info` of the step that arrived there."""
        self._episodes.add_row(row, whole_number("worker", worker, least=0), info)

    def add_round(self, rows: Batch, envs: np.ndarray, infos: Infos) -> None:
        """The loop's way in: `add` for the columns of a row of each of these envs."""
        if takes_bulk(self, Collector, envs) and not infos.has(TAKEOVER):
            self._episodes.add_round(rows, envs, infos)
        else:
            add_singly(self.add, rows, envs, infos)

    def add_path(self, path: Mapping[str, object]) -> None:
        """Store an episode: observations, actions, rewards, terminals, next_observations and maybe infos."""
        self._write_path(self._checked(path, {}))

    def add_transition(
        self,
        *,
        observation: object,
        action: object,
        next_observation: object,
        terminal: bool,
        reward: float | None = None,
        truncated: bool = False,
        info: Info | None = None,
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
        observation: object,
        action: object,
        next_observation: object,
        terminal: ArrayLike,
        reward: ArrayLike | None = None,
        truncated: ArrayLike = False,
        info: Sequence[Info | None] | Info | None = None,
        worker: int = 0,
    ) -> None:
        """Store consecutive steps of one worker. A lone `truncated` is about the last of them."""
        path = {"observations": observation, "actions": action, "next_observations": next_observation}
        path |= {"rewards": reward, "terminals": terminal, "truncations": truncated, "infos": info}
        self._write_path(self._checked(path, {}), whole_number("worker", worker, least=0))

    def add_demonstrations(self, source: object, *, keep: bool = True) -> None:
        """Store all the episodes, or none, of a list of paths, a buffer, a log, or a Minari dataset or id.

        They count towards the capacity. With `keep`, they are never evicted.
        """
        try:
            self._add_recording(open_recording(source), demo=True, keep=keep, strict=False)
        except EpisodeError as error:
            message = f"Demonstration {error.number} is malformed, so none was added. {error.fault}"
            raise UsageError(message) from error.__cause__

    def _add_dataset(self, recording: Recording, *, keep: bool = False) -> None:
        """The same for episodes that need not be good ones, which are held strictly to the spaces."""
        self._add_recording(recording, demo=False, keep=keep, strict=True)

    def _add_recording(self, recording: Recording, *, demo: bool, keep: bool, strict: bool) -> None:
        if not recording.episodes:
            raise UsageError(f"There are no episodes in {'these demonstrations' if demo else 'this dataset'}.")
        store = self._episodes.store
        if keep:
            self._check_room(recording.steps)
        survey = Survey.of(recording, self._layout)
        for finding in (*recording.findings, *survey.findings):
            warnings.warn(f"In {recording.name}: {finding}", stacklevel=1)
            recording.is_mended = True
        marks = [(queue, queue.pushed) for queue in (store.starts, store.focus)]
        with self._played.recording():
            try:
                if self._played is not self._episodes or store.starts.size + recording.steps > store.capacity:
                    raise NeedsSingleSteps
                load(self._episodes, recording, demo=demo, strict=strict)
            except NeedsSingleSteps:
                paths = self._all_checked(recording.paths(self._layout), survey)
                recording.is_mended |= self._is_scored
                if keep:
                    self._check_room(sum(map(self._transitions_made, paths)))
                for path in paths:
                    self._write_path(path, demo=demo)
        for queue, pushed in marks if keep else ():
            queue.keep_newest(queue.pushed - pushed)

    def _keep_takeovers(self, keep: bool) -> None:
        self._episodes.takeovers.are_kept = keep

    def _check_room(self, steps: int) -> None:
        store = self._episodes.store
        if (kept := store.starts.kept + steps) >= store.capacity:
            raise UsageError(
                f"Keeping {kept:,} transitions of demonstrations leaves no room in a capacity of {store.capacity:,}. "
                "Raise the capacity, or let them be evicted: pass keep_demonstrations=False to train or, with "
                "a buffer of your own, keep=False to its add_demonstrations."
            )

    def extend(self, other: "Collector") -> None:
        """Store all the episodes, or none, of another buffer with the same spaces, which is left as it is."""
        if not isinstance(other, Collector):
            raise UsageError(
                f"extend takes a buffer of episodes, not a {type(other).__name__}. For paths, use add_path."
            )
        for name in ("observation_space", "action_space"):
            ours, theirs = (getattr(buffer._layout.env_spec, name) for buffer in (self, other))
            if ours != theirs:
                raise UsageError(
                    f"The other buffer has the {name} {theirs}, and this one {ours}. They must be the same."
                )
        store = other._played.store
        demos = store.episodes["demo"][store.live_episodes()].tolist()
        try:
            paths = self._all_checked(other.paths())
        except EpisodeError as error:
            message = f"The other buffer's episode {error.number} is malformed, so none was added. {error.fault}"
            raise UsageError(message) from error.__cause__
        for path, demo in zip(paths, demos, strict=True):
            self._write_path(path, demo=demo)

    def paths(self) -> list[State]:
        """Copies of the stored episodes as they were played, oldest first, in the form that `add_path` takes."""
        played = self._played
        return [write_path(self._layout, played.path(episode)) for episode in played.store.live_episodes()]

    @property
    def _played(self) -> Episodes:
        return self._episodes

    @property
    def _is_scored(self) -> bool:
        return isinstance(self._played, GoalEpisodes) and self._played.relabeller.reward is not None

    def _checked(self, path: object, shapes: Shapes, survey: Survey | None = None) -> Path:
        """A recorded one, which has a `survey`, is held to the spaces and paid by any reward function."""
        steps = read_path(self._layout, path)
        if survey:
            survey.screen(steps)
            check_choices(self._layout, steps)
            clip_actions(steps.before, self._layout)
            steps.has_rewards &= not self._is_scored
        self._played.assess_path(steps, shapes)
        return steps

    def _all_checked(self, paths: Iterable[object], survey: Survey | None = None) -> list[Path]:
        checked: list[Path] = []
        shapes: Shapes = {}
        for number, path in enumerate(paths):
            try:
                checked.append(self._checked(path, shapes, survey))
            except UsageError as error:
                raise EpisodeError(number, error) from error
        return checked

    def _write_path(self, path: Path, env: int = NO_ENV, demo: bool = False) -> None:
        self._episodes.add_path(path, env, demo)

    def _transitions_made(self, path: Path) -> int:
        return len(path)
