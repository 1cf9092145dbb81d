"""Memory, sizes and the bounds of spaces."""

import numpy as np
import pytest
from gymnasium import spaces

from goalrl.errors import UsageError
from goalrl.goals.bounds import whole_number_bounds
from goalrl.replay import ReplayBuffer, RolloutQueue, SequenceBuffer, checks
from tests.replay.corridor import LINE, SPEC, assert_same


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "50000000\n"}),
        ("0::/jobs/7/step", {"jobs/7/memory.max": "50000000\n", "jobs/7/step/memory.max": "max\n"}),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": "50000000\n"}),
    ],
    ids=["a container", "a job", "version 1"],
)
def test_the_memory_limit_of_a_control_group_counts(groups, files, tmp_path, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(checks, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(checks, "CONTROL_GROUPS", tmp_path)
    assert checks.total_memory() == 50_000_000
    with pytest.raises(UsageError, match="Lower the capacity"):
        ReplayBuffer(SPEC, 10**6)
    with pytest.raises(UsageError, match="Lower the batch_size"):
        ReplayBuffer(SPEC, 9).ready(5 * 10**6)


@pytest.mark.parametrize("make", [RolloutQueue, lambda length: SequenceBuffer(length, 9)])
def test_streams_refuse_a_giant_window_or_batch(make):
    with pytest.raises(UsageError, match="length"):
        make(10**10)
    for method in (make(2).ready, make(2).sample):
        with pytest.raises(UsageError, match="batch_size"):
            method(10**10)


@pytest.mark.parametrize(
    ("space", "bounds"),
    [
        (spaces.Discrete(3, start=-1), (-1, 1)),
        (spaces.MultiDiscrete([2, 4], start=[1, 0]), ([1, 0], [2, 3])),
        (spaces.MultiBinary(2), ([0, 0], [1, 1])),
        (spaces.Box(0, 255, (1,), np.uint8), ([0], [255])),
        (LINE, None),
    ],
)
def test_the_bounds_of_whole_numbers(space, bounds):
    assert_same(whole_number_bounds(space), bounds)
