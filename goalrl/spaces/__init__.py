"""Gymnasium spaces that can flatten their values, with the methods that akro's have."""

from goalrl.spaces.containers import Dict, Tuple, from_gym
from goalrl.spaces.exporting import to_akro
from goalrl.spaces.leaves import Box, Discrete, Image, MultiBinary, MultiDiscrete

__all__ = ["Box", "Dict", "Discrete", "Image", "MultiBinary", "MultiDiscrete", "Tuple", "from_gym", "to_akro"]
