"""The planner's part in a run: it grows the graph from the buffer, keeps learning to near goals, and explores."""

import math

import numpy as np

from goalrl.errors import UsageError
from goalrl.exploration.actor import Explorer, Turn
from goalrl.goals.distances import goal_distance
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.goals.strategies import Picker
from goalrl.networks.policy import Policy
from goalrl.networks.stages import SubgoalPlanner
from goalrl.planning.frontier import Scout
from goalrl.planning.graph import Graph, as_points
from goalrl.planning.probation import EPISODES, Probation
from goalrl.planning.routes import REACH
from goalrl.planning.scales import MOST_DIMENSIONS, cell_radius, goals_are_far, success_radius, usual_travel
from goalrl.replay.goal_buffer import GoalBuffer
from goalrl.replay.trail import Rows, Trail
from goalrl.rows import Batch, State

_LEAST_STEPS = 200
"""Distances are judged at the first update, but from no fewer steps than this."""
_ENOUGH_EPISODES = 10
"""The goals of fewer may all lie near by chance, so they are judged again whenever the steps have doubled."""
_GROW_EVERY = 100
_CELLS_TO_A_GOAL = 12
"""Sets the radius where rewards do not show one."""


class Planner(Explorer):
    """Leads each env along the graph, to its frontier or to the env's own goal. Without landmarks it does nothing."""

    saved = ("graph", "is_needless", "steps_read", "reward_unit", "travel", "next_look", "probation")

    def __init__(self, *, is_forced: bool) -> None:
        self.graph, self.probation, self.is_forced, self.is_needless = Graph(), Probation(), is_forced, False
        self.steps_read, self.reward_unit = 0, 1.0
        self.travel: list[float] = []
        """That of the first episodes, since later ones are no longer aimless."""
        self.next_look: int | None = None
        self._trail: Trail | None = None

    def __getstate__(self) -> State:
        """Copies, as in pickles and workers, leave the buffer behind."""
        return vars(self) | {"_trail": None}

    def __setstate__(self, attributes: State) -> None:
        """Pickles of version 1 lack the probation."""
        vars(self).update({"probation": Probation()} | attributes)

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
                "Use a hindsight buffer and a replay_k above 0, or pass planning=False."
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

    def read(self) -> None:
        """Add the steps that are new in the buffer, when there are enough of them."""
        if not (trail := self._trail):
            if self.verdict is True:
                raise UsageError("Planning reads the buffer. In a loop of your own, call agent.attach(replay) first.")
            return
        new = trail.steps - self.steps_read
        is_due = self.verdict is not False or len(self.graph) or trail.steps >= (self.next_look or math.inf)
        if not is_due or new < (_GROW_EVERY if len(self.graph) else _LEAST_STEPS):
            return
        rows = trail.latest(new) if self.steps_read else trail.episodes()
        if not len(self.graph):
            self.is_needless = not (self.is_forced or self._finds_goals_far(rows, trail.steps))
            if self.is_needless:
                return
            self._measure(trail, rows)
        self.graph.add(rows.achieved, rows.follows, crashed=rows.crashed)
        self.steps_read = trail.steps
        if not self.is_forced:
            self._judge(trail)
        self._keep_goals_near()

    def _judge(self, trail: Trail) -> None:
        probation, graph = self.probation, self.graph
        episodes, following = trail.finished(probation.since)
        if not probation.since:
            self.probation = Probation(following, len(graph))
        elif len(episodes) >= EPISODES:
            gaps = (goal_distance(*map(graph.locate, trail.goals_of(episode))) for episode in episodes)
            met = [bool(each.min() < 0.99 * graph.radius) for each in gaps]
            probation.judge(met, following, trail.steps, len(graph))
        if probation.misleads:
            self.graph, self.probation, self.is_needless, self.next_look = Graph(), Probation(), True, None

    def _finds_goals_far(self, rows: Rows, steps: int) -> bool:
        points, firsts = as_points(rows.achieved), ~rows.follows
        self.travel = self.travel or usual_travel(points, rows.follows)
        self.next_look = 2 * steps if firsts.sum() < _ENOUGH_EPISODES else None
        return goals_are_far(self.travel, points[firsts], as_points(rows.desired[firsts]))

    def _measure(self, trail: Trail, rows: Rows) -> None:
        """Find the graph's radius, and what a step near the goal costs in the env's rewards."""
        if rows.achieved[0].size > MOST_DIMENSIONS:
            self.graph.codes.fit(rows.achieved, rows.follows, MOST_DIMENSIONS)
        points, (distances, shortfalls) = as_points(rows.achieved), trail.shortfalls(rows)
        radius = success_radius(distances, shortfalls, trail.threshold)
        if self.graph.codes:
            radius = cell_radius(self.graph.locate(rows.achieved), rows.follows)
        elif rows.achieved.dtype.kind == "f":
            guess = goal_distance(points, as_points(rows.desired)).mean() / _CELLS_TO_A_GOAL
            radius = cell_radius(points, rows.follows, radius or guess)
        self.graph.radius = float(radius or 1)
        self.reward_unit = float(shortfalls[distances < REACH * self.graph.radius].max(initial=0)) or 1.0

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
        achieved, shown = observation[ACHIEVED], np.array(observation[DESIRED])
        scouts = turn.memory["scouts"] = turn.memory.get("scouts", np.full(len(shown), None))
        for env, is_first in enumerate(turn.observation["is_first"].tolist()):
            if is_first or scouts[env] is None:
                scouts[env] = Scout(self.graph, turn.generator, can_aim=not turn.actions.discrete)
            shown[env] = scouts[env].waypoint(achieved[env : env + 1], shown[env : env + 1])[0]
        return {**observation, DESIRED: shown}

    def adjust(self, turn: Turn, action: np.ndarray) -> np.ndarray:
        wandering = [scout.wanders for scout in turn.memory.get("scouts", ())]
        if not any(wandering):
            return action
        return np.where(np.array(wandering)[:, None], turn.actions.random(len(action), turn.generator), action)
