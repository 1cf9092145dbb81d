"""Privileged keys: the agent learns from them, and a state estimator learns to do without them.

Seeing is then a supervised problem, and far cheaper than learning from pixels by a critic's loss. The estimator
regresses the keys, and is also trained for the actor to choose on its estimate what it would on the truth, as a student
is in Chen et al. (2019). That spends its precision where actions depend on it, and gives what no frame shows, such as a
speed, the value that misleads the least.
"""

from collections.abc import Callable, Sequence

import numpy as np

from goalrl.agents.core.base import Metrics
from goalrl.agents.core.declaring import Declarations
from goalrl.agents.core.transitions import Data
from goalrl.maths import Tensor
from goalrl.networks.coding.inputs import IMAGE_FEATURES, Inputs, features_column
from goalrl.networks.coding.normalizer import LIMIT
from goalrl.networks.coding.privileged import visible_columns
from goalrl.networks.compute.adam import Follower, Scored
from goalrl.networks.perception import PretrainedFeatures, StateEstimate
from goalrl.networks.policies import DiscreteQFArgmaxPolicy, LayeredPolicy
from goalrl.rows import Batch

_BATCH_SIZE, _EVERY = 64, 2
"""The estimator's batch, and the agent's updates for each one of its own."""
_RATE_FACTOR = 2.0
_AVERAGING_RATE = 0.02
_ACTION_WEIGHT = 2.0
_SMOOTHING = 1e-3


class Estimation:
    """Declares the network "estimator" for an agent that is built. Policies see through its moving average."""

    def __init__(self, agent: Declarations, keys: Sequence[str], frozen: PretrainedFeatures | None) -> None:
        self._agent, self._frozen = agent, frozen
        visible = visible_columns(agent.env_spec.observation_space, keys)
        self._estimator = estimator = agent.backend.StateEstimator(
            agent.env_spec,
            privileged_keys=keys,
            observation_keys=visible,
            pretrained_sizes={name: size for name, size in frozen.sizes.items() if name in visible} if frozen else {},
            vision="shared",
            hidden_sizes=(128, 128),
            hidden_nonlinearity="silu",
            layer_normalization=True,
        )
        for stage in agent.policy_network.stages:
            if isinstance(stage, StateEstimate):  # The policy was trained before.
                estimator.load(stage.estimator.save())
        average = estimator.clone()
        agent.register(estimator=estimator, target_estimator=average)
        self._average = Follower(average, estimator)
        self._optimizer = agent.make_optimizer("estimator", lambda: agent.variables_of("estimator"))
        for policy in (agent.actor, agent.policy_network):
            policy.stages.put(StateEstimate(average, list(keys)), first=True)
        self._copies_actions = isinstance(agent.actor, LayeredPolicy | DiscreteQFArgmaxPolicy) and not agent.recurrent
        self._weights = _equal_shares(estimator.targets)
        self._update = agent.compile(self._learn)
        self.sample: Callable[[int], Batch] | None = None
        """A buffer's, for where the agent's own batches come without frames."""

    @property
    def cameras(self) -> list[str]:
        return list(self._estimator.cameras.coders)

    def prepare(self, batch: Batch) -> Data | None:
        """The NumPy half of the estimator's update, if one is due."""
        agent, estimator = self._agent, self._estimator
        if agent.updates % _EVERY:
            return None
        if self.sample and not all(name in batch for name in self.cameras):
            batch = self.sample(_BATCH_SIZE)
        step = max(len(batch["reward"]) // _BATCH_SIZE, 1)
        columns = {name: column[::step, 0] for name, column in batch.items()}
        columns = self._frozen.add_to(columns) if self._frozen else columns
        if agent.updates < 50 or agent.updates % (10 * _EVERY) == 0:
            estimator.observe(columns)
        blank = np.zeros((len(columns["reward"]), IMAGE_FEATURES), np.float32)
        data = {
            "inputs": estimator.inputs(columns | dict.fromkeys(map(features_column, self.cameras), blank)),
            "views": estimator.views(columns, agent.generator),
            "truth": estimator.targets(columns),
        }
        return data | ({"columns": columns} if self._copies_actions else {})

    def update(self, data: Data) -> Metrics:
        agent = self._agent
        if columns := data.pop("columns", None):  # Only now, since a shared encoder may be at work until then.
            data |= {
                "seen": agent.actor.inputs(columns),
                "effects": _effects(self._estimator.targets, agent.actor.inputs),
            }
        averaging = max(_AVERAGING_RATE, 20 / (agent.updates / _EVERY + 20))
        return self._update(data, np.array([_RATE_FACTOR * agent.learning_rates()[0], averaging]))

    def _learn(self, data: Data, rates: Tensor) -> dict[str, Tensor]:
        _, metrics = self._optimizer.minimize(lambda: self._loss(data), rates[0], "the estimator's loss")
        self._average.move(rates[1])
        return metrics

    def _loss(self, data: Data) -> Scored:
        ops, estimator = self._agent.ops, self._estimator
        inputs = estimator.inputs.with_features(ops, data["inputs"], estimator.features(data["views"]))
        miss = estimator(inputs) - data["truth"]
        loss = ops.mean(ops.sum(self._size(miss) * ops.constant(self._weights, like=miss), axis=-1))
        metrics = {"estimate_error": ops.stop_gradient(loss)}
        if "seen" in data:
            misled = ops.clip(data["seen"] + miss @ data["effects"], -LIMIT, LIMIT)
            gap = ops.mean(self._size(self._choice(misled) - ops.stop_gradient(self._choice(data["seen"]))))
            loss, metrics["estimate_action_error"] = loss + _ACTION_WEIGHT * gap, ops.stop_gradient(gap)
        return loss, metrics

    def _choice(self, inputs: Tensor) -> Tensor:
        """The actor's action, or its scores of discrete ones."""
        actor = self._agent.actor
        return actor(inputs) if actor.actions.discrete else actor.distribution(actor(inputs)).mode()

    def _size(self, error: Tensor) -> Tensor:
        """Absolute errors, so that frames in which an object is hidden do not drown those that show it."""
        return self._agent.ops.sqrt(error * error + _SMOOTHING)


def _equal_shares(targets: Inputs) -> np.ndarray:
    """Weights under which each column counts the same, however many numbers it has."""
    shares = [np.full(segment.size, 1 / segment.size, np.float32) for segment in targets.segments]
    return np.concatenate(shares) / len(shares)


def _effects(targets: Inputs, reader: Inputs) -> np.ndarray:
    """`[targets.size, reader.size]`: how an error in each estimated number moves the reader's inputs."""
    effects, spans = np.zeros((targets.size, reader.size)), {each.name: each.span for each in targets.vectors}
    for segment in reader.vectors:
        if span := spans.get(segment.minus or segment.name):
            effects[span, segment.span] = np.eye(segment.size) * (-1 if segment.minus else 1)
    scales = targets.scales()
    return effects * reader.scales() / np.where(scales > 0, scales, np.inf)[:, None]
