"""Paths, the form in which users hand over whole episodes, checked and packed into records."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import NamedTuple

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError
from goalrl.goals.bounds import whole_number_bounds
from goalrl.goals.evidence import Verdict
from goalrl.goals.fields import Goal, Info, count_rows, take_rows
from goalrl.replay.checks import check_finite
from goalrl.replay.store.layout import TransitionLayout
from goalrl.spaces.base import as_numbers, cast
from goalrl.spaces.batching import batch_columns
from goalrl.spaces.takeovers import read_takeover

REQUIRED_KEYS = ("observations", "actions", "terminals", "next_observations")
OPTIONAL_KEYS = ("rewards", "truncations", "infos", "policy_extras")


class JudgedStep(NamedTuple):
    verdict: Verdict
    info_fields: rows.Row


@dataclasses.dataclass
class Path:
    """Consecutive steps `[T]`."""

    before: np.ndarray
    """Records of each step's observation and action."""
    after: np.ndarray
    """Records of each step's reward and next observation."""
    terminals: list[bool]
    truncations: list[bool]
    infos: Sequence[Info]
    extras: Sequence[Info]
    has_rewards: bool = True
    judged: list[JudgedStep | None] = dataclasses.field(default_factory=list)
    """Filled in when the steps are assessed."""

    def __len__(self) -> int:
        return len(self.before)


def check_keys(path: object) -> Mapping[str, object]:
    if isinstance(path, str | os.PathLike):
        raise UsageError(f"A path is an episode, as a dict, and {path} is a file's name. Join several files into one.")
    if not isinstance(path, Mapping):
        raise UsageError(f"A path must be a dict with the keys {[*REQUIRED_KEYS, 'rewards']}, not {path!r:.80}.")
    if missing := [key for key in REQUIRED_KEYS if key not in path]:
        raise UsageError(f"The path has no {missing[0]!r}. Its keys are {list(path)}.")
    return path


def read_path(layout: TransitionLayout, given: object) -> Path:
    path = {key: plain(part) for key, part in check_keys(given).items() if key in (*REQUIRED_KEYS, *OPTIONAL_KEYS)}
    observations = _observations(layout, path, "observations")
    length = count_rows(observations)
    if not length:
        raise UsageError("The path has no steps.")
    before, after = np.zeros(length, layout.dtype), np.zeros(length, layout.dtype)
    _fill(before, observations, "observations")
    _fill(before, _actions(layout, path["actions"], length), "actions")
    _fill(after, _observations(layout, path, "next_observations"), "next_observations")
    has_rewards = path.get("rewards") is not None
    if has_rewards:
        after["reward"] = _per_step(path["rewards"], "rewards", length)
    terminals = _per_step(path["terminals"], "terminals", length).astype(bool).tolist()
    truncations = as_numbers(path.get("truncations", False), "truncations")
    if truncations.ndim == 0:
        truncations = np.append(np.zeros(length - 1), truncations)
    truncations = _per_step(truncations, "truncations", length).astype(bool)
    infos, extras = (_dicts(path.get(key), key, length) for key in ("infos", "policy_extras"))
    for record, info in zip(before, infos, strict=True) if any(infos) else ():
        for name, value in (read_takeover(layout.env_spec.action_space, info) or {}).items():
            record[name] = value
    return Path(before, after, terminals, truncations.tolist(), infos, extras, has_rewards)


def write_path(layout: TransitionLayout, path: Path) -> rows.State:
    """The dict that `read_path` takes."""
    observed, acted = layout.env_spec.observation_space, layout.env_spec.action_space
    before, after = ({name: records[name].copy() for name in layout.names} for records in (path.before, path.after))
    return {
        "observations": _unambiguous(rows.from_columns(observed, before, rows.observation_name(observed))),
        "actions": _unambiguous(rows.from_columns(acted, before, rows.ACTION)),
        "rewards": after["reward"],
        "terminals": np.array(path.terminals),
        "truncations": np.array(path.truncations),
        "next_observations": _unambiguous(rows.from_columns(observed, after, rows.observation_name(observed))),
        "infos": path.infos,
        **({"policy_extras": path.extras} if any(path.extras) else {}),
    }


