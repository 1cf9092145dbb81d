import io
import json
import multiprocessing
import operator
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from goalrl.errors import UsageError
from goalrl.replay import OnlineHERBuffer, ReplayBuffer
from goalrl.spec import EnvSpec
from tests.replay.corridor import (
    HER_BUFFERS,
    LINE,
    SPEC,
    Arm,
    add_rows,
    assert_same,
    dense,
    filled,
    outcomes,
    row,
    snapshot,
    sparse,
    walk,
)
from tests.replay.samples import FIXTURES, MAKERS, draw, feed, sample_buffer


def through_files(state, folder):
    """As a checkpoint hands it back: strict JSON, and read-only arrays mapped from files."""
    if isinstance(state, dict):
        return {key: through_files(value, folder) for key, value in state.items()}
    if not isinstance(state, np.ndarray):
        return json.loads(json.dumps(state, allow_nan=False))
    assert state.dtype.names is None
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, state, allow_pickle=False)
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize("name", MAKERS)
def test_a_loaded_buffer_goes_on_exactly_as_one_left_alone(name, tmp_path):
    alone, resumed = sample_buffer(name), MAKERS[name]()
    resumed.load(through_files(resumed.save(), tmp_path))
    draw(alone)
    resumed.load(through_files(alone.save(), tmp_path))
    for start in (40, 60, 80):
        batch = draw(alone)
        assert_same(draw(resumed), batch)
        for buffer in (alone, resumed):
            if "stepid" in batch:
                buffer.update(batch["stepid"], np.array([3.0, start]))
            feed(buffer, start)


def test_what_was_inferred_is_saved(tmp_path):
    flags = [{"success": False}, {"success": True}]
    parked = walk([0, 9.6, 9.8], 10, reward_fn=dense, terminal=True, infos=flags, costs=[-1, 0])
    alone, resumed = (filled(OnlineHERBuffer, parked, reward_fn=dense), filled(OnlineHERBuffer, reward_fn=dense))
    resumed.load(through_files(alone.save(), tmp_path))
    assert outcomes(resumed)[0, 9.8] == outcomes(alone)[0, 9.8] == (-1.2, True)


def test_loading_closes_open_episodes_and_keeps_the_next_sample(kind):
    alone, resumed = filled(kind), filled(kind)
    add_rows(alone, [0, 1, 2], finish=False)
    resumed.load(alone.save())
    assert_same(resumed.sample(50), alone.sample(50))
    for buffer in (alone, resumed):
        buffer.add(row(3))
    assert (alone.n_transitions_stored, resumed.n_transitions_stored) == (3, 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: ReplayBuffer(SPEC, 5).save(), "capacity is 5"),
        (lambda: ReplayBuffer(EnvSpec(LINE, LINE), 12).save(), "columns"),
        (lambda: ReplayBuffer(SPEC, 12).save(), "prioritized"),
        (lambda: MAKERS["RingBuffer"]().save(), "RingBuffer"),
        (lambda: MAKERS["ReplayBuffer"]().save() | {"version": 99}, "version 99"),
        (lambda: MAKERS["ReplayBuffer"]().save() | {"generator": {}}, "damaged"),
        (dict, "not a buffer's saved state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(state, message):
    buffer = sample_buffer("ReplayBuffer")
    before = snapshot(buffer)
    with pytest.raises(UsageError, match=message):
        buffer.load(state())
    assert_same(buffer.save(), before)


def test_saving_copies_nothing_large():
    buffer = ReplayBuffer(EnvSpec(spaces.Box(0, 1, (5000,), np.float64), LINE), 200)
    for _ in range(200):
        buffer.add(row(0) | {"observation": np.zeros(5000)})
    tracemalloc.start()
    buffer.save()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.01 * buffer.nbytes


def test_pickles_pass_to_a_spawned_process_and_give_the_same_sample():
    functions = (lambda achieved, desired, info: sparse(achieved, desired), Arm().compute_reward)
    buffers = [filled(kind, walk(range(6)), reward_fn=each) for kind in HER_BUFFERS for each in functions]
    buffers[0].set_window(3)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        samples = pool.map_async(operator.methodcaller("sample", 20), buffers).get(timeout=60)
    for buffer, sample in zip(buffers, samples, strict=True):
        assert_same(buffer.sample(20), sample)


class TestPickles:
    def test_only_filled_rows_are_held(self, kind):
        assert len(pickle.dumps(filled(kind, walk(range(6)), capacity=10**6, replay_k=1))) < 20_000

    @pytest.mark.parametrize("paths", [[], [walk(range(3))]])
    def test_a_forgotten_threshold_is_noticed(self, kind, paths):
        arm = Arm()
        arm.threshold = 0.6
        with pytest.raises(UsageError, match=r"would not load.*threshold"):
            pickle.dumps(filled(kind, *paths, reward_fn=arm.compute_reward))

    def test_the_data_of_a_pickle_whose_function_changed_still_opens(self, kind):
        with pytest.warns(UserWarning, match="only holds its data"):
            opened = pickle.loads((FIXTURES / f"{kind.__name__}-forgotten-threshold-v1.pickle").read_bytes())
        for misuse in (lambda: (opened.sample(9), opened.add_path(walk([0, 1]))), lambda: pickle.dumps(opened)):
            with pytest.raises(UsageError, match="only holds its data"):
                misuse()
        fresh = filled(kind, reward_fn=Arm(0.6).compute_reward)
        fresh.extend(opened)
        assert outcomes(fresh)[0, 1.55] == (0, False)

    def test_a_function_that_cannot_be_pickled_is_named(self, kind):
        lock = threading.Lock()
        with pytest.raises(UsageError, match=r"terminal_fn .*lambda.* cannot be pickled"):
            pickle.dumps(filled(kind, terminal_fn=lambda achieved, desired, info: lock.locked()))


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "goalrl.replay" or module.startswith("numpy")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", MAKERS)
def test_stored_pickles_still_open_and_name_only_public_classes(name):
    buffer = PublicNamesOnly(io.BytesIO((FIXTURES / f"{name}-v1.pickle").read_bytes())).load()
    stored, fresh = (draw(each, 2 if name == "RolloutQueue" else 500) for each in (buffer, sample_buffer(name)))
    for key in ("observation", "achieved_goal", "action"):
        assert_same(np.unique(stored[key], axis=0), np.unique(fresh[key], axis=0))
    feed(buffer, 40)
    assert_same(draw(PublicNamesOnly(io.BytesIO(pickle.dumps(buffer))).load()), draw(buffer))
