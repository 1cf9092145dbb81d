"""How a policy acts, whatever its layers."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.fields import DESIRED, Goal, is_goal_space, take_rows
from goalrl.maths import Tensor, distributions
from goalrl.networks.chain import Memory, Stages, cleared, fitted
from goalrl.networks.coding.actions import ContinuousActions, describe_actions
from goalrl.networks.coding.arguments import as_columns
from goalrl.networks.coding.observation import Observation
from goalrl.networks.goal_stages import EqualGoals, as_first_shown
from goalrl.networks.network import Network
from goalrl.networks.perception import PretrainedFeatures
from goalrl.networks.pickling import portable
from goalrl.rows import ACTION, Batch, State
from goalrl.spec import EnvSpec

NETWORK = "the network"
"""Its name in a chain's memory, which no class can have."""


class Policy(Network):
    """A network whose raw outputs are the parameters of a distribution over actions, and the stages around it."""

    family: type[distributions.Distribution]
    alternatives: ClassVar[str] = "another policy"
    """What to use with the other kind of action."""
    chunk_length = 1
    """The actions that the network gives at once, side by side."""

    def __init__(self, env_spec: EnvSpec, **options: object) -> None:
        super().__init__(env_spec, **options)
        self.actions = describe_actions(
            env_spec.action_space, type(self).__name__, self.family.discrete, self.alternatives
        )
        if env_spec.commanded_space is not None and isinstance(self.actions, ContinuousActions):
            self.actions.keep_within(env_spec.commanded_space)
        self.stages = Stages()

    @property
    def output_dim(self) -> int:
        return self.family.outputs_per_action * self.actions.size * self.chunk_length

    @property
    def observation_space(self) -> gymnasium.Space:
        """What the whole chain asks for. The network's own is in `env_spec`."""
        space = self.env_spec.observation_space
        for stage in reversed(list(self.stages)):
            space = stage.asks_for(space)
        return space

    def get_action(self, observation: object, *, deterministic: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
        """An action that lies in the action space, and the distribution's parameters."""
        actions, info = self._choose(as_columns(self.observation_space, [observation]), deterministic)
        action = rows.from_columns(self.env_spec.action_space, {key: one[0] for key, one in actions.items()}, ACTION)
        return action, {key: value[0] for key, value in info.items()}

    def get_actions(self, observations: object, *, deterministic: bool = False) -> tuple[Any, dict[str, np.ndarray]]:
        """`get_action` for a list, an object array of dicts, a dict of arrays or a flat array."""
        columns = as_columns(space := self.observation_space, observations)
        leading = _leading_shape(space, columns)
        if len(leading) == 1:
            actions, info = self._choose(columns, deterministic)
        else:
            steps = [self._choose(_at(columns, t), deterministic) for t in range(leading[1])]
            actions, info = (_over_time(part) for part in zip(*steps, strict=True))
        return rows.from_columns(self.env_spec.action_space, actions, ACTION), info

    def waypoint(self, observation: object) -> Goal:
        """The goal that `get_action` would show the network at this step. Call one of the two, not both."""
        columns = as_columns(self.observation_space, [observation])
        if not is_goal_space(space := self.env_spec.observation_space):
            raise UsageError(f"Waypoints need observations with a {DESIRED!r}.")
        stages = self.stages
        columns, stages.memory = stages.run(columns, fitted(stages.memory, 1), None, after=False, training=False)
        return take_rows(rows.from_columns(space[DESIRED], columns, DESIRED), 0)

    def reset(self, do_resets: ArrayLike | None = None) -> None:
        """Clear the memory of the network and its stages: all, or that of the envs where `do_resets` is true."""
        envs = np.ravel([] if do_resets is None else do_resets).astype(bool)
        self.stages.memory = cleared(fitted(self.stages.memory, len(envs)), envs)

    def log_likelihood(self, observations: object, actions: object) -> np.ndarray:
        """The log-density of each action in the env's own units. A recurrent policy starts from cleared state."""
        return self._measure(self._log_prob, observations, actions) - self._log_scale()

    def entropy(self, observations: object, actions: object = None) -> np.ndarray:
        """In the env's own units. `actions` are needed for sequences, if the policy reads the previous one."""
        return self._measure(self._entropy, observations, actions) + self._log_scale()

    def distribution(self, raw: Tensor) -> distributions.Distribution:
        return self.family(self.ops, raw, self.actions.sizes * self.chunk_length)

    def best_action(self, observation: Observation) -> Tensor:
        """Inside a loss: the encoded action that the policy takes when it acts deterministically."""
        return self.distribution(self(observation)).mode()

    def act(
        self, columns: Batch, memory: Memory, generator: np.random.Generator | None, *, training: bool = False
    ) -> tuple[Batch, Memory]:
        """One step of the whole chain on `[envs, ...]` columns. Without a generator it is deterministic.

        Gives what `step` gives, with the `action` that the chain ends on, and the memory for the next step.
        """
        if "is_first" in columns:
            memory = cleared(memory, columns["is_first"])
        columns, memory = self.stages.run(columns, memory, generator, after=False, training=training)
        choice, own = self.step(columns, memory.get(NETWORK, {}), generator)
        columns = columns | {ACTION: choice[ACTION]}
        columns, memory = self.stages.run(columns, memory, generator, after=True, training=training)
        if columns[ACTION].shape[1:] != (self.actions.size,):
            raise UsageError(
                f"The stages {self.stages.names} must end on actions [envs, {self.actions.size}], "
                f"not {columns[ACTION].shape}."
            )
        memory = memory | {NETWORK: own} if own else memory
        return choice | {ACTION: columns[ACTION]}, self.remember(memory, columns[ACTION])

    def step(self, columns: Batch, memory: Batch, generator: np.random.Generator | None) -> tuple[Batch, Batch]:
        """The network's link: gives the encoded `action`, the `raw` outputs and the distribution's parameters.

        A recurrent one also gives the `memory` that it began with.
        """
        began = {}
        if self.state_size:
            (envs,) = self.inputs.leading_shape(columns)
            began["memory"] = memory["state"] if memory else np.zeros((envs, self.memory_size), np.float32)
            columns = {key: column[:, None] for key, column in columns.items()}
        result = self.run(self._step, *self.feed(columns, began.get("memory")), fused=True)
        mode, sizes = result.pop("mode"), self.actions.sizes * self.chunk_length
        drawn = mode if generator is None else self.family.draw(result | {"mode": mode}, sizes, generator)
        kept = {"state": result.pop("state")} if self.state_size else {}
        return result | began | {ACTION: drawn}, kept

    def remember(self, memory: Memory, action: np.ndarray) -> Memory:
        """The memory after this encoded action was taken, which an explorer may have changed."""
        if not self.reads_previous_action:
            return memory
        state = memory[NETWORK]["state"][:, : self.state_size]
        return memory | {NETWORK: {"state": np.concatenate([state, action.clip(-1, 1)], axis=-1)}}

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
        count = len(next(iter(columns.values())))
        for name, column in columns.items():
            if column.dtype.kind == "f" and math.isnan(np.vdot(column, column)):
                raise UsageError(
                    f"The observation holds NaN in {name!r}, so there is no action for it. Check its source."
                )
        memory = fitted(self.stages.memory, count)
        step, self.stages.memory = self.act(columns, memory, None if deterministic else self.generator)
        info = {key: value for key, value in step.items() if key not in (ACTION, "raw", "memory")}
        if self.family is distributions.Gaussian and isinstance(self.actions, ContinuousActions):
            center, radius = np.tile([self.actions.center, self.actions.radius], self.chunk_length).astype(np.float32)
            info = {"mean": center + radius * info["mean"], "log_std": info["log_std"] + np.log(radius)}
        return self.actions.decode(step["action"]), info

    def perceive(self, observations: object) -> Batch:
        columns = as_columns(space := self.observation_space, observations)
        leading = _leading_shape(space, columns)
        columns = {name: column.reshape(-1, *column.shape[len(leading) :]) for name, column in columns.items()}
        for stage in self.stages:
            columns = stage.step(columns, {}, None)[0] if stage.reads_the_env else columns
        return {name: column.reshape(*leading, *column.shape[1:]) for name, column in columns.items()}

    def _measure(self, method: Callable[..., Tensor], observations: object, actions: object) -> np.ndarray:
        if self.actions.scored:
            raise UsageError("A policy for mixed actions draws scores, not choices, so it has no density of actions.")
        acting = [stage for stage in self.stages if stage.in_training and not isinstance(stage, EqualGoals)]
        if stages := [type(stage).__name__ for stage in acting if not stage.reads_the_env]:
            raise UsageError(
                f"This policy acts through {stages[0]}, so its network's density is not that of its actions."
            )
        columns, leading = self.read(observations, actions)
        columns = as_first_shown(self.stages, columns, leading)
        encoded = np.zeros(0, np.float32) if actions is None else self.actions.encode(columns)
        return self.run(method, encoded, *self.feed(columns)).reshape(leading)

    def _log_prob(self, action: Tensor, *tensors: Tensor) -> Tensor:
        return self.distribution(self.outputs(*tensors)).log_prob(action)

    def _entropy(self, action: Tensor, *tensors: Tensor) -> Tensor:
        return self.distribution(self.outputs(*tensors)).entropy()

    def _log_scale(self) -> float:
        return float(np.log(self.actions.radius).sum()) if isinstance(self.actions, ContinuousActions) else 0.0

    def save(self) -> State:
        return super().save() | ({"stages": self.stages.save()} if self.stages else {})

    def load(self, state: State) -> None:
        super().load(state)
        self.stages.load(state.get("stages", {}), self.env_spec, self.backend_name)

    def pickled_state(self) -> State:
        # Opening the pickle thus defines the user's own classes, before the stages are looked up by name.
        own = [portable(functools.partial(type(stage))) for stage in self.stages if not stage.is_built_in]
        encoder = next((stage.encoder for stage in self.stages if isinstance(stage, PretrainedFeatures)), None)
        return {**super().pickled_state(), "memory": self.stages.memory, "classes": own, "encoder": encoder}

    def load_pickled_state(self, state: State) -> None:
        super().load_pickled_state(state)
        self.stages.memory = copy.deepcopy(state["memory"])
        self.use_encoder(state.get("encoder"))

    def use_encoder(self, encoder: object) -> None:
        """Take back the pretrained encoder, which a stored state lacks."""
        stages = [stage for stage in self.stages if isinstance(stage, PretrainedFeatures)]
        if encoder is not None and not stages:
            raise UsageError("This policy was trained without a pretrained encoder. Leave encoder out.")
        for stage in stages:
            stage.use(encoder)


def _leading_shape(space: gymnasium.Space, columns: Batch) -> tuple[int, ...]:
    name, leaf = next(iter(rows.leaf_spaces(space, rows.observation_name(space)).items()))
    return columns[name].shape[: columns[name].ndim - len(leaf.shape or ())]


def _at(columns: Batch, t: int) -> Batch:
    return {key: column[:, t] for key, column in columns.items()}


def _over_time(steps: tuple[Batch, ...]) -> Batch:
    return {key: np.stack([step[key] for step in steps], axis=1) for key in steps[0]}
