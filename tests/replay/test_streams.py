"""The buffers that need no env spec."""

import numpy as np
import pytest

from goalrl.errors import UsageError
from goalrl.replay import RingBuffer, RolloutQueue, SequenceBuffer
from goalrl.replay.store.priorities import SumTree


def counted(count, first=False):
    return {"count": count, "extra": np.full(2, 0.5), "is_first": first, "is_last": False, "log/x": 0}


@pytest.mark.parametrize("length", [1, 2, 5])
def test_sequences_are_consecutive_rows_of_one_worker(length):
    buffer = SequenceBuffer(length, 20, seed=0)
    assert not buffer.ready(1)
    for step in range(60):
        for worker in (3, 900):
            buffer.add(counted(worker * 100 + step, step % 7 == 0), worker)
    batch = buffer.sample(500)
    steps = batch["count"] % 100
    assert set(batch) == {"count", "extra", "is_first", "is_last", "stepid"}
    assert (np.diff(batch["count"]) == 1).all()
    assert set(batch["count"][:, -1]) == {*range(350, 360), *range(90050, 90060)}
    assert batch["is_first"][:, 0].all()
    assert (batch["is_first"] == (steps % 7 == 0))[:, 1:].all()
    assert (batch["is_last"] == (steps % 7 == 6)).all()


def test_prioritised_sequences_are_drawn_in_proportion_with_weights():
    buffer = SequenceBuffer(2, 9, prioritized=True, importance_exponent=0.5, seed=0)
    for step in range(4):
        buffer.add(counted(step))
    batch = buffer.sample(100)
    buffer.update(batch["stepid"], 4.0 ** batch["count"][:, 0])
    batch = buffer.sample(21_000)
    assert np.bincount(batch["count"][:, 0]) == pytest.approx([1000, 4000, 16_000], rel=0.1)
    assert batch["weight"][:, 0] == pytest.approx(0.5 ** batch["count"][:, 0])


def test_a_deep_sum_tree_draws_what_a_cumulative_sum_would():
    values = np.random.default_rng(0).integers(0, 3, 5000).astype(float)
    tree = SumTree(np.ones(5000))
    tree.set(np.arange(5000), values)
    expected = values.cumsum().searchsorted(np.random.default_rng(1).random(999) * values.sum(), side="right")
    assert (tree.draw(999, np.random.default_rng(1)) == expected).all()


def test_rollouts_give_each_step_once_in_windows_that_overlap_by_a_row():
    queue = RolloutQueue(3)
    for step in range(6):
        assert queue.ready(2) == (step > 2)
        for worker in (0, 40):
            queue.add(counted(worker + step, step in (0, 4)), worker)
    batch = queue.sample(4)
    assert batch["count"].tolist() == [[0, 1, 2], [40, 41, 42], [2, 3, 4], [42, 43, 44]]
    assert (batch["is_first"][2].tolist(), batch["is_last"][2].tolist()) == ([0, 0, 1], [0, 1, 0])
    assert batch["extra"].shape == (4, 3, 2)
    with pytest.raises(UsageError, match="0 windows"):
        queue.sample(1)


@pytest.mark.parametrize("buffer", [RolloutQueue(2), SequenceBuffer(2, 9)])
def test_not_a_number_is_refused(buffer):
    buffer.add(counted(0))
    with pytest.raises(UsageError, match="'extra'"):
        buffer.add(counted(1) | {"extra": np.array([0, np.nan])})
    buffer.add(counted(2))
    assert buffer.sample(1)["count"].tolist() == [[0, 2]]


@pytest.mark.parametrize("chunk", [1, 3, 11])
def test_a_ring_gives_the_latest_records_and_episodes_across_the_wrap(chunk):
    ring, ends = RingBuffer(8), [1, 2, 6, 9, 10, 21, 23, 27]
    for added in range(chunk, 34, chunk):
        steps = np.arange(added - chunk, added)
        ring.add_records({"state": {"pair": (steps, -steps)}, "terminals": np.isin(steps, ends)})
        for count in (1, 2, 20):
            assert ring.get_records(count)["state"]["pair"][0].tolist() == list(range(added))[-min(count, 8) :]
            spans = zip([-1, *ends], ends, strict=False)
            whole = [range(a + 1, b + 1) for a, b in spans if b < added and a + 1 >= added - 8]
            expected = [-step for episode in whole[-count:] for step in episode]
            assert ring.get_episodes(count)["state"]["pair"][1].tolist() == expected


def test_a_ring_refuses_a_record_of_another_layout():
    ring = RingBuffer(3)
    ring.add({"state": [1.0, 2.0]})
    with pytest.raises(UsageError, match="holds"):
        ring.add({"state": [1.0]})
    assert ring.get_records(3)["state"].tolist() == [[1, 2]]
