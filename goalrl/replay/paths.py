"""Paths, the form in which users hand over whole episodes, checked and packed into records."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from goalrl import rows
from goalrl.errors import UsageError, require
from goalrl.goals.fields import count_rows, take_rows
from goalrl.replay.checks import check_finite
from goalrl.replay.layout import TransitionLayout
from goalrl.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from goalrl.spaces.base import as_numbers, cast
from goalrl.spaces.batching import batch_columns

REQUIRED_KEYS = ("observations", "actions", "terminals", "next_observations")


@dataclasses.dataclass
class Path:
    """Consecutive steps `[T]`."""

    before: np.ndarray
    """Records of each step's observation and action."""
    after: np.ndarray
    """Records of each step's reward and next observation."""
    terminals: list[bool]
    truncations: list[bool]
    infos: list[Mapping[str, Any]]
    has_rewards: bool = True

    def __len__(self) -> int:
        return len(self.before)


def read_path(layout: TransitionLayout, path: Mapping[str, Any]) -> Path:
    if not isinstance(path, Mapping):
        raise UsageError(f"A path must be a dict with the keys {[*REQUIRED_KEYS, 'rewards']}, not {path!r:.80}.")
    if missing := [key for key in REQUIRED_KEYS if key not in path]:
        raise UsageError(f"The path has no {missing[0]!r}. Its keys are {list(path)}.")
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
    return Path(before, after, terminals, truncations.tolist(), _infos(path.get("infos"), length), has_rewards)


def check_choices(layout: TransitionLayout, path: Path) -> None:
    """Refuse whole numbers outside their space. A buffer could store them, but no network could read them."""
    low: Any
    high: Any
    for records, leaves in ((path.before, layout.observations | layout.actions), (path.after, layout.observations)):
        for name, leaf in leaves.items():
            if isinstance(leaf, Discrete | MultiDiscrete):
                low, high = leaf.start, leaf.start + (leaf.n if isinstance(leaf, Discrete) else leaf.nvec) - 1
            elif isinstance(leaf, MultiBinary):
                low, high = 0, 1
            elif isinstance(leaf, Box) and np.issubdtype(leaf.dtype, np.integer):  # Token ids, for one.
                low, high = leaf.low, leaf.high
            else:
                continue
            if len(strays := records[name][(records[name] < low) | (records[name] > high)]):
                raise UsageError(f"{name!r} holds {strays[0]}, outside {leaf}.")


def demonstration_paths(source: Any) -> Iterable[Any]:
    """The paths of a list of them, a Minari dataset, or the id of one on this machine."""
    if isinstance(source, str):
        try:
            source = require("minari", "minari").load_dataset(source, download=False)
        except FileNotFoundError:
            raise UsageError(
                f"There is no Minari dataset {source!r} on this machine. `minari list local` shows those "
                f"that are, and `minari download {source}` fetches a public one."
            ) from None
    if hasattr(source, "iterate_episodes"):
        return _minari_paths(source)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(
            f"Demonstrations must be a list of paths or a Minari dataset or id, not {type(source).__name__}."
        )
    return source


def _minari_paths(dataset: Any) -> Iterator[dict[str, Any]]:
    for episode in dataset.iterate_episodes():
        yield {
            "observations": take_rows(episode.observations, slice(-1)),
            "next_observations": take_rows(episode.observations, slice(1, None)),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            # Minari puts the reset's info first, if it has one.
            "infos": take_rows(episode.infos or {}, slice(-len(episode.rewards), None)),
        }


def _observations(layout: TransitionLayout, path: Mapping[str, Any], key: str) -> rows.Batch:
    space = layout.env_spec.observation_space
    try:
        return batch_columns(space, path[key], rows.observation_name(space))
    except UsageError as error:
        raise UsageError(f"In the path's {key}: {error}") from None


def _actions(layout: TransitionLayout, actions: Any, length: int) -> rows.Batch:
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


def _per_step(values: Any, key: str, length: int) -> np.ndarray:
    array = as_numbers(values, key)
    if array.shape not in ((length,), (length, 1)):
        raise UsageError(f"The path has {length} observations, but its {key} have shape {array.shape}.")
    check_finite(key, array, by_step=True)
    return array.reshape(length)


def _infos(infos: Any, length: int) -> list[Mapping[str, Any]]:
    if infos is None:
        return [{}] * length
    if isinstance(infos, Mapping):
        return _split_infos(infos, length)
    if len(infos) != length or not all(info is None or isinstance(info, Mapping) for info in infos):
        raise UsageError(f"The path's infos must be {length} dicts, or a dict of arrays of that length.")
    return [info or {} for info in infos]


def _split_infos(infos: Mapping[str, Any], length: int) -> list[Any]:
    columns = {}
    for key, column in infos.items():
        columns[key] = _split_infos(column, length) if isinstance(column, Mapping) else column
        if not hasattr(column, "__len__") or len(columns[key]) != length:
            raise UsageError(f"The path has {length} observations, so infos[{key!r}] must have that length.")
    return [{key: column[step] for key, column in columns.items()} for step in range(length)]
