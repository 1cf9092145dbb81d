"""A policy as one ONNX graph, from raw observations to actions in the env's units. It is a trace of `Policy.act`."""

import contextlib
import copy
import logging
import math
import pickle
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from goalrl import rows, trees
from goalrl.errors import UsageError
from goalrl.networks.chain import Memory, Stages
from goalrl.networks.policy import Policy
from goalrl.rows import Batch
from goalrl.torch.arrays import Array, Trace

MEMORY, NEXT_MEMORY = "memory", "next_memory"
_OPSET = 18


def write_onnx(policy: Policy, path: Path, *, float32: bool = False) -> None:
    """Inputs are the observation's columns and outputs the action's, `[batch, ...]` in their spaces' dtypes.

    A policy that remembers also takes `memory`, zeros when an episode begins, and gives `next_memory`. With `float32`
    they all have that type, and nothing inside is in float64.
    """
    acting = _Acting(policy, float32).eval()
    with _quiet(), _refusing(policy):
        # Tracing would take a batch of one for a constant.
        traced = _trace(acting, envs=2)
        sizes = [node.meta["val"].shape[0] for node in traced.graph.find_nodes(op="placeholder")[-len(acting.inputs) :]]
        is_fixed = any(str(size) == "2" for size in sizes)
        traced = _trace(acting, envs=1) if is_fixed else traced
        program = torch.onnx.export(traced, opset_version=_OPSET, dynamo=True, verbose=False)
    if is_fixed:
        warnings.warn(
            "The file takes a batch of one, since your stage or network needs the number of envs, as len(x) and "
            "np.arange do. For any batch, use x.shape[0] and np.zeros_like.",
            stacklevel=3,
        )
    _rename(program.model.graph, [*acting.inputs, *acting.outputs], 1 if is_fixed else "batch")
    _strip(program.model)
    program.save(path, external_data=False)


class _Acting(nn.Module):
    """`Policy.act` without a generator, on tensors, and with all its memory in one of them."""

    def __init__(self, policy: Policy, float32: bool) -> None:
        super().__init__()
        self.policy, self.float32 = policy, float32
        self.observation = _example(policy)
        self.memory = _first_memory(policy, self.observation)
        self.inputs = {name: each.astype(np.float32) if float32 else each for name, each in self.observation.items()}
        self.outputs = list(rows.leaf_spaces(policy.env_spec.action_space, rows.ACTION))
        if size := sum(part.size * _words(part) for part in trees.leaves(self.memory)):
            if taken := self.inputs.keys() & {MEMORY, NEXT_MEMORY}:
                raise UsageError(f"The observation's key {min(taken)!r} is a name that the file needs. Rename the key.")
            self.inputs[MEMORY] = np.zeros((1, size), np.float32)
            self.outputs.append(NEXT_MEMORY)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        trace = Trace(float32=self.float32)
        given: Batch = {name: cast(Any, Array(each, trace)) for name, each in zip(self.inputs, tensors, strict=True)}
        columns = {name: given[name].astype(example.dtype) for name, example in self.observation.items()}
        remembers = NEXT_MEMORY in self.outputs
        choice, memory = self.policy.act(columns, _unpacked(given[MEMORY], self.memory) if remembers else {}, None)
        results = self.policy.actions.decode(choice[rows.ACTION])
        results |= {NEXT_MEMORY: _packed(memory, self.memory, choice[rows.ACTION])} if remembers else {}
        return [trace.tensor(results[name], np.float32 if self.float32 else None) for name in self.outputs]


def _example(policy: Policy) -> Batch:
    """The columns of one observation."""
    space = copy.deepcopy(policy.observation_space)
    space.seed(0)
    leaves = rows.leaf_spaces(space, rows.observation_name(space))
    return {name: np.asarray(leaf.sample(), leaf.dtype)[None] for name, leaf in leaves.items()}


