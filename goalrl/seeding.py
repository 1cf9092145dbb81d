"""Where networks, agents and buffers that were given no seed get theirs."""

import random
import sys

import numpy as np

from goalrl.settings import checked

_root = np.random.SeedSequence()


def set_seed(seed: int) -> None:
    """Seed everything built from now on, and the global generators of Python, NumPy and loaded frameworks."""
    global _root
    seed = checked("seed", seed, int, high=2**32 - 1)
    _root = np.random.SeedSequence(seed)
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def make_generator(seed: int | None = None) -> np.random.Generator:
    """A generator for one owner: from `seed`, or else the next one in the order that `set_seed` fixed."""
    return np.random.default_rng(_root.spawn(1)[0] if seed is None else seed)
