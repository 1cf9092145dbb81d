"""What a run's folder tells of how it went: its curves, and the episodes that it played."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from goalrl.errors import UsageError
from goalrl.goals.equality import Equality
from goalrl.goals.fields import ACHIEVED, DESIRED, holds_floats
from goalrl.networks.goal_stages import EqualGoals
from goalrl.outputs.stored_steps import stored_buffer
from goalrl.replay import ReplayBuffer
from goalrl.replay.store.goal_episodes import GoalEpisodes
from goalrl.rows import State
from goalrl.run.checkpoints import latest_checkpoint, logdir_of, read_agent, read_run, step_of
from goalrl.run.soundness import DIVERGED
from goalrl.spaces import Box
from goalrl.spec import EnvSpec
from goalrl.stored.storage import PathLike
from goalrl.studies.studies import STEP, logged_lines

EVALUATED, PLAYED, VALUE, BOUND = "eval/success_rate", "episode/success", "train/q", "train/return_bound"
RETURNS = ("eval/mean_return", "episode/return")
_CURVES = (EVALUATED, PLAYED, VALUE, BOUND, DIVERGED, *RETURNS)
_MOST_EPISODES = 2000
_LEAST_RECENT = 20
_LARGEST_GOAL = 256
"""More numbers are a picture, in which distances mean little."""


@dataclass(frozen=True)
class Episode:
    achieved: np.ndarray
    """`[steps + 1, numbers]`, with no numbers unless goals are floats."""
    desired: np.ndarray
    """Of the goals that the reward takes as equal, the nearest."""
    actions: np.ndarray
    """`[steps, numbers]` of the continuous ones, with the range that the policy had as [-1, 1]."""
    met: np.ndarray | None
    """`[steps]`, where a flag or a sparse reward tells."""
    crashed: bool

    @cached_property
    def distances(self) -> np.ndarray:
        return np.linalg.norm(self.achieved - self.desired, axis=1)

    @property
    def succeeded(self) -> bool:
        """At any step."""
        return self.met is not None and bool(self.met.any())


@dataclass(frozen=True)
class History:
    steps: int
    unit: str
    curves: dict[str, np.ndarray]
    """`[2, points]` for each metric that was logged. A value that was not finite is NaN."""
    episodes: list[Episode]
    """Finished ones, oldest first and evenly thinned, without demonstrations."""
    goal_names: list[str]
    """Of each number of a goal."""
    strength: float = 1.0
    """The share of the actions' range that `avoid_falls` has left."""

    @property
    def recent(self) -> list[Episode]:
        return self.episodes[-max(len(self.episodes) // 4, _LEAST_RECENT) :]

    @property
    def success(self) -> float | None:
        """Of the latest evaluation, or else of the latest quarter of training."""
        if EVALUATED in self.curves:
            return float(self.curves[EVALUATED][1, -1])
        if PLAYED in self.curves:
            steps, values = self.curves[PLAYED]
            return float(values[steps >= 0.75 * steps[-1]].mean())
        return None

    @cached_property
    def usual_distance(self) -> float:
        """To the goal, at an episode's start."""
        return float(np.mean([episode.distances[0] for episode in self.episodes] or 0))


def read_history(logdir: PathLike) -> History:
    folder = logdir_of(logdir)
    record, curves, steps = read_run(folder)["record"], {key: list[tuple[float, float]]() for key in _CURVES}, 0
    for line in logged_lines(folder):
        if isinstance(step := line.get(STEP), int):
            steps = step
            for key in curves.keys() & line.keys():
                curves[key].append((step, line[key] if isinstance(line[key], int | float) else math.nan))
    episodes: list[Episode] = []
    names: list[str] = []
    policy: State = {}
    if checkpoint := latest_checkpoint(folder):
        steps, agent = max(steps, step_of(checkpoint)), read_agent(checkpoint)
        policy = agent.get("networks", {}).get("policy", {})
        if "env_spec" in agent and (buffer := stored_buffer(checkpoint, EnvSpec.from_json(agent["env_spec"]))):
            episodes, names = _episodes(buffer, policy, has_distances=not record.get("relabel_fn"))
    if not (episodes or any(curves.values())):
        raise UsageError(
            f"{folder} has logged no episode and no update, so there is nothing to go by. Train for longer."
        )
    logged = {key: np.array(points, float).T for key, points in curves.items() if points}
    unit = "updates" if "updates" in record else "steps"
    return History(steps, unit, logged, episodes, names, policy.get("strength", 1.0))


def _episodes(buffer: ReplayBuffer, policy: State, *, has_distances: bool) -> tuple[list[Episode], list[str]]:
    """`policy` is the state of the run's. The numbers of a goal that a `relabel_fn` makes may mean anything."""
    stage, strength = policy.get("stages", {}).get(EqualGoals.__name__), policy.get("strength", 1.0)
    played, layout = buffer._played, buffer._layout
    store = played.store
    links = {
        achieved: desired
        for achieved, desired in sorted(layout.goal_links.items())
        if has_distances and achieved.partition("/")[0] == ACHIEVED and desired.partition("/")[0] == DESIRED
        if holds_floats(leaf := layout.observations[achieved]) and math.prod(leaf.shape or ()) <= _LARGEST_GOAL
    }
    names = [f"{name}{list(place)}" for name in links for place in np.ndindex(*store.table[name].shape[1:])]
    bounded = {name: box for name, box in layout.actions.items() if isinstance(box, Box) and box.is_bounded()}

    def read(number: int) -> Episode:
        slots, entry = store.slots_of(number), store.episodes[number]
        achieved, desired = ([store.table[name][slots] for name in each] for each in (links, links.values()))
        shares = [
            (store.table[name][slots[:-1]] - box.low) / np.maximum(box.high - box.low, 1e-12)
            for name, box in bounded.items()
        ]
        met = _met(played, slots[1:]) if isinstance(played, GoalEpisodes) else None
        crashed = bool(entry["terminal"]) and met is not None and not met[-1] and entry["last"] != timed
        steps = len(slots) - 1
        places, goals = _side_by_side(achieved, steps + 1), _side_by_side(desired, steps + 1)
        if stage and links:
            goals = Equality(**stage["state"]).nearest(places, goals)
        actions = 2 * _side_by_side(shares, steps) - 1
        if strength < 1:  # An early episode had a wider range.
            actions /= np.abs(actions).max(initial=strength)
        return Episode(places, goals, actions, met, crashed)

    live, timed = store.live_episodes(), store.timed_length()
    entries = store.episodes[live]
    whole = live[~entries["recorded"] & ~entries["demo"] & (entries["first"] == 0)]
    # Loading has closed the episodes that were under way, and only a short one that did not terminate can be such.
    lengths = store.episodes["last"][whole]
    whole = whole[store.episodes["terminal"][whole] | (lengths >= np.median(lengths if len(whole) else 0))]
    return [read(number) for number in whole[:: len(whole) // _MOST_EPISODES + 1]], names


def _met(played: GoalEpisodes, slots: np.ndarray) -> np.ndarray | None:
    if (flags := played.success_flags(slots)) is not None:
        return flags > 0
    evidence = played.relabeller.evidence
    if evidence.known_threshold is None or evidence.best_reward_varies:
        return None
    return np.abs(played.store.table["reward"][slots] - evidence.best_reward) <= evidence.known_threshold


def _side_by_side(columns: list[np.ndarray], length: int) -> np.ndarray:
    return np.hstack([np.zeros((length, 0)), *(column.reshape(length, -1) for column in columns)])
