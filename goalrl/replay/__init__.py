"""Replay buffers, in NumPy alone."""

from goalrl.goals.strategies import ahead
from goalrl.replay.buffer import ReplayBuffer
from goalrl.replay.online_her import OnlineHERBuffer
from goalrl.replay.path_buffer import HERReplayBuffer, PathBuffer
from goalrl.replay.ring import RingBuffer
from goalrl.replay.rollouts import RolloutQueue
from goalrl.replay.sequences import SequenceBuffer

__all__ = [
    "HERReplayBuffer",
    "OnlineHERBuffer",
    "PathBuffer",
    "ReplayBuffer",
    "RingBuffer",
    "RolloutQueue",
    "SequenceBuffer",
    "ahead",
]

# Pickles name a class by its module, and this is the one that will not move.
for _name in __all__:
    globals()[_name].__module__ = __name__
