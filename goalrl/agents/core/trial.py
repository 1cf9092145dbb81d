"""Trying a user's algorithm on a made-up batch, so that a fault shows when it is built and not after the warm-up."""

import copy
import functools
from typing import TYPE_CHECKING

import numpy as np

from goalrl import rows
from goalrl.agents.core.transitions import Data, Transitions
from goalrl.errors import UsageError, unknown
from goalrl.goals.fields import goal_column, is_goal_space
from goalrl.goals.strategies import StrategyMix
from goalrl.maths import Tensor
from goalrl.replay.crashes import IS_CRASH
from goalrl.replay.store.layout import TransitionLayout
from goalrl.rows import Batch

if TYPE_CHECKING:
    from goalrl.agents.core.off_policy import Algorithm

_WINDOWS = 7


def try_out(agent: "Algorithm") -> None:
    """Work out every loss and its gradients, take two steps through the stages, and change nothing."""
    if not any(loss.trains_actor for loss in agent._losses):
        raise UsageError(f"None of {agent.name}'s losses trains the policy. Give one trains='actor'.")
    if agent._given["qf"] is not None and "qf" not in agent._taken:
        raise UsageError(f"{agent.name} does not call add_critics, so qf would have no effect. Leave it out.")
    generator, agent.generator = agent.generator, np.random.default_rng(0)
    data = agent.prepare(made_up := _made_up_batch(agent))
    agent.generator = generator
    if (policy := agent.policy_network).stages:
        space = agent.env_spec.observation_space
        seen = {name: made_up[name][:, 0] for name in rows.leaf_spaces(space, rows.observation_name(space))}
        policy.act(seen, policy.act(seen, {}, None)[1], None)

    def differentiate(data: Data, limits: Tensor) -> tuple[()]:
        batch = Transitions(agent.ops, data, agent._readers, limits, sight=agent._new_sight())
        given: list[tuple[int, dict[str, Tensor]]] = []
        for loss in agent._losses:
            owner = agent._naming(loss)
            # A loss can count only on those that are due whenever it is.
            batch.metrics = {key: part[key] for every, part in given if loss.every % every == 0 for key in part}
            try:
                (total, metrics), _ = loss.optimizer.gradients(functools.partial(agent._score, loss, batch), owner)
            except Exception as error:
                if isinstance(error, UsageError) and owner in str(error):
                    raise
                raise UsageError(
                    f"On a batch of {_WINDOWS}, {owner} failed with {type(error).__name__}: {error}"
                ) from error
            if "priority" in metrics and (shape := tuple(metrics["priority"].shape)) != (_WINDOWS,):
                raise UsageError(f"The priority of {owner} must have the shape ({_WINDOWS},), not {shape}.")
            given.append((loss.every, {**metrics, f"{loss.name}_loss": total}))
        return ()

    agent.backend.runtime.compile(differentiate, agent.devices[0], False)(data, np.array([-1.0, 1.0]))


class _Columns(dict[str, np.ndarray]):
    """Those of the usual buffer. One that only some runs have is made up when it is asked for."""

    def __missing__(self, key: str) -> np.ndarray:
        if key == "weight":
            return np.ones_like(self["reward"])
        if key.rpartition("/")[2] in ("is_demo", IS_CRASH):
            return np.zeros_like(self["is_last"])
        raise unknown("column of the batch", key, self)


def _made_up_batch(agent: "Algorithm") -> Batch:
    layout, shape = TransitionLayout(agent.env_spec), (_WINDOWS, agent.window)
    has_goals = is_goal_space(agent.env_spec.observation_space)
    batch = _Columns(reward=np.zeros(shape, np.float32), stepid=np.zeros(shape, np.int64))
    for name, leaf in copy.deepcopy(layout.observations | layout.actions).items():
        leaf.seed(0)
        batch[name] = np.broadcast_to(sample := np.asarray(leaf.sample(), leaf.dtype), shape + sample.shape).copy()
    batch |= {flag: np.zeros(shape, bool) for flag in (*rows.FLAGS, *(["leads_to_goal"] if has_goals else []))}
    batch["is_first"][:, 0] = True
    for name, strategy in agent.goals().items():
        if not has_goals:
            raise UsageError(f"{agent.name} asks for the goal {name!r}, and the env has no goals.")
        StrategyMix(strategy)  # Refuses a wrong one.
        changed = (*layout.relabelled, "reward", "is_terminal", "is_last", "leads_to_goal")
        batch |= {goal_column(name, column): batch[column].copy() for column in changed}
    return batch
