"""Cloning of action chunks, guided by the goal. It is made for play data: skilled motions with no plan behind them.

A mixture clones what is done from a state, whatever the goal. A second network learns how a later goal changes the odds
of its modes, and by Bayes' rule that change is the logarithm of how much likelier each mode makes the goal. Counting it
several times is thus a step of policy improvement, as in classifier-free guidance, with no value function.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from goalrl.agents.core.off_policy import Algorithm
from goalrl.agents.core.settings import AlgorithmSettings
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED, goal_column, has_float_goals, under_goal
from goalrl.goals.parts import Parts
from goalrl.goals.strategies import Strategy, geometric
from goalrl.goals.vectors import flat_goal, goal_columns, goal_size
from goalrl.maths import returns
from goalrl.networks.compute.adam import Scored
from goalrl.networks.goal_stages import MoveByMove
from goalrl.networks.guided import MOST_MODES, UNLIMITED, GoalsInReach, GuidedMLPPolicy
from goalrl.replay import ReplayBuffer
from goalrl.replay.part_goals import NEXT_MOVED, by_row
from goalrl.rows import Batch
from goalrl.settings import Role, setting

_REACH_MEMORY = 50
"""In looks at a batch."""
_OWN_PLACE = 0.25
"""Of the goals that move no object, the share that asks for the agent's own place."""
_MOST_GARBLED = 0.3
"""Of a goal's numbers."""


@dataclass(frozen=True, kw_only=True)
class GuidedBCSettings(AlgorithmSettings):
    discount: float | None = 0.98
    averaging_rate: float = 0.003
    chunk_length: int = setting(5, "Actions that are chosen at once", low=1, high=1000, role=Role.WEIGHTS)
    modes: int = setting(4, "Ways to carry on from a state", low=1, high=MOST_MODES, role=Role.WEIGHTS)
    guidance: float = setting(3.0, "Weight of the goal in the choice of a mode; 1 for plain cloning")
    reach: float = setting(
        0.9, "Clip each number of a goal to this quantile of its distances in training; 1 for never", low=0.01, high=1
    )