def check_choices(layout: TransitionLayout, path: Path) -> None:
    """Refuse whole numbers outside their space. A buffer could store them, but no network could read them."""
    for records, leaves in ((path.before, layout.observations | layout.actions), (path.after, layout.observations)):
        for name, leaf in leaves.items():
            values, bounds = records[name], whole_number_bounds(leaf)
            if bounds and len(strays := values[(values < bounds[0]) | (values > bounds[1])]):
                raise UsageError(f"{name!r} holds {strays[0]}, outside {leaf}.")


def plain(value: object) -> object:
    """With dicts for mappings, lists for other sequences than tuples, and arrays for tensors."""
    if isinstance(value, np.ndarray | float | int | str | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, Sequence):
        return (getattr(value, "_make", tuple) if isinstance(value, tuple) else list)(map(plain, value))
    if hasattr(value, "detach") and hasattr(value, "numpy"):  # PyTorch's may need gradients, or lie on a GPU.
        return value.numpy(force=True)
    return value.numpy() if hasattr(value, "numpy") else value


def _unambiguous(batch: Goal) -> object:
    """With a list of tuples for each tuple of batches, which could be mistaken for one."""
    if isinstance(batch, dict):
        return {key: _unambiguous(part) for key, part in batch.items()}
    return [take_rows(batch, step) for step in range(count_rows(batch))] if isinstance(batch, tuple) else batch


def _observations(layout: TransitionLayout, path: Mapping[str, object], key: str) -> rows.Batch:
    space = layout.env_spec.observation_space
    try:
        return batch_columns(space, path[key], rows.observation_name(space))
    except UsageError as error:
        raise UsageError(f"In the path's {key}: {error}") from None


def _actions(layout: TransitionLayout, actions: object, length: int) -> rows.Batch:
    """Actions as given. A lone number will do for an action of one element, and the other way round."""
    space = layout.env_spec.action_space
    if rows.ACTION in layout.actions:
        actions, shape = as_numbers(actions, rows.ACTION), (length, *space.shape)
        if actions.size == np.prod(shape) and actions.shape[:1] == (length,):
            return {rows.ACTION: cast(actions.reshape(shape), space.dtype, rows.ACTION)}
    return batch_columns(space, actions, rows.ACTION)


def _fill(records: np.ndarray, columns: rows.Batch, key: str) -> None:
    for name, column in columns.items():
        if len(column) != len(records):
            raise UsageError(f"The path has {len(records)} observations but {len(column)} {key}.")
        check_finite(name, column, by_step=True)
        records[name] = column


def _per_step(values: object, key: str, length: int) -> np.ndarray:
    array = as_numbers(values, key)
    if array.shape not in ((length,), (length, 1)):
        raise UsageError(f"The path has {length} observations, but its {key} have shape {array.shape}.")
    check_finite(key, array, by_step=True)
    return array.reshape(length)


def _dicts(given: object, name: str, length: int) -> list[Info]:
    """A dict for each step, from a list of them or a dict of arrays."""
    if isinstance(given, Mapping):
        columns = {
            key: _dicts(part, name, length) if isinstance(part, Mapping) else part for key, part in given.items()
        }
        for key, column in columns.items():
            if not isinstance(column, Sized) or not getattr(column, "ndim", 1) or len(column) != length:
                raise UsageError(f"The path has {length} observations, so {name}[{key!r}] must have that length.")
        return [{key: column[step] for key, column in columns.items()} for step in range(length)]
    if given is None:
        return [{}] * length
    steps = list(given) if isinstance(given, Iterable) else []
    if len(steps) != length or not all(step is None or isinstance(step, Mapping) for step in steps):
        raise UsageError(f"The path's {name} must be {length} dicts, or a dict of arrays of that length.")
    return [step or {} for step in steps]
