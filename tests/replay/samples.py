"""A small buffer of each class. Stored pickles name this module."""

from pathlib import Path

from goalrl import replay
from tests.replay.corridor import SPEC, add_rows, row, sparse, walk

FIXTURES = Path(__file__).parents[1] / "fixtures" / "replay"


def with_cost(achieved, desired, info):
    return sparse(achieved, desired) - info.get("cost", 0)


MAKERS = {
    "ReplayBuffer": lambda: replay.ReplayBuffer(SPEC, 12, prioritized=True),
    "PathBuffer": lambda: replay.PathBuffer(12, SPEC),
    "HERReplayBuffer": lambda: replay.HERReplayBuffer(SPEC, 12, 1, with_cost, strategy="random"),
    "OnlineHERBuffer": lambda: replay.OnlineHERBuffer(SPEC, 12, 4, with_cost, focus=0.5, prioritized=True),
    "SequenceBuffer": lambda: replay.SequenceBuffer(3, 12, prioritized=True),
    "RolloutQueue": lambda: replay.RolloutQueue(3),
    "RingBuffer": lambda: replay.RingBuffer(12),
}


def feed(buffer, start):
    if isinstance(buffer, replay.RingBuffer):
        for position in range(start, start + 9):
            buffer.add(row(position) | {"pair": (1, 2)})
    else:
        add_rows(buffer, range(start, start + 9))


def draw(buffer, count=2):
    return buffer.get_records(count) if isinstance(buffer, replay.RingBuffer) else buffer.sample(count)


def sample_buffer(name):
    buffer = MAKERS[name]()
    if isinstance(buffer, replay.ReplayBuffer):
        buffer.add_demonstrations([walk([90, 91, 92], reward_fn=with_cost, infos=[{"cost": 0.5}, {}])])
    feed(buffer, 0)
    feed(buffer, 20)
    return buffer
