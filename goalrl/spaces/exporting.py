"""Spaces in other forms: akro's, and JSON."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from goalrl.errors import UsageError, require
from goalrl.rows import State
from goalrl.spaces.containers import Dict, Tuple, from_gym, make_discrete
from goalrl.spaces.leaves import Box, Discrete, Image, MultiBinary, MultiDiscrete


def to_akro(space: object) -> object:
    """The same space as akro's, with its dtypes and its order of keys. Needs the `akro` extra."""
    akro = require("akro", "akro")
    space = from_gym(space)
    if isinstance(space, Image):
        return akro.Image(space.shape)
    if isinstance(space, Box):
        return akro.Box(space.low, space.high, space.shape, space.dtype)
    if isinstance(space, Discrete):
        return akro.Discrete(int(space.n), start=int(space.start))
    # akro's containers convert what they are given, losing dtypes, so their parts are set afterwards.
    if isinstance(space, Dict):
        container = akro.Dict()
        container.spaces = OrderedDict((key, to_akro(part)) for key, part in space.items())
    elif isinstance(space, Tuple):
        container = akro.Tuple([])
        container.spaces = tuple(to_akro(part) for part in space.spaces)
    else:
        raise UsageError(f"akro has no space like {space}. Use a Tuple of Discrete spaces instead.")
    return container


def space_to_json(space: Any) -> State:
    """Describe one of our spaces in strict JSON values."""
    if isinstance(space, Dict):
        # Pairs, so that a writer that sorts keys cannot change the order.
        return {"kind": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    shape = [int(size) for size in space.shape]
    if isinstance(space, Image):
        return {"kind": "Image", "shape": shape}
    if isinstance(space, MultiBinary):
        return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Box):
        fields = {"kind": "Box", "shape": shape, "low": _pack(space.low), "high": _pack(space.high)}
    elif isinstance(space, Discrete):
        fields = {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
    else:
        fields = {"kind": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": _pack(space.start)}
    return {**fields, "dtype": space.dtype.name}


def space_from_json(data: State) -> gymnasium.Space:
    """Undo `space_to_json`."""
    match data["kind"]:
        case "Dict":
            return Dict([(key, space_from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return Tuple(space_from_json(part) for part in data["parts"])
        case "Image":
            return Image(data["shape"])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "Box":
            low, high = (_unpack(data[bound], data["shape"], data["dtype"]) for bound in ("low", "high"))
            return Box(low, high, tuple(data["shape"]), data["dtype"])
        case "Discrete":
            return make_discrete(data["n"], data["start"], data["dtype"])
        case "MultiDiscrete":
            start = _unpack(data["start"], np.shape(data["nvec"]), data["dtype"])
            return MultiDiscrete(data["nvec"], dtype=data["dtype"], start=start)
    raise UsageError(f"Unknown kind of space {data['kind']!r}. Upgrade goalrl to read it.")


def _pack(array: np.ndarray) -> float | str | list[float | str]:
    """One number if all are equal, else a flat list. JSON has no infinity, so that is written as text."""
    uniform = array.size > 0 and (array == array.flat[0]).all()
    numbers = array.ravel()[: 1 if uniform else None].tolist()
    items = [str(number) if np.isinf(number) else number for number in numbers]
    return items[0] if uniform else items


def _unpack(data: float | str | list[float | str], shape: Sequence[int], dtype: str) -> np.ndarray:
    items = data if isinstance(data, list) else [data]
    array = np.array([float(item) if isinstance(item, str) else item for item in items], dtype)
    return array.reshape(shape) if isinstance(data, list) else np.full(shape, array[0])