def _trace(acting: _Acting, envs: int) -> torch.export.ExportedProgram:
    examples = [torch.from_numpy(example.repeat(envs, 0)) for example in acting.inputs.values()]
    shapes = [{0: torch.export.Dim.AUTO}] * len(examples)
    with torch.no_grad():
        return torch.export.export(acting, (examples,), dynamic_shapes=(shapes,) if envs > 1 else None, strict=False)


# Memory


def _first_memory(policy: Policy, observation: Batch) -> Memory:
    """After one step. It shows the shapes and types."""
    own = [stage for stage in policy.stages if not stage.is_built_in]
    before = [pickle.dumps(stage.save()) for stage in own]
    memory = policy.act(observation, {}, None)[1]
    for stage, state in zip(own, before, strict=True):
        if pickle.dumps(stage.save()) != state:
            raise _refusal(type(stage).__name__, "It changes its attributes as it acts. Keep such things in `memory`.")
    return memory


def _words(part: np.ndarray) -> int:
    """A float64 is kept as two float32s: the nearest one, and what that misses."""
    return 2 if part.dtype == np.float64 else 1


def _unpacked(flat: np.ndarray, example: Memory) -> Memory:
    start = 0

    def cut(part: np.ndarray) -> np.ndarray:
        nonlocal start
        begin, start = start, start + part.size * _words(part)
        values = flat[:, begin:start].astype(part.dtype)
        values = values[:, : part.size] + values[:, part.size :] if _words(part) > 1 else values
        return values.reshape(flat.shape[0], *part.shape[1:])

    return trees.map_leaves(cut, example)


def _packed(memory: Memory, example: Memory, like: np.ndarray) -> np.ndarray:
    pieces = [np.zeros_like(like, np.float32, shape=(like.shape[0], 0))]
    for name, parts in example.items():
        if {key: part.shape[1:] for key, part in memory[name].items()} != {k: v.shape[1:] for k, v in parts.items()}:
            raise _refusal(name, "Its memory must have the same keys and shapes at every step.")
        for key, part in parts.items():
            values = memory[name][key].reshape(like.shape[0], math.prod(part.shape))
            pieces.append(nearest := values.astype(np.float32))
            if _words(part) > 1:
                pieces.append(np.where(np.abs(nearest) < np.inf, values - nearest, 0))
    return np.concatenate(pieces, axis=1, dtype=np.float32)


# What the exporter leaves


def _rename(graph: Any, names: list[str], batch: int | str) -> None:
    """Name the inputs and outputs. The exporter's own way lets a key such as `view` clash with an inner value."""
    for value in [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]:
        value.name = f"goalrl.{value.name}"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name, value.shape = name, type(value.shape)([batch, *value.shape[1:]])


def _strip(model: Any) -> None:
    """Drop every note, since stack traces and sources name this machine's paths."""
    functions = list(model.functions.values())
    nodes = [node for body in (model.graph, *functions) for node in body.all_nodes()]
    ends = [value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())]
    for part in (model, *model.graphs(), *functions, *nodes, *ends, *(out for node in nodes for out in node.outputs)):
        part.metadata_props.clear()
        part.doc_string = None


def _refusal(stage: str, cause: str) -> UsageError:
    return UsageError(f"The policy's stage {stage} cannot be exported. {cause} Or act through load_policy.")


@contextlib.contextmanager
def _refusing(policy: Policy) -> Iterator[None]:
    """Name the stage in which tracing failed."""
    try:
        yield
    except Exception as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code is Stages.run.__code__)
        stage = next((frame.f_locals["name"] for frame in frames), None)
        if isinstance(error, UsageError) and stage is None:
            raise
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        cause = str(error) if isinstance(error, UsageError) else f"{type(root).__name__}: {root}".split("\n")[0][:300]
        if stage is not None:
            raise _refusal(stage, cause) from error
        parts = " or its stage ".join([f"network {type(policy).__name__}", *policy.stages.names])
        raise UsageError(f"The policy's {parts} cannot be exported. {cause}") from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own insides, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
