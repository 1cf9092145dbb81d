"""Reading episodes back, merging buffers, and the forms that a path may take."""

import collections

import numpy as np
import pytest
from gymnasium import spaces

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer, PathBuffer, ReplayBuffer, RingBuffer
from goalrl.spec import EnvSpec
from tests.replay.corridor import (
    LINE,
    SPEC,
    add_rows,
    assert_same,
    dense,
    filled,
    goal_spec,
    outcomes,
    row,
    snapshot,
    sparse,
    walk,
)

pytestmark = pytest.mark.usefixtures("no_other_warnings")


def with_cost(achieved, desired, info):
    return sparse(achieved, desired) - info["contact"]["cost"]


def test_paths_are_copies_of_what_is_left_oldest_first():
    buffer = ReplayBuffer(SPEC, 5)
    assert buffer.paths() == []
    buffer.add_path(walk([0, 1, 2, 3], terminal=True))
    buffer.add(row(20, first=True) | {"value": 0.5}, 1)
    add_rows(buffer, [10, 11, 12])
    buffer.add(row(21), 1)
    buffer.paths()[0]["actions"][:] = 99
    paths = buffer.paths()
    assert [path["actions"].ravel().tolist() for path in paths] == [[1, 2], [20], [10, 11]]
    assert [path["next_observations"]["observation"].ravel().tolist() for path in paths] == [[2, 3], [21], [11, 12]]
    assert [path["terminals"].tolist() for path in paths] == [[False, True], [False], [False, False]]
    assert [path["truncations"].tolist() for path in paths] == [[False, False], [True], [False, True]]
    assert paths[1]["policy_extras"] == [{"value": 0.5}]
    merged = PathBuffer(9, SPEC)
    merged.extend(buffer)
    assert_same(merged.paths(), paths)


def test_paths_of_nested_tuples_go_back_in():
    pair = spaces.Tuple([spaces.Tuple([LINE, spaces.Discrete(3)])] * 2)
    buffer = ReplayBuffer(EnvSpec(pair, spaces.Dict(arm=LINE, grip=spaces.Discrete(2))), 9)
    seen = [((np.array([n]), n), (np.array([-n]), 2 - n)) for n in range(3)]
    actions = {"arm": [[0.5], [1.5]], "grip": [1, 0]}
    buffer.add_transitions(
        observation=seen[:2], action=actions, next_observation=seen[1:], terminal=[0, 1], reward=[1, 2]
    )
    buffer.extend(buffer)
    first, second = buffer.paths()
    assert_same(first, second)
    assert_same((first["observations"], first["actions"], first["rewards"]), (seen[:2], actions, [1, 2]))


def test_extend_brings_the_infos_that_rewards_need_and_marks_demonstrations(kind):
    infos = [{"contact": {"cost": cost}} for cost in (0.25, 2)]
    other, merged = filled(kind, reward_fn=with_cost), filled(kind, reward_fn=with_cost)
    other.add_demonstrations([walk([0, 1, 2], reward_fn=with_cost, infos=infos)])
    merged.add_path(walk([7, 8, 9], reward_fn=with_cost, infos=infos))
    merged.extend(other)
    assert [path["infos"] for path in merged.paths()] == [infos, infos]
    assert [outcomes(merged)[0, goal][0] for goal in (1, 2)] == [-0.25, -1.25]
    batch = merged.sample(200)
    assert_same(batch["is_demo"][:, 0], batch["observation"][:, 0, 0] < 7)


def test_extend_brings_the_flags_that_tell_successes_from_crashes(kind):
    parked = walk([0, 9.6, 9.8], 10, reward_fn=dense, terminal=True, infos=[{"success": False}, {"success": True}])
    merged = filled(kind, reward_fn=dense)
    merged.extend(filled(kind, parked, reward_fn=dense))
    assert (outcomes(merged)[0, 9.8], outcomes(merged)[0, 10]) == ((-0.2, True), (-0.4, False))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: ReplayBuffer(goal_spec(more=LINE), 9), "observation_space"),
        (lambda: ReplayBuffer(goal_spec(action=spaces.Box(-1, 1, (1,), np.float64)), 9), "action_space"),
        (lambda: RingBuffer(9), "not a RingBuffer"),
        (lambda: filled(OnlineHERBuffer, walk([0, 1])), "episode 0 .*contact"),
    ],
)
def test_a_buffer_that_does_not_fit_changes_nothing(kind, other, message):
    buffer = filled(kind, walk([0, 1], infos=[{"contact": {"cost": 0}}]), reward_fn=with_cost)
    before = snapshot(buffer)
    with pytest.raises(UsageError, match=message):
        buffer.extend(other())
    assert_same(buffer.save(), before)


def torch_tensor(array):
    import torch

    return torch.tensor(array, requires_grad=array.dtype.kind == "f")


def tf_tensor(array):
    import tensorflow as tf

    return tf.constant(array)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", [torch_tensor, tf_tensor, collections.deque, lambda array: collections.UserList(array.tolist())]
)
def test_tensors_and_any_sequence_stand_for_arrays(form):
    def converted(value):
        return (
            collections.UserDict({key: converted(value[key]) for key in value})
            if isinstance(value, dict)
            else form(value)
        )

    plain = filled(OnlineHERBuffer, reward_fn=with_cost)
    plain.add_path(walk([0, 1, 2], reward_fn=with_cost, infos=[{"contact": {"cost": 0.5}}] * 2))
    (path,) = plain.paths()
    given = filled(OnlineHERBuffer, reward_fn=with_cost)
    given.add_demonstrations(collections.deque([converted(path | {"infos": {"contact": {"cost": np.full(2, 0.5)}}})]))
    assert_same(given.paths(), [path])
