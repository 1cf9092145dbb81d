import numpy as np

from goalrl.spaces import Box, Dict, Discrete, Image, MultiBinary, MultiDiscrete, Tuple


def nested():
    return Dict(
        [
            ("z", Box(np.array([-np.inf, 0.1]), np.array([np.inf, np.inf]), dtype=np.float64)),
            ("goal", Dict(cell=Discrete(3, start=-1), picture=Image((2, 2, 3)))),
            ("pair", Tuple([MultiBinary(2), MultiDiscrete([2, 3], start=[1, 0])])),
        ]
    )


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


SPACES = [
    Box(-1, 1, (2, 3)),
    Box(-1, 1, (), np.float64),
    Box(0, 99, (3,), np.int32),
    Box(0, 1, (2,), bool),
    Image((4, 3)),
    Discrete(4, start=2),
    MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
    MultiBinary((2, 2)),
    Tuple([Discrete(2), Dict(a=Box(0, 1, (2,)))]),
    nested(),
]
