import json
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from numpy.lib import format as npy

import goalrl
from goalrl.errors import UsageError
from goalrl.replay import HERReplayBuffer, OnlineHERBuffer, ReplayBuffer
from goalrl.replay.datasets.buffer import DatasetBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.spec import EnvSpec
from tests.datasets.logs import KEYS, MOVES, PLANE, TINY, Plane, as_arrays, as_file, as_minari, as_paths, near, walks
from tests.replay import corridor

SPEC = EnvSpec(Dict(dict.fromkeys(KEYS, PLANE)), MOVES)
FORMS = {
    "paths": lambda episodes, folder: as_paths(episodes),
    "file": as_file,
    "minari": lambda episodes, folder: as_minari(episodes),
}


def refused(dataset, message, **settings):
    with pytest.raises(UsageError, match=message):
        goalrl.train(dataset=dataset, **TINY | settings)


def held(buffer):
    return [{key: path[key] for key in ("observations", "next_observations", "actions")} for path in buffer.paths()]


@pytest.mark.parametrize("goals", [True, False])
@pytest.mark.parametrize("kind", [OnlineHERBuffer, HERReplayBuffer])
def test_every_form_gives_the_same_episodes(tmp_path, monkeypatch, goals, kind):
    monkeypatch.setattr("goalrl.replay.datasets.log.BLOCK_BYTES", 300)
    paths = as_paths(walks(goals=goals))
    own = ReplayBuffer(SPEC if goals else EnvSpec(PLANE, MOVES), 100)
    for path in paths:
        own.add_path(path)
    as_minari(walks(goals=goals))
    for source in (paths, iter(paths), own, as_file(walks(goals=goals), tmp_path), "plane-v0"):
        buffer = kind(SPEC, 1000, 1, near)
        buffer.add_demonstrations(source)
        for path, (seen, actions) in zip(buffer.paths(), walks(goals=True), strict=True):
            places, goal = seen["observation"], seen["observation"][3 if goals else -1]
            np.testing.assert_equal(path["actions"], actions)
            np.testing.assert_equal(path["observations"]["observation"], places[:-1])
            np.testing.assert_equal(path["next_observations"]["achieved_goal"], places[1:])
            assert (path["observations"]["desired_goal"] == goal).all()
            np.testing.assert_equal(path["rewards"], near(places[1:], goal))


@pytest.mark.filterwarnings("ignore:Episodes end")
@pytest.mark.parametrize("prioritized", [True, False])
def test_loading_in_bulk_stores_what_single_steps_do(prioritized):
    walk = corridor.walk
    one, other = walk([0, 1, 2]), walk([7, 8, 8])
    paths = [
        walk([0, 1, 1, 4, 4, 4], 4, infos=[{"is_success": step > 1} for step in range(5)]),
        walk([0, 1, 2], 2, terminal=True),
        walk([5, 3, 1], 9, terminal=True),
        walk([0, 1, 2, 3], [9, 9, 2, 2]),
        {key: [*one[key], *other[key]] for key in one if key != "infos"},
    ]
    bulk, single = (
        corridor.filled(OnlineHERBuffer, walk([9, 8]), focus=0.5, prioritized=prioritized) for _ in range(2)
    )
    bulk._add_dataset(open_recording(paths))
    with single._played.recording():
        for path in paths:
            single.add_path(path)
    for buffer in (bulk, single):
        corridor.add_rows(buffer, [3, 4, 5])
    states = [buffer.save()["experience"] for buffer in (bulk, single)]
    for part in ("costs", "flags"):
        corridor.assert_same(*(state["hindsight"][part] for state in states))
    corridor.assert_same(*(state["hindsight"]["judge"]["evidence"] for state in states))
    corridor.assert_same(*(state["shown_late"] for state in states))
    for field in ("crashed", "joined", "focus_end"):
        np.testing.assert_allclose(*(state["store"]["episodes"][field] for state in states), rtol=1e-5)
    corridor.assert_same(bulk.sample(300), single.sample(300))


