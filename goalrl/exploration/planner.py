"""The planner's part in a run: it grows the graph from the buffer, keeps learning to near goals, and explores."""

import math

import numpy as np

from goalrl.errors import UsageError
from goalrl.exploration.actor import Explorer, Turn
from goalrl.goals.distances import goal_distance
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.strategies import Picker
from goalrl.goals.vectors import goal_columns, read_goal
from goalrl.networks.policy import Policy
from goalrl.networks.stages import SubgoalPlanner
from goalrl.planning.frontier import Scouts
from goalrl.planning.graph import Graph, as_points
from goalrl.planning.openness import is_short_way, is_thin, straight_share
from goalrl.planning.probation import EPISODES, Probation
from goalrl.planning.routes import REACH
from goalrl.planning.scales import MOST_DIMENSIONS, SHORT, cell_radius, goals_are_far, success_radius, usual_travel
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.trail import Rows, Trail
from goalrl.rows import Batch, State
from goalrl.stored.migrations import restore_attributes

_LEAST_STEPS = 200
"""Distances are judged at an update, from no fewer steps than this, once each env has had time to move."""
_ENOUGH_EPISODES = 10
"""The goals of fewer may all lie near by chance, so they are judged again whenever the steps have doubled."""
_GROW_EVERY, _LEAST_ROUNDS = 100, 4
_SEARCHED_IN_A_ROUND = 4096
"""Growth discards the searches, so it waits for the rounds that it takes to redo them at this many landmarks each."""
_OPEN_SHARE, _SURELY_OPEN_SHARE = 0.5, 0.9
"""Of the goals, those to which the graph must know a straight way: for planning to wait, and to stay off."""
_MANY_ENVS, _LONGEST_WAIT = 50, 200
"""So many envs soon show whether space is open. If their goals would then be near, they wait so many steps each."""
_EPISODES_TO_STOP = 50
"""Fewer may all have had a straight way by chance."""
_MOST_ROWS = 100_000
_CELLS_TO_A_GOAL = 12
"""Sets the radius where rewards do not show one."""


