"""The forms in which steps go in and come out."""

import copy
import multiprocessing

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from goalrl.errors import UsageError
from goalrl.replay import HERReplayBuffer, OnlineHERBuffer, PathBuffer, ReplayBuffer
from goalrl.replay.store.layout import bytes_per_transition
from goalrl.spec import EnvSpec
from tests.replay.corridor import (
    LINE,
    SPEC,
    add_rows,
    all_transitions,
    assert_same,
    filled,
    goal_spec,
    observe,
    outcomes,
    reached,
    row,
    snapshot,
    sparse,
    walk,
)

KEYS = {"observations", "actions", "rewards", "terminals", "next_observations"}
FORMS = {
    "list": list,
    "object array": np.array,
    "dict of arrays": lambda seen: {key: np.array([each[key] for each in seen]) for key in seen[0]},
    "flat": SPEC.observation_space.flatten_n,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(2,), (2, 1)])
@pytest.mark.parametrize("make", [lambda: PathBuffer(9, SPEC), lambda: filled(OnlineHERBuffer, replay_k=0)])
def test_every_form_of_a_path_is_taken_and_left_unchanged(make, form, shape):
    path = walk([0, 1, 2], 2, terminal=True)
    del path["infos"]
    path |= {key: FORMS[form](path[key]) for key in ("observations", "next_observations")}
    path |= {key: path[key].reshape(shape) for key in ("rewards", "terminals", "actions")}
    original, buffer = copy.deepcopy(path), make()
    buffer.add_path(path)
    np.testing.assert_equal(path, original)
    sample = buffer.sample_transitions(50)
    assert set(sample) == KEYS
    steps = {tuple(step) for step in np.concatenate([sample[key] for key in sorted(KEYS)], axis=1).tolist()}
    assert steps == {(0, 1, 2, 1, 0, 2, 0, -1, 0), (1, 2, 2, 2, 1, 2, 1, 0, 1)}


@pytest.mark.parametrize(
    ("space", "actions", "stored"),
    [
        (spaces.Box(-5, 5, (1,)), [7, -8], [[7], [-8]]),
        (spaces.Discrete(3), [[2], [9]], [[2], [9]]),
        (spaces.Dict(a=spaces.Discrete(3), b=LINE), [{"b": [0.5], "a": 2}] * 2, [[2, 0.5]] * 2),
    ],
)
def test_actions_are_stored_as_given(space, actions, stored):
    buffer = PathBuffer(9, goal_spec(action=space))
    buffer.add_path(walk([0, 1, 2]) | {"actions": actions})
    assert buffer.sample_path()["actions"].tolist() == stored


def test_path_buffer_gives_whole_paths_and_samples_uniformly():
    buffer = PathBuffer(capacity_in_transitions=5, env_spec=SPEC, seed=0)
    for positions in ([0, 1, 2, 3], [10, 11], [20, 21, 22]):
        buffer.add_path(walk(positions))
    assert buffer.n_transitions_stored == 5
    assert [path["actions"].ravel().tolist() for path in buffer.paths()] == [[1, 2], [10], [20, 21]]
    assert {tuple(buffer.sample_path()["actions"][:, 0]) for _ in range(30)} == {(10,), (20, 21)}
    _, counts = np.unique(buffer.sample_transitions(5000)["actions"], return_counts=True)
    assert counts == pytest.approx([1000] * 5, rel=0.1)
    buffer.clear()
    assert (buffer.n_transitions_stored, buffer.paths()) == (0, [])


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.parametrize(("replay_k", "transitions", "paths"), [(4, 6, 5), (0, 2, 1)])
def test_copies_are_paths_of_their_own(replay_k, transitions, paths, jumps):
    path = walk([0, 1, 2])
    path["observations"][1] = observe(5 if jumps else 1, -9)
    buffer = filled(HERReplayBuffer, path, replay_k=replay_k)
    assert isinstance(buffer, PathBuffer)
    stored, bounds = all_transitions(buffer), buffer._path_bounds(buffer._episodes.store.live_episodes())
    assert (buffer.n_transitions_stored, len(bounds)) == (transitions, paths)
    assert {key: column.shape[0] for key, column in stored.items()} == dict.fromkeys(KEYS, transitions)
    assert stored["observations"][-2:, 1].tolist() == [-9, -9]