def test_a_minari_episode_is_cut_where_its_task_ended():
    buffer = OnlineHERBuffer(SPEC, 100, 1, near)
    buffer.add_demonstrations(as_minari(walks(1, goals=True), ended=[2]))
    first, second = buffer.paths()
    assert (first["terminals"].tolist(), second["terminals"].tolist()) == ([False, False, True], [False] * 3)
    assert first["infos"][-1] == {"is_success": True}


def scaled(achieved, desired, info):
    """Asking the info makes a dataset load step by step."""
    return near(achieved, desired) * info.get("scale", 1)


@pytest.mark.parametrize("reward_fn", [near, scaled])
def test_with_a_reward_function_an_observation_still_stands_for_its_achieved_goal(reward_fn):
    paths = as_paths(walks())
    buffer = DatasetBuffer.of(open_recording(paths), SPEC, reward_fn, replay_k=0)
    table = buffer._episodes.store.table
    assert np.shares_memory(table["observation"], table["achieved_goal"])
    for path, stored in zip(paths, pickle.loads(pickle.dumps(buffer)).paths(), strict=True):
        for key in ("observation", "achieved_goal"):
            np.testing.assert_equal(stored["observations"][key], path["observations"])
        assert (stored["observations"]["desired_goal"] == path["next_observations"][-1]).all()
    batch = buffer.sample(100)
    np.testing.assert_equal(batch["reward"][:, 1], near(batch["observation"][:, 1], batch["desired_goal"][:, 0]))


def test_a_file_loads_in_under_two_and_a_half_times_its_bytes(tmp_path):
    generator, count = np.random.default_rng(0), 1_000_000
    arrays = {key: generator.random((count, 2), np.float32) for key in ("observations", "actions")}
    np.savez(tmp_path / "log.npz", **arrays, terminals=np.arange(count) % 200 == 199)
    tracemalloc.start()
    buffer = DatasetBuffer.of(open_recording(tmp_path / "log.npz"), SPEC, None, replay_k=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 17 * count
    batch = buffer.sample(500)
    rows = batch["stepid"][:, 0]
    np.testing.assert_equal(batch["observation"][:, 1], arrays["observations"][rows + 1])
    np.testing.assert_equal(batch["achieved_goal"], batch["observation"])
    met = (batch["desired_goal"][:, 1] == batch["achieved_goal"][:, 1]).all(axis=1)
    assert 0 < met.sum() < 100
    np.testing.assert_equal(batch["reward"][:, 1], met - 1.0)


def test_the_headers_of_a_minari_file_do_not_pile_up_in_memory(monkeypatch):
    dataset, held_bytes, close = as_minari(walks(80, goals=True)), [], h5py.File.close
    recording = open_recording(dataset)
    monkeypatch.setattr(h5py.File, "close", lambda file: (held_bytes.append(file.id.get_mdc_size()[2]), close(file)))
    assert DatasetBuffer.of(recording, SPEC, None, replay_k=4).n_transitions_stored == 480
    assert 0 < max(held_bytes) < 200_000


def test_arrays_as_people_save_them_give_the_same_episodes(tmp_path):
    arrays = as_arrays(walks())
    variants = [
        {"observations": np.asfortranarray(arrays["observations"]), "qpos": np.array([{}])},
        {"terminals": arrays["terminals"].astype(">f4")[:, None], "actions": arrays["actions"].astype(float)},
        {"terminals": np.zeros(28), "timeouts": np.append(arrays["terminals"][:-1], False)},
        {"terminals": np.arange(28) == 6, "terminations": np.arange(28) == 13, "dones": np.arange(28) == 20},
    ]
    expected = held(goalrl.train(dataset=as_paths(walks()), **TINY).replay)
    for variant in variants:
        np.savez(tmp_path / "log.npz", **arrays | variant)
        replay = goalrl.train(dataset=tmp_path / "log.npz", **TINY).replay
        np.testing.assert_equal(held(replay), expected)
    np.testing.assert_equal(pickle.loads(pickle.dumps(replay)).sample(5)["action"], replay.sample(5)["action"])


def test_observations_are_kept_beside_an_achieved_goal(tmp_path):
    arrays = as_arrays(walks())
    np.savez(tmp_path / "log.npz", **arrays, **{"observations/achieved_goal": arrays["observations"][:, :1]})
    seen = held(goalrl.train(dataset=tmp_path / "log.npz", **TINY).replay)[0]["observations"]
    np.testing.assert_equal(seen["observation"], arrays["observations"][:6])
    np.testing.assert_equal(seen["achieved_goal"], arrays["observations"][:6, :1])


def test_actions_lie_within_the_bounds_that_were_guessed_from_them(tmp_path):
    episodes = [(seen, np.c_[1000.1 + actions.astype(float) / 100, [0.1] * 6]) for seen, actions in walks()]
    assert goalrl.train(dataset=as_file(episodes, tmp_path), **TINY).replay.n_transitions_stored == 24


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("part", "value", "message"), [(0, np.nan, "NaN"), (1, np.inf, "infinity")])
def test_a_bad_number_is_named_with_its_episode_and_step(tmp_path, form, part, value, message):
    episodes = list(walks())
    episodes[2][part][4, 1] = value
    dataset = FORMS[form](episodes, tmp_path)
    refused(dataset, f"Episode 2 (?=.*step 4).*{message}", eval_env=Plane, logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["observation_space", "action_space"])