class Planner(Explorer):
    """Leads each env along the graph, to its frontier or to the env's own goal. Without landmarks it does nothing."""

    saved = ("graph", "is_needless", "steps_read", "reward_unit", "travel", "next_look", "probation", "failed")

    def __init__(self, *, is_forced: bool) -> None:
        self.graph, self.probation, self.is_forced, self.is_needless = Graph(), Probation(), is_forced, False
        self.steps_read, self.reward_unit = 0, 1.0
        self.travel: list[float] = []
        """That of the first episodes, since later ones are no longer aimless."""
        self.next_look: int | None = None
        self.failed = np.zeros(0, np.int64)
        """The edges that have failed since the graph last grew."""
        self._trail: Trail | None = None

    def __getstate__(self) -> State:
        """Copies, as in pickles and workers, leave the buffer behind."""
        return vars(self) | {"_trail": None}

    __setstate__ = restore_attributes

    @property
    def is_on(self) -> bool:
        return bool(len(self.graph)) and not self.probation.is_paused

    @property
    def verdict(self) -> bool | str:
        return self.is_forced or self.is_on or (not self.is_needless and not len(self.graph) and "auto")

    def attach(self, replay: object) -> None:
        trail = Trail(replay) if isinstance(replay, GoalBuffer) else None
        self._trail, self.steps_read = trail if trail and trail.relabels else None, 0
        if self.verdict is True and not self._trail:
            raise UsageError(
                "Planning needs hindsight, which teaches the policy to reach waypoints. "
                "Use a hindsight buffer, a replay_k above 0 and no relabel_fn, or pass planning=False."
            )
        self.is_needless, self.probation = not self._trail, Probation()
        self._keep_goals_near()

    def begin_run(self) -> None:
        """Keep another run's graph, if it had one, and read this run's buffer from its start."""
        self.is_needless, self.steps_read, self.travel, self.next_look = False, 0, [], None
        self.probation = Probation()

    def load(self, state: State) -> None:
        super().load(state)
        self._keep_goals_near()

    def equip(self, policy: Policy) -> None:
        """Have the policy follow this graph as it grows, or go straight for its goals while there is none."""
        if self.is_on:
            policy.stages.put(SubgoalPlanner(self.graph), first=True)
        else:
            policy.stages.drop(SubgoalPlanner)

    # Learning

    def learn(self, batch: Batch) -> None:
        """Nothing is learned from batches, but this has workers get the learner's graph."""

    def read(self, *, may_pause: bool = True) -> None:
        """Add the steps that are new in the buffer, when there are enough of them.

        Pass `may_pause=False` where something other than the graph is known to make episodes fail.
        """
        if not (trail := self._trail):
            if self.verdict is True:
                raise UsageError("Planning reads the buffer. In a loop of your own, call agent.attach(replay) first.")
            return
        new = trail.steps - self.steps_read
        is_due = self.verdict is not False or len(self.graph) or trail.steps >= (self.next_look or math.inf)
        if not is_due or new < self._steps_to_wait(trail.unfinished):
            return
        rows = trail.latest(new) if self.steps_read else trail.episodes()
        if not len(self.graph):
            self.is_needless = not (self.is_forced or self._is_needed(trail, rows))
            if self.is_needless:
                return
            self.reward_unit = _measure(self.graph, trail, rows)
        self.graph.fail(self.failed)
        self.graph.add(rows.achieved, rows.follows, crashed=rows.crashed)
        self.failed = self.failed[:0]
        self.steps_read = trail.steps
        if not self.is_forced and (may_pause or self.probation.is_paused):
            self._judge(trail)
        self._keep_goals_near()

    def _steps_to_wait(self, envs: int) -> int:
        if not (size := len(self.graph)):
            return max(_LEAST_STEPS, 0 if self.is_forced else SHORT * envs)
        return max(_GROW_EVERY, envs * max(_LEAST_ROUNDS, size * min(size, envs) // _SEARCHED_IN_A_ROUND))

    def _judge(self, trail: Trail) -> None:
        probation, graph = self.probation, self.graph
        episodes, following = trail.finished(probation.since)
        if not probation.since:
            self.probation = Probation(following, len(graph))
        elif len(episodes) >= EPISODES:
            rows, begins = trail.steps_of(episodes)
            gaps = goal_distance(graph.locate(rows.achieved[1:]), graph.locate(rows.desired[:-1]))
            met = np.logical_or.reduceat(rows.follows[1:] & (gaps < 0.99 * graph.radius), begins).tolist()
            probation.judge(met, following, trail.steps, len(graph))
        if probation.misleads or self._has_proved_open(trail):
            self.graph, self.probation, self.is_needless, self.next_look = Graph(), Probation(), True, None

    def _has_proved_open(self, trail: Trail) -> bool:
        """A few envs begin to plan before they can know. So their graph is asked whenever the steps have doubled."""
        if trail.unfinished < 2 or trail.steps < (self.next_look or 0):
            return False
        self.next_look, rows = 2 * trail.steps, Rows(*(column[-_MOST_ROWS:] for column in trail.episodes()))
        firsts = ~rows.follows
        if firsts.sum() < _EPISODES_TO_STOP or not is_short_way(rows.achieved, rows.follows, rows.desired):
            return False
        return straight_share(self.graph, rows.achieved[firsts], rows.desired[firsts]) >= _SURELY_OPEN_SHARE

    def _is_needed(self, trail: Trail, rows: Rows) -> bool:
        """Whether goals are far, and the episodes have not shown that nothing stands in the way."""
        points, firsts = as_points(rows.achieved), ~rows.follows
        self.travel = self.travel or usual_travel(points, rows.follows)
        self.next_look = 2 * trail.steps if firsts.sum() < _ENOUGH_EPISODES else None
        if not goals_are_far(self.travel, points[firsts], as_points(rows.desired[firsts])):
            return False
        if firsts.sum() < _ENOUGH_EPISODES:
            return True
        rows, trial = Rows(*(column[-_MOST_ROWS:] for column in rows)), Graph()
        _measure(trial, trail, rows)
        trial.add(rows.achieved, rows.follows)
        may_wait = trail.unfinished >= _MANY_ENVS and trail.steps < _LONGEST_WAIT * trail.unfinished
        if may_wait and is_thin(trial) and is_short_way(rows.achieved, rows.follows, rows.desired):
            self.next_look = 2 * trail.steps
            return False
        share = straight_share(trial, rows.achieved[~rows.follows], rows.desired[~rows.follows])
        self.next_look = 2 * trail.steps if _OPEN_SHARE <= share < _SURELY_OPEN_SHARE else None
        return share < _OPEN_SHARE

    def _keep_goals_near(self) -> None:
        if self._trail:
            self._trail.prefer((self._soon, Picker(self._beside)) if self.is_on else None)

    @property
    def reward_scale(self) -> tuple[float, float] | None:
        """With a graph: the origin and the unit that make rewards 0 at the goal, and about -1 a step from it."""
        return (self._trail.best_reward, self.reward_unit) if self._trail and len(self.graph) else None

    def _soon(self, steps: np.ndarray, lengths: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The strategy of goals from the next few cells."""
        ahead = np.minimum(lengths - steps, self.graph.horizon)
        return steps + 1 + (generator.random(len(steps)) * ahead).astype(np.intp)

    def _beside(self, starts: np.ndarray, offered: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The strategy of goals a few cells off, wherever the episode went.

        If every goal were one that it went on to reach, being stuck would look as good as arriving.
        """
        axes = zip(self.graph.locate(starts).T, self.graph.locate(offered).T, strict=True)
        gaps = np.sqrt(sum((ours[:, None] - theirs) ** 2 for ours, theirs in axes))
        return np.abs(gaps - self.graph.radius * generator.uniform(1, 2 * REACH, (len(gaps), 1))).argmin(axis=1)

    # Collecting

    def show(self, turn: Turn, observation: Batch) -> Batch:
        if not self.is_on:
            turn.memory.clear()
            return observation
        achieved, desired = read_goal(observation, ACHIEVED), read_goal(observation, DESIRED)
        if "scouts" not in turn.memory or not turn.memory["scouts"].item().serve(self.graph):
            turn.memory["scouts"] = np.array(Scouts(self.graph, len(desired), can_aim=not turn.actions.discrete))
        shown, failed = (
            turn.memory["scouts"].item().lead(achieved, desired, turn.observation["is_first"], turn.generator)
        )
        if len(failed):
            self.failed = np.concatenate([self.failed, failed])[-_MOST_ROWS:]
        return observation | goal_columns(observation, DESIRED, shown)

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        if "scouts" not in turn.memory or not (wandering := turn.memory["scouts"].item().wandering).any():
            return action
        return np.where(wandering[:, None], turn.actions.random(len(action), turn.generator), action)


def _measure(graph: Graph, trail: Trail, rows: Rows) -> float:
    """Set an empty graph's radius. Gives what a step near the goal costs in the env's rewards."""
    if rows.achieved[0].size > MOST_DIMENSIONS:
        graph.codes.fit(rows.achieved, rows.follows, MOST_DIMENSIONS)
    points, (distances, shortfalls) = as_points(rows.achieved), trail.shortfalls(rows)
    radius = success_radius(distances, shortfalls, trail.threshold)
    if graph.codes:
        radius = cell_radius(graph.locate(rows.achieved), rows.follows)
    elif rows.achieved.dtype.kind == "f":
        guess = goal_distance(points, as_points(rows.desired)).mean() / _CELLS_TO_A_GOAL
        radius = cell_radius(points, rows.follows, radius or guess)
    graph.radius = float(radius or 1)
    return float(shortfalls[distances < REACH * graph.radius].max(initial=0)) or 1.0
