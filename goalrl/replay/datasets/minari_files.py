"""Minari datasets on this machine. Nothing is downloaded, and the env that one names is never made."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from goalrl import rows, spaces
from goalrl.errors import UsageError, require
from goalrl.goals.fields import SUCCESS_KEYS, Info, is_goal_space, take_rows
from goalrl.replay.datasets.episodes import PathList
from goalrl.replay.datasets.hdf5_files import opened, read_array
from goalrl.replay.datasets.recording import Block, EpisodeError, joined
from goalrl.replay.datasets.table import first_bytes
from goalrl.replay.store.layout import TransitionLayout
from goalrl.spec import EnvSpec

if TYPE_CHECKING:
    import h5py
    import minari


def minari_folder(dataset_id: str) -> Path:
    return Path(require("minari.storage", "minari").get_dataset_path(dataset_id))


def open_minari(folder: Path, name: str) -> "MinariEpisodes":
    """`folder` is the one that holds `metadata.json`."""
    library = require("minari", "minari")
    try:
        metadata = library.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if metadata.get("data_format", "hdf5") != "hdf5":
            require("pyarrow", "parquet")
        else:
            first_bytes(folder / "main_data.hdf5")
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError(
                "it does not state its spaces, and Minari would run the env that it names to find them. "
                "If you trust it, pass minari.load_dataset(...) itself"
            )
        return MinariEpisodes(library.MinariDataset(folder), name)
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AssertionError, AttributeError) as error:
        raise UsageError(f"Cannot open the Minari dataset {name}: {error}.") from None


class MinariEpisodes(PathList):
    declares_spaces = True

    def __init__(self, dataset: "minari.MinariDataset", name: str | None = None) -> None:
        self._dataset, self._paths = dataset, self
        self.episodes, self.steps = dataset.total_episodes, int(dataset.total_steps)
        self.name = name or f"<{self.episodes} episodes>"

    def __iter__(self) -> Iterator[dict[str, object]]:
        return map(minari_path, self._dataset.iterate_episodes())

    def spec(self) -> EnvSpec:
        limit = getattr(self._dataset.env_spec, "max_episode_steps", None)
        return EnvSpec(self._dataset.observation_space, self._dataset.action_space, limit)

    def blocks(self, layout: TransitionLayout) -> Iterator[Block]:
        spec, path = self.spec(), Path(self._dataset.storage.data_path) / "main_data.hdf5"
        groups = {"observations": spec.observation_space, "actions": spec.action_space}
        names = {"observations": rows.observation_name(spec.observation_space), "actions": rows.ACTION}
        places = {}
        for group, space in groups.items():
            for name, route, leaf in rows.leaf_routes(space, names[group]):
                places[name] = "/".join([group, *(f"_index_{key}" if isinstance(key, int) else key for key in route)])
                if isinstance(leaf, spaces.Image) or not path.is_file():  # Minari knows how these are coded.
                    return super().blocks(layout)
        return joined(self._read_hdf5(path, places))

    def _own_layout(self, layout: TransitionLayout) -> TransitionLayout:
        spec = self.spec()
        lacks_goals = is_goal_space(layout.env_spec.observation_space) and not is_goal_space(spec.observation_space)
        return TransitionLayout(spec) if lacks_goals else layout

    def _read_hdf5(self, path: Path, places: Mapping[str, str]) -> Iterator[Block]:
        with opened(path, rdcc_nbytes=0) as file:
            numbers = [int(number) for number in self._dataset.episode_indices]
            flag = next((f"infos/{key}" for key in SUCCESS_KEYS if f"episode_{numbers[0]}/infos/{key}" in file), None)
            for number in numbers:
                yield _episode(file, number, places, flag)


def _episode(file: "h5py.File", number: int, places: Mapping[str, str], flag: str | None) -> Block:
    def read(place: str) -> np.ndarray:
        try:
            return read_array(file, f"episode_{number}/{place}", np.dtype(float))
        except (KeyError, OSError, TypeError):
            raise EpisodeError(number, f"Its array {place!r} is missing, or holds no numbers.") from None

    rewards, terminals = read("rewards").ravel(), read("terminations").ravel()
    steps, columns = len(rewards), {name: read(place) for name, place in places.items()}
    lengths = {places[name]: len(column) for name, column in columns.items()} | {"terminations": len(terminals)}
    if not steps or any(length != steps + place.startswith("observations") for place, length in lengths.items()):
        raise EpisodeError(
            number,
            f"It has {steps} rewards and the lengths {lengths}. Each step needs one of each, and the reset's too.",
        )
    for name, column in columns.items():
        if len(column) == steps:
            columns[name] = np.concatenate([column, column[-1:]])
    columns["reward"], flags = np.concatenate([[0.0], rewards]), None
    if flag:
        try:
            if len(given := read(flag)) - steps in (0, 1):
                flags = np.zeros(steps + 1, np.int8)
                flags[1:] = 2 * given[-steps:].reshape(steps, -1).all(axis=1) - 1
        except EpisodeError:
            flags = None
    block = Block(columns, np.array([steps + 1]), terminals[-1:] != 0, np.array([number]), flags)
    return _cut(block, np.flatnonzero(terminals[:-1]) + 1) if terminals[:-1].any() else block


def _cut(block: Block, endings: np.ndarray) -> Block:
    """An episode that goes on after its task has ended, as several. The rows at the `endings` stand twice."""
    taken = np.insert(np.arange(block.lengths[0]), endings, endings)
    lengths = np.diff([0, *endings, block.lengths[0] - 1]) + 1
    terminal, flags = np.append(np.ones(len(endings), bool), block.terminal), block.flags
    numbers = block.numbers.repeat(len(lengths))
    return Block(take_rows(block.columns, taken), lengths, terminal, numbers, None if flags is None else flags[taken])


def minari_path(episode: "minari.EpisodeData") -> dict[str, object]:
    return {
        "observations": take_rows(episode.observations, slice(-1)),
        "next_observations": take_rows(episode.observations, slice(1, None)),
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminals": episode.terminations,
        "infos": dict(_infos(episode.infos or {}, len(episode.rewards))),
    }


def _infos(infos: Info, length: int) -> Iterator[tuple[str, object]]:
    """The fields with a value for each step, after the reset's if that is there. Others belong to no step."""
    for key, column in infos.items():
        if isinstance(column, Mapping):
            yield key, dict(_infos(column, length))
        elif isinstance(column, list | np.ndarray) and getattr(column, "ndim", True) and len(column) - length in (0, 1):
            yield key, column[-length:]