def test_spaces_that_differ_from_the_envs_are_named(tmp_path, form, name):
    env = Plane()
    setattr(env, name, Box(-1, 1, (3,)))
    refused(FORMS[form](walks(), tmp_path), f"Episode 0 .*{name[:6]}", eval_env=env)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": None}, "no actions under a usual name"),
        ({"terminals": None}, "no episode ends under a usual name"),
        ({"actions": np.zeros((27, 2))}, "unequal lengths.*'actions': 27"),
        ({"terminals": np.ones(28)}, "holds no step"),
        ({"terminals": np.full(28, np.nan)}, "true or false"),
        ({"observations": np.array([{"joints": 1}] * 28)}, "could run code"),
        ({"actions": np.zeros((28, 0))}, "rows hold nothing"),
        ({"observations/desired_goal": np.zeros((28, 2))}, "no 'achieved_goal'"),
        ({"observations/observation": np.zeros((28, 2))}, "Keep one"),
        ({"terminals": np.zeros((28, 5))}, "one number in a row"),
    ],
)
def test_a_malformed_file_is_refused(tmp_path, change, message):
    arrays = {key: array for key, array in (as_arrays(walks()) | change).items() if array is not None}
    np.savez(tmp_path / "log.npz", **arrays)
    refused(tmp_path / "log.npz", message)


def test_malformed_paths_and_minari_episodes_are_named():
    paths = as_paths(walks())
    refused([*paths[:3], paths[3] | {"actions": np.zeros((5, 2))}], "Episode 3 .*6 observations but 5 actions")
    refused([paths[0], {"observations": paths[1]["observations"]}], "Episode 1 .*no 'actions'")
    refused([], "no episodes")
    episodes = list(walks())
    episodes[1] = episodes[1][0], episodes[1][1][:-1]
    refused(as_minari(episodes), "Episode 1 .*lengths")


def test_what_is_no_dataset_is_refused(tmp_path):
    path = as_file(walks(), tmp_path)
    path.write_bytes(path.read_bytes()[:-40])
    refused(path, "Cannot read")
    refused(tmp_path / "other.npz", "no file")
    refused("pointmaze-large-stitch-v0", "download_datasets")
    refused(tmp_path, "no LeRobot or Minari dataset")
    refused([path, path], "Join several files")
    refused(3, "list of paths")


def test_a_dataset_that_cannot_fit_is_refused_before_it_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "vast.npz", "w") as archive:
        for key, shape in (("observations", (10**9, 10**4)), ("actions", (10**9, 2)), ("terminals", (10**9,))):
            with archive.open(f"{key}.npy", "w") as file:
                npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    refused(tmp_path / "vast.npz", r"1,000,000,000 rows need 40,012\.0 GB")
    refused(as_paths(walks()), "24 steps do not fit a capacity of 10", capacity=10)


def test_the_env_that_a_minari_dataset_names_is_never_made(tmp_path):
    path = as_minari(walks()).storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["observation_space"]
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps({"id": "A-v0", "entry_point": "absent:Env"})}))
    refused("plane-v0", "does not state its spaces")
