"""How a policy acts, whatever its layers."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import ACHIEVED, DESIRED
from goalrl.maths import Tensor, distributions
from goalrl.networks.actions import ContinuousActions, describe_actions
from goalrl.networks.arguments import as_columns
from goalrl.networks.network import Network
from goalrl.networks.observation import Observation
from goalrl.planning.graph import Graph
from goalrl.planning.routes import Guide
from goalrl.rows import ACTION, Batch, State
from goalrl.spec import EnvSpec


class Policy(Network):
    """A network whose raw outputs are the parameters of a distribution over actions."""

    family: type[distributions.Distribution]
    alternatives: ClassVar[str] = "another policy"
    """What to use with the other kind of action."""
    guide: Guide | None = None
    """Where the policy was trained with planning: it turns the far goals of `get_action` into near ones."""

    def __init__(self, env_spec: EnvSpec, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.actions = describe_actions(
            env_spec.action_space, type(self).__name__, self.family.discrete, self.alternatives
        )
        self._memory: np.ndarray | None = None

    @property
    def output_dim(self) -> int:
        return self.family.outputs_per_action * self.actions.size

    def get_action(self, observation: object, *, deterministic: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
        """An action that lies in the action space, and the distribution's parameters."""
        actions, info = self._choose(as_columns(self.env_spec.observation_space, [observation]), deterministic)
        action = rows.from_columns(self.env_spec.action_space, {key: one[0] for key, one in actions.items()}, ACTION)
        return action, {key: value[0] for key, value in info.items()}

    def get_actions(self, observations: object, *, deterministic: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
        """`get_action` for a list, an object array of dicts, a dict of arrays or a flat array."""
        columns = as_columns(self.env_spec.observation_space, observations)
        leading = self.inputs.leading_shape(columns)
        if len(leading) == 1:
            actions, info = self._choose(columns, deterministic)
        else:
            steps = [self._choose(_at(columns, t), deterministic) for t in range(leading[1])]
            actions, info = (_over_time(part) for part in zip(*steps, strict=True))
        return rows.from_columns(self.env_spec.action_space, actions, ACTION), info

    def waypoint(self, observation: object) -> np.ndarray:
        """The goal that `get_action` would show the network at this step. Call one of the two, not both."""
        columns = as_columns(self.env_spec.observation_space, [observation])
        if DESIRED not in columns:
            raise UsageError(f"Waypoints need observations in which {DESIRED!r} is one array.")
        return self.guided(columns)[DESIRED][0]

    def reset(self, do_resets: ArrayLike | None = None) -> None:
        """Clear a recurrent state, and a planner's routes: all, or those of the envs where `do_resets` is true."""
        if self.guide:
            self.guide.reset(None if do_resets is None else np.asarray(do_resets, bool))
        if do_resets is None or self._memory is None or np.size(do_resets) != len(self._memory):
            self._memory = None
        else:
            self._memory[np.asarray(do_resets, bool).ravel()] = 0

    def log_likelihood(self, observations: object, actions: object) -> np.ndarray:
        """The log-density of each action in the env's own units. A recurrent policy starts from cleared state."""
        return self._measure(self._log_prob, observations, actions) - self._log_scale()

    def entropy(self, observations: object, actions: object = None) -> np.ndarray:
        """In the env's own units. `actions` are needed for sequences, if the policy reads the previous one."""
        return self._measure(self._entropy, observations, actions) + self._log_scale()

    def distribution(self, raw: Tensor) -> distributions.Distribution:
        return self.family(self.ops, raw, self.actions.sizes)

    def best_action(self, observation: Observation) -> Tensor:
        """Inside a loss: the encoded action that the policy takes when it acts deterministically."""
        return self.distribution(self(observation)).mode()

    def step(self, columns: Batch, memory: np.ndarray, generator: np.random.Generator | None) -> Batch:
        """One step on `[n, ...]` columns: the encoded `action`, the `raw` outputs, the `state` and parameters.

        Without a generator the action is the mode.
        """
        if self.state_size:
            columns = {key: column[:, None] for key, column in columns.items()}
        result = self.run(self._step, *self.feed(columns, memory), fused=True)
        drawn = result["mode"] if generator is None else self.family.draw(result, self.actions.sizes, generator)
        return {**result, "action": drawn}

    def guided(self, columns: Batch) -> Batch:
        """With the next waypoint in place of each goal, if there is a plan. Call it once for each step."""
        if not self.guide:
            return columns
        return {**columns, DESIRED: self.guide.waypoints(columns[ACHIEVED], columns[DESIRED])}

    def remember(self, step: Batch, action: np.ndarray) -> np.ndarray:
        """The memory for the step after `step`, given the encoded action that was taken in the end."""
        parts = [step["state"]] if self.state_size else [action[:, :0]]
        return np.concatenate([*parts, action.clip(-1, 1)] if self.reads_previous_action else parts, axis=-1)

    def _step(self, *tensors: Tensor) -> dict[str, Tensor]:
        result = {}
        if self.state_size:
            sequence, result["state"] = self(*tensors)
            raw = sequence[:, 0]
        else:
            raw = self(*tensors)
        distribution = self.distribution(raw)
        return {**result, "raw": raw, "mode": distribution.mode(), **distribution.parameters()}

    def _choose(self, columns: Batch, deterministic: bool) -> tuple[Batch, Batch]:
        (count,) = self.inputs.leading_shape(columns)
        memory = self._memory
        if memory is None or len(memory) != count:
            memory = np.zeros((count, self.memory_size), np.float32)
        for name, column in columns.items():
            if column.dtype.kind == "f" and math.isnan(np.vdot(column, column)):
                raise UsageError(
                    f"The observation holds NaN in {name!r}, so there is no action for it. Check its source."
                )
        step = self.step(self.guided(columns), memory, None if deterministic else self.generator)
        if self.state_size:
            self._memory = self.remember(step, step["action"])
        info = {key: value for key, value in step.items() if key not in ("action", "raw", "state", "mode")}
        if self.family is distributions.Gaussian and isinstance(self.actions, ContinuousActions):
            center, radius = self.actions.center.astype(np.float32), self.actions.radius.astype(np.float32)
            info = {"mean": center + radius * info["mean"], "log_std": info["log_std"] + np.log(radius)}
        return self.actions.decode(step["action"]), info

    def _measure(self, method: Callable[..., Tensor], observations: object, actions: object) -> np.ndarray:
        if self.actions.is_mixed:
            raise UsageError("A policy for mixed actions draws scores, not choices, so it has no density of actions.")
        columns, leading = self.read(observations, actions)
        encoded = np.zeros(0, np.float32) if actions is None else self.actions.encode(columns)
        return self.run(method, encoded, *self.feed(columns)).reshape(leading)

    def _log_prob(self, action: Tensor, *tensors: Tensor) -> Tensor:
        return self.distribution(self.outputs(*tensors)).log_prob(action)

    def _entropy(self, action: Tensor, *tensors: Tensor) -> Tensor:
        return self.distribution(self.outputs(*tensors)).entropy()

    def _log_scale(self) -> float:
        return float(np.log(self.actions.radius).sum()) if isinstance(self.actions, ContinuousActions) else 0.0

    def save(self) -> State:
        return super().save() | ({"graph": self.guide.graph.save()} if self.guide else {})

    def load(self, state: State) -> None:
        super().load(state)
        self.guide = Guide(Graph()) if "graph" in state else None
        if self.guide:
            self.guide.graph.load(state["graph"])

    def pickled_state(self) -> State:
        return {**super().pickled_state(), "memory": self._memory}

    def load_pickled_state(self, state: State) -> None:
        super().load_pickled_state(state)
        self._memory = copy.copy(state["memory"])


def _at(columns: Batch, t: int) -> Batch:
    return {key: column[:, t] for key, column in columns.items()}


def _over_time(steps: tuple[Batch, ...]) -> Batch:
    return {key: np.stack([step[key] for step in steps], axis=1) for key in steps[0]}
