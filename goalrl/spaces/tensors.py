"""Handing a vector env its actions as the kind of tensor in which it gives its observations."""

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Mapping

import numpy as np
from gymnasium.vector import VectorEnv

from goalrl.trees import leaves, map_leaves


@dataclasses.dataclass
class _Taste:
    convert: Callable[[np.ndarray], object] | None
    is_proven: bool = False


_TASTES: dict[int, _Taste] = {}
"""By the id of each living env, which need not be hashable."""


def notice_tensors(env: VectorEnv, observation: object) -> None:
    """Those of PyTorch, or of a library with the array API such as JAX, and their device."""
    if id(env) in _TASTES:
        return
    like = next(leaves(dict(observation) if isinstance(observation, Mapping) else observation))
    torch, library = sys.modules.get("torch"), None
    if torch and isinstance(like, torch.Tensor):
        library = torch
    elif hasattr(like, "__array_namespace__") and not isinstance(like, np.ndarray):
        library = like.__array_namespace__()
    _TASTES[id(env)] = _Taste(functools.partial(library.asarray, device=like.device) if library else None)
    weakref.finalize(env, _TASTES.pop, id(env))


def step_in_kind(env: VectorEnv, actions: object) -> object:
    if not (taste := _TASTES.get(id(env))) or not taste.convert:
        return env.step(actions)
    try:
        given = env.step(map_leaves(taste.convert, actions))
    except (TypeError, AttributeError):
        if taste.is_proven:
            raise
        given, taste.convert = env.step(actions), None  # It gives tensors, but wants NumPy's arrays.
    taste.is_proven = True
    return given