class GuidedBC(Algorithm, trial=False, splits_goals=False):
    settings: GuidedBCSettings
    actor: GuidedMLPPolicy
    discrete, alternatives = False, "GCIQL or GCBC"

    def build(self) -> None:
        settings, space = self.settings, self.env_spec.observation_space
        if not isinstance(given := self.take("policy"), GuidedMLPPolicy | None):
            raise UsageError(f"{self.name} needs a GuidedMLPPolicy, not a {type(given).__name__}.")
        options = {name: getattr(settings, name) for name in ("chunk_length", "modes", "guidance")}
        self.add_policy(self.backend.GuidedMLPPolicy, **options)
        self.add_loss("actor", self.loss, trains="actor")
        self._near = GoalsInReach(goal_size(space)) if settings.reach < 1 and has_float_goals(space) else None
        if self._near:
            self.add_stage(self._near)

    @property
    def window(self) -> int:
        return self.settings.chunk_length + 1

    def goals(self) -> Mapping[str, Strategy]:
        return {"actor": geometric(self.discount)}

    def before_training(self, replay: ReplayBuffer) -> None:
        if self.settings.split_goals and not (self.updates or self._estimation or self.planning is True):
            self._structure.look_at_play(self.settings)
        super().before_training(replay)

    def prepare_update(self, batch: Batch) -> Data:
        stage = self._structure.play
        return super().prepare_update(self._for_one_part(batch, stage) if stage else batch)

    def _for_one_part(self, batch: Batch, stage: MoveByMove) -> Batch:
        """Each window as the stage shows it for the object that moves next, or now and then for the agent's place."""
        if NEXT_MOVED not in batch:
            raise UsageError(f"{self.name} has found objects. Call agent.attach(replay), and sample from that buffer.")
        batch, parts, first = under_goal(batch, "actor"), stage.parts, (slice(None), 0)
        part, desired, window = batch[NEXT_MOVED][first], flat_goal(batch, DESIRED, first), batch["is_last"].shape[1]
        all_stay = ((parts.distances(flat_goal(batch, ACHIEVED, first), desired) < 1) | parts.is_lively).all(axis=1)
        is_own = all_stay & parts.is_lively[-1] & (self.generator.random(len(part)) < _OWN_PLACE)
        part = np.where(is_own | (part < 0), len(parts.members) - 1, part).repeat(window)
        desired = self._garbled(desired, parts).repeat(window, axis=0)
        shown = by_row(lambda rows: stage.view(part, rows | goal_columns(rows, DESIRED, desired)), batch, parts.columns)
        return batch | shown | {goal_column("actor", name): column for name, column in shown.items()}

    def _garbled(self, goals: np.ndarray, parts: Parts) -> np.ndarray:
        """Blurred, and with some numbers from other goals. So one that is out of reach discredits no other."""
        blur, share = self.generator.random((2, len(goals), 1))
        blurred = goals + blur * self.generator.standard_normal(goals.shape) / parts.precision
        return np.where(self.generator.random(goals.shape) < _MOST_GARBLED * share, np.roll(goals, 1, axis=0), blurred)

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        if self._near:
            batch, first = under_goal(batch, "actor"), (slice(None), 0)
            gaps = np.abs(flat_goal(batch, DESIRED, first) - flat_goal(batch, ACHIEVED, first))
            (asked,) = gaps.any(axis=0).nonzero()  # A number that a goal leaves as it is says nothing of its reach.
            seen = np.nanquantile(np.where(gaps > 0, gaps, np.nan)[:, asked], self.settings.reach, axis=0)
            known = self._near.reach[asked]
            rate = np.where(known < UNLIMITED, 1 / min(self.updates + 1, _REACH_MEMORY), 1)
            self._near.reach[asked] = (1 - rate) * known + rate * seen

    def prepare(self, batch: Batch) -> Data:
        """A chunk counts as far as its episode goes, or until its goal is reached."""
        batch = under_goal(batch, "actor")
        actions = self.actions.encode(batch)[:, :-1]
        is_known = returns.steps_taken(batch["is_last"]).repeat(self.actions.size, axis=1)
        first_step = self._transitions({key: column[:, :2] for key, column in batch.items()})
        return first_step | {"chunk": actions.reshape(is_known.shape), "is_known": is_known}

    def loss(self, batch: Transitions) -> Scored:
        """A step of expectation maximisation for the mixture, whose shares and errors the goal's part then predicts."""
        ops, chunk, is_known, fixed = self.ops, batch["chunk"], batch["is_known"], self.ops.stop_gradient
        mixture = self.actor.distribution(self.actor(batch.observation))
        squares = (mixture.means - chunk[:, None]) ** 2 * is_known[:, None]
        nearest = ops.one_hot_argmax(-ops.sum(fixed(squares), axis=-1))
        variance = ops.mean((fixed(mixture.mean_of(nearest)) - chunk) ** 2 * is_known, axis=0)
        precision = 0.5 / (variance + 0.01 * ops.mean(variance) + 1e-8)  # A joint that never moves has none of its own.

        prior = ops.log_softmax(mixture.logits)
        joint = prior - ops.sum(squares * precision, axis=-1)
        shares = fixed(ops.exp(ops.log_softmax(joint)))
        error = fixed(chunk - mixture.mean_of(shares)) * is_known
        choice_gain = ops.sum(shares * (ops.log_softmax(fixed(prior) + mixture.evidence) - fixed(prior)), axis=-1)
        shift_gain = ops.sum((error**2 - (error - mixture.shift * is_known) ** 2) * precision, axis=-1)
        metrics = {"cloning_error": ops.sum(variance), "goal_information": choice_gain + shift_gain}
        return -ops.sum(shares * joint, axis=-1) - metrics["goal_information"], metrics