def test_a_path_longer_than_the_buffer_leaves_its_end():
    buffer = filled(HERReplayBuffer, walk(range(20)), capacity=3, replay_k=4)
    assert buffer.sample_path()["actions"].tolist() == [[16], [17], [18]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: filled(HERReplayBuffer, replay_k=0.5), "replay_k"),
        (lambda: filled(HERReplayBuffer, replay_k=-1), "replay_k"),
        (lambda: filled(OnlineHERBuffer, replay_k=-1), "replay_k"),
        (lambda: filled(OnlineHERBuffer, focus=2), "focus"),
        (lambda: filled(OnlineHERBuffer, capacity=0), "capacity"),
        (lambda: filled(OnlineHERBuffer, capacity=10**13), r"needs [\d,.]+ GB"),
        (lambda: filled(OnlineHERBuffer, reward_fn=3), "reward_fn"),
        (lambda: filled(OnlineHERBuffer, reward_fn=None, terminal_fn=reached), "needs a reward_fn"),
        (lambda: filled(OnlineHERBuffer, spec=EnvSpec(LINE, LINE)), "use ReplayBuffer"),
        (lambda: filled(OnlineHERBuffer, spec=goal_spec(reward=LINE)), "'reward'"),
        (lambda: filled(OnlineHERBuffer, spec=goal_spec(leads_to_goal=LINE)), "'leads_to_goal'"),
        (lambda: filled(OnlineHERBuffer).ready(1e10), "batch_size .* to 10000000,"),
        (lambda: filled(OnlineHERBuffer, walk([0, 1])).sample(10**10), "batch_size .* to 10000000,"),
        (lambda: filled(OnlineHERBuffer).set_window(1e10), "length .* to 1000000,"),
        (lambda: filled(OnlineHERBuffer).sample(1), "nothing to sample"),
        (lambda: filled(OnlineHERBuffer).add(row(0), worker=-1), "worker"),
        (lambda: filled(OnlineHERBuffer).add(row(0) | {"action": np.zeros(2)}), "by its space 'action' has shape"),
        (lambda: filled(HERReplayBuffer).set_window(4), "OnlineHERBuffer"),
        (lambda: filled(HERReplayBuffer).set_window(2, recurrent=True), "OnlineHERBuffer"),
        (lambda: ReplayBuffer(SPEC, 9).add_path(walk([0, 1]) | {"rewards": None}), "rewards must be given"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_replay_k_may_be_a_fraction():
    goals = filled(OnlineHERBuffer, walk(range(5)), replay_k=0.25).sample(8000)["desired_goal"]
    assert np.mean(goals != -9) == pytest.approx(0.2, abs=0.02)


def test_the_oldest_transitions_go_first():
    buffer, seen = filled(OnlineHERBuffer, capacity=3), observe(0, 5)
    for pair in ([1, 2], [3, 4], [5, 6], [7, 8]):
        assert buffer.full == (pair[0] > 3)
        buffer.add_transitions(observation=[seen] * 2, action=pair, next_observation=[seen] * 2, terminal=[0, 0])
    assert set(buffer.sample_transitions(100)["actions"].ravel()) == {6, 7, 8}


def test_a_jump_or_a_truncation_opens_a_new_episode_and_workers_do_not_cross(kind):
    buffer = filled(kind)
    for start, worker, truncated in [(0, 0, 0), (1, 7, 0), (1, 0, 0), (5, 0, 0), (6, 0, 1), (7, 0, 0)]:
        steps = {"observation": observe(start, -9), "next_observation": observe(start + 1, -9)}
        buffer.add_transition(**steps, action=start, terminal=False, truncated=truncated, worker=worker)
    found = outcomes(buffer)
    assert {goal for start, goal in found if start in (0, 5)} == {-9, 1, 2, 6, 7}
    assert (found[0, -9], found[5, 6]) == ((-1, False), (0, False))
    batch = buffer.sample(200)
    assert (batch["action"][:, 0] == batch["observation"][:, 0]).all()


def test_a_batch_has_the_dtypes_of_the_spaces():
    action = spaces.Dict(turn=spaces.Discrete(3), push=spaces.Box(-1, 1, (2,)))
    buffer = ReplayBuffer(EnvSpec(spaces.Box(0, 255, (2, 2), np.uint8), action), 9)
    added = {"observation": np.ones((2, 2)), "action/turn": 1, "action/push": [0, 1], "reward": 2}
    assert not buffer.ready(1)
    for first in (True, False):
        buffer.add(added | {"is_first": first, "is_last": False, "is_terminal": False})
    assert buffer.ready(1)
    assert {key: (column.shape[2:], column.dtype) for key, column in buffer.sample(3).items()} == {
        "observation": ((2, 2), np.uint8),
        "action/turn": ((), np.int64),
        "action/push": ((2,), np.float32),
        "reward": ((), np.float32),
        "stepid": ((), np.int64),
        **dict.fromkeys(("is_first", "is_last", "is_terminal"), ((), bool)),
    }


def test_a_relabelled_window_stops_at_its_first_terminal():
    buffer = filled(OnlineHERBuffer, walk(range(6)), terminal_fn=reached)
    buffer.set_window(4)
    batch = buffer.sample(500)
    window = np.argmax((batch["observation"][:, 0, 0] == 0) & (batch["desired_goal"][:, 0, 0] == 2))
    assert batch["reward"][window].tolist() == [0, -1, 0, 0]
    assert batch["is_terminal"][window].tolist() == batch["is_last"][window].tolist() == [0, 0, 1, 1]


def test_a_recurrent_window_starts_with_its_episode_if_that_fits():
    buffer = filled(OnlineHERBuffer, walk([0, 1, 2, 3]), walk([10, 11, 12, 13, 14]))
    buffer.set_window(4, recurrent=True)
    batch = buffer.sample(500)
    assert set(batch["observation"][:, 0, 0]) == {0, 10, 11, 12, 13}
    assert (batch["desired_goal"] == batch["desired_goal"][:, :1]).all()


def test_focus_takes_its_share_whether_or_not_a_sample_is_relabelled():
    buffer = filled(OnlineHERBuffer, walk([0, 1] + [1] * 9), focus=0.5, replay_k=1)
    batch = buffer.sample(8000)
    moving, relabelled = batch["observation"][:, 0, 0] == 0, batch["desired_goal"][:, 0, 0] != -9
    assert [moving[relabelled].mean(), moving[~relabelled].mean()] == pytest.approx([0.55, 0.55], abs=0.03)


def test_priorities_work_with_hindsight_and_late_ones_are_ignored():
    buffer = filled(OnlineHERBuffer, walk([0, 1, 2, 3]), capacity=3, prioritized=True, importance_exponent=1)
    batch = buffer.sample(100)
    buffer.update(batch["stepid"], 1 + 2 * batch["observation"][:, 0, 0])
    drawn = buffer.sample(9000)
    starts = drawn["observation"][:, 0, 0]
    assert np.bincount(starts.astype(int)) == pytest.approx([1000, 3000, 5000], rel=0.1)
    assert drawn["weight"][:, 0] == pytest.approx(1 / (1 + 2 * starts))
    assert (drawn["reward"][:, 1] == sparse(drawn["achieved_goal"][:, 1], drawn["desired_goal"][:, 1])).all()
    buffer.add_path(walk([10, 11, 12, 13]))
    buffer.update(batch["stepid"], np.arange(100.0))
    assert (buffer.sample(100)["weight"] == 1).all()
    stepids = buffer.sample(1)["stepid"]
    before = snapshot(buffer)
    with pytest.raises(UsageError, match="finite"):
        buffer.update(stepids, [np.nan])
    assert_same(buffer.save(), before)


def test_a_fetch_transition_takes_little_more_than_its_data_and_memory_stays_flat():
    box = lambda size, dtype=np.float64: spaces.Box(-9, 9, (size,), dtype)  # noqa: E731
    observations = spaces.Dict(observation=box(25), achieved_goal=box(3), desired_goal=box(3))
    spec = EnvSpec(observations, box(4, np.float32), 50)
    buffer, sizes = OnlineHERBuffer(spec, 2000, 4, sparse, focus=0.5), []
    assert buffer.nbytes < 1000
    fixed = {"observation": np.zeros(25), "desired_goal": np.full(3, -9.0), "action": np.zeros(4)}
    for _ in range(120):
        for step in range(51):
            buffer.add(row(0, first=step == 0, last=step == 50) | fixed | {"achieved_goal": np.full(3, step)})
        sizes.append(buffer.nbytes / 2000)
    assert max(sizes) <= 301
    assert max(sizes[80:]) < 1.005 * min(sizes[40:])
    assert bytes_per_transition(spec) == pytest.approx(sizes[-1], rel=0.03)


def test_many_open_episodes_outgrow_the_table():
    buffer = filled(OnlineHERBuffer, capacity=2, prioritized=True)
    for worker in range(200):
        add_rows(buffer, [worker, worker + 1], worker, finish=False)
    assert set(outcomes(buffer)) == {(198, -9), (198, 199), (199, -9), (199, 200)}


def growth_from_a_nearly_empty_buffer():
    before = psutil.Process().memory_info().rss
    buffer = filled(OnlineHERBuffer, walk(range(9)), capacity=10**7, focus=0.5, prioritized=True)
    buffer.sample(9)
    return psutil.Process().memory_info().rss - before


def test_capacity_that_was_never_filled_is_not_resident():
    # In a fresh process, since memory that earlier tests freed may be handed out again, and cleared at once.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(growth_from_a_nearly_empty_buffer) < 40e6
