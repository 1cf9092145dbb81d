"""A policy as one ONNX graph, from raw observations to actions in the env's units."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.networks.coding.actions import Actions, DiscreteActions
from goalrl.networks.coding.inputs import Inputs, Segment
from goalrl.networks.coding.normalizer import LIMIT, Normalizer
from goalrl.networks.policy import Policy

Widest = type[np.float32] | type[np.float64]
"""The type in which means are subtracted and actions scaled."""

MEMORY, NEXT_MEMORY = "memory", "next_memory"
_OPSET = 18
_TRIAL_BATCH = 2
"""Tracing would take a batch of one for a constant."""


def write_onnx(policy: Policy, path: Path, *, float32: bool = False) -> None:
    """Inputs are the observation's columns and outputs the action's, `[batch, ...]` in their spaces' dtypes.

    A recurrent policy also takes `memory`, zeros when an episode begins, and gives `next_memory`. With `float32`
    they all have that type, and nothing inside is in float64.
    """
    if not all(cast(Tensor, weight).is_cpu for weight in policy.named_variables().values()):
        policy = copy.deepcopy(policy)  # Copies are built on the CPU.
    spec = policy.env_spec
    leaves = rows.leaf_spaces(spec.observation_space, rows.observation_name(spec.observation_space))
    inputs = {name: np.zeros((_TRIAL_BATCH, *(leaf.shape or ())), leaf.dtype) for name, leaf in leaves.items()}
    if float32:
        inputs = {name: example.astype(np.float32) for name, example in inputs.items()}
    outputs = list(rows.leaf_spaces(spec.action_space, rows.ACTION))
    if policy.state_size:
        if taken := inputs.keys() & {MEMORY, NEXT_MEMORY}:
            raise UsageError(f"The observation's key {min(taken)!r} is a name that the file needs. Rename the key.")
        inputs[MEMORY] = np.zeros((_TRIAL_BATCH, policy.memory_size), np.float32)
        outputs.append(NEXT_MEMORY)
    with _quiet():
        program = torch.onnx.export(
            _Acting(policy, list(inputs), float32).eval(),
            ([torch.from_numpy(example) for example in inputs.values()],),
            dynamic_shapes=([{0: torch.export.Dim("batch")}] * len(inputs),),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
        _rename(program.model.graph, [*inputs, *outputs])
        program.save(path, external_data=False)


def _rename(graph: Any, names: list[str]) -> None:
    """Name the inputs and outputs. The exporter's own way lets a key such as `view` clash with an inner value."""
    for node in graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
        for value in node.outputs:
            value.name = f"goalrl.{value.name}"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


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


class _Acting(nn.Module):
    """`Policy.get_actions(deterministic=True)`, with the parts that are NumPy there done on tensors."""

    def __init__(self, policy: Policy, names: list[str], float32: bool) -> None:
        super().__init__()
        self.policy, self.names, self.float32 = policy, names, float32

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        outputs = self._act(dict(zip(self.names, tensors, strict=True)), np.float32 if self.float32 else np.float64)
        spaces = rows.leaf_spaces(self.policy.env_spec.action_space, rows.ACTION)
        kinds = {name: "float32" if self.float32 else np.dtype(space.dtype).name for name, space in spaces.items()}
        actions = [outputs.pop(name).to(getattr(torch, kind)) for name, kind in kinds.items()]
        return *actions, *outputs.values()

    def _act(self, columns: dict[str, Tensor], widest: Widest) -> dict[str, Tensor]:
        policy = self.policy
        inputs = _encode(policy.inputs, columns, widest)
        if not policy.state_size:
            return _decode(policy.actions, policy.distribution(policy(inputs)).mode(), widest)
        memory = columns[MEMORY]
        if policy.reads_previous_action:
            inputs = torch.cat([inputs, memory[:, policy.state_size :]], -1)
        raw, state = policy(inputs[:, None], memory[:, : policy.state_size], torch.zeros_like(memory[:, :1]))
        action = policy.distribution(raw[:, 0]).mode()
        next_memory = torch.cat([state, torch.clamp(action, -1, 1)], -1) if policy.reads_previous_action else state
        return _decode(policy.actions, action, widest) | {NEXT_MEMORY: next_memory}


def _encode(inputs: Inputs, columns: dict[str, Tensor], widest: Widest) -> Tensor:
    flat = {name: column[..., None].flatten(1) for name, column in columns.items()}
    parts, start = [], 0
    for segment in inputs.segments:
        if segment.kind == "vector":
            stop = start + segment.size
            parts.append(_normalize(_numbers(segment, flat, widest), inputs.normalizer, slice(start, stop), widest))
            start = stop
        elif segment.kind == "image":
            parts.append(flat[segment.name].float() / 255)
        else:
            parts.append(_categories(segment, flat[segment.name]))
    return torch.cat(parts, -1)


def _numbers(segment: Segment, flat: dict[str, Tensor], widest: Widest) -> Tensor:
    """In the widest type until the mean is taken off, so that goals far from zero keep their detail."""
    values = _widen(flat[segment.name], widest)
    return values - _widen(flat[segment.minus], widest) if segment.minus else values


def _normalize(values: Tensor, normalizer: Normalizer, span: slice, widest: Widest) -> Tensor:
    centred = (values - torch.tensor(normalizer.mean[span].astype(widest))).float()
    scaled = centred * torch.tensor(normalizer.scale[span])
    return scaled.clamp(-LIMIT, LIMIT) if normalizer.count else scaled


def _categories(segment: Segment, column: Tensor) -> Tensor:
    assert segment.categories
    sizes = segment.categories.sizes
    ids = column.long() - torch.tensor(segment.categories.starts)
    if segment.kind == "tokens":
        return ids.float()
    owners = torch.tensor(np.repeat(np.arange(len(sizes)), sizes))
    choices = torch.tensor(np.concatenate([np.arange(size) for size in sizes]))
    return (ids.index_select(1, owners) == choices).float()


def _decode(actions: Actions, encoded: Tensor, widest: Widest) -> dict[str, Tensor]:
    if isinstance(actions, DiscreteActions):
        ids = torch.stack([group.argmax(-1) for group in encoded.split(actions.sizes, -1)], -1)
        pieces = zip(actions.parts, ids.split([len(part.sizes) for part in actions.parts], -1), strict=True)
        return {part.name: _shaped(piece + torch.tensor(part.starts), part.space) for part, piece in pieces}
    center, radius = (torch.tensor(vector.astype(widest)) for vector in (actions.center, actions.radius))
    values = center + radius * _widen(encoded, widest)
    columns, start = {}, 0
    for name, box in actions.leaves.items():
        piece, start = values[:, start : start + box.low.size], start + box.low.size
        low, high = (torch.tensor(bound.ravel().astype(widest)) for bound in (box.low, box.high))
        rounded = piece if box.low.dtype.kind == "f" else piece.round()
        columns[name] = _shaped(rounded.maximum(low).minimum(high), box)
    return columns | _decode(actions.scored, encoded[:, start:], widest) if actions.scored else columns


def _shaped(flat: Tensor, space: gymnasium.Space) -> Tensor:
    return flat.reshape(-1, *space.shape or ())


def _widen(values: Tensor, widest: Widest) -> Tensor:
    return values.to(getattr(torch, widest.__name__))
