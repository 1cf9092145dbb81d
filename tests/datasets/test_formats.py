import sys

import numpy as np
import pandas
import polars
import pytest
from gymnasium.spaces import Box, Dict, Tuple

import goalrl
from goalrl.cli import main
from goalrl.errors import MissingExtraError, UsageError
from goalrl.outputs.dataset_report import check_dataset
from goalrl.replay import ReplayBuffer
from goalrl.replay.datasets.opening import open_recording
from goalrl.spec import EnvSpec
from tests.datasets import formats
from tests.datasets.formats import flat, pick, played, write_hdf5, write_lerobot, write_parquet
from tests.datasets.logs import MOVES, PLANE, TINY, as_minari, assert_holds, loaded

EPISODES = played()
ROWS = flat(EPISODES)
ENDS = np.cumsum(formats.LENGTHS)
TRIALS = {
    "trial": [f"trial {number:02d}" for number in ROWS["episode"]],
    **dict(zip(("x", "y", "vx", "vy"), np.hstack([ROWS["observations"], ROWS["actions"]]).T, strict=True)),
}
COLUMNS = {"episode": "trial", "action": ["vx", "vy"], "observation": ["x", "y"]}


def write_npz(path, arrays):
    np.savez_compressed(path, **arrays)
    return path


WRITERS = {"log.npz": write_npz, "log.hdf5": write_hdf5, "log.parquet": write_parquet}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("mark", ["timeouts", "episode", "step", "next_observations"])
def test_flat_files_are_cut_by_any_mark(tmp_path, monkeypatch, name, mark):
    monkeypatch.setattr("goalrl.replay.datasets.table.PIECE_BYTES", 200)
    path = WRITERS[name](tmp_path / name, pick(ROWS, mark))
    assert_holds(loaded(path), EPISODES, arrives=mark == "next_observations")


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": np.roll(ROWS["timeouts"], 1), "episode_returns": np.zeros(12)},
        {"episode_starts": ENDS - formats.LENGTHS},
        {"episode_ends": ENDS},
        {"episode_ends": ENDS - 1},
        {"episode_lengths": formats.LENGTHS},
        {"episode_terminals": ROWS["timeouts"], "terminals": ROWS["timeouts"] | np.roll(ROWS["timeouts"], -1)},
    ],
)
def test_episodes_may_be_listed(marks):
    assert_holds(loaded({"obs": ROWS["observations"], "acs": ROWS["actions"]} | marks), EPISODES)


@pytest.mark.parametrize("arrives", [True, False])
def test_arrays_may_have_an_axis_of_episodes(arrives):
    seen, actions = map(np.array, zip(*(episodes := played([6] * 4)), strict=True))
    assert_holds(loaded({"obs": seen[:, : 6 + arrives], "actions": actions}), episodes, arrives=arrives)


def test_robomimic_is_read_in_the_order_of_its_numbers_and_without_its_validation_demos(tmp_path):
    arrays = formats.robomimic(EPISODES)
    assert_holds(loaded(write_hdf5(tmp_path / "all.hdf5", arrays), {"observation": "place"}), EPISODES, arrives=True)
    path = write_hdf5(tmp_path / "split.hdf5", arrays | {"mask/train": [b"demo_10", b"demo_2"]})
    seen = [each["next_observations"] for each in loaded(path, {"achieved_goal": "place[:1]"}).paths()]
    np.testing.assert_equal([each["place"] for each in seen], [EPISODES[2][0][1:], EPISODES[10][0][1:]])
    np.testing.assert_equal(seen[0]["achieved_goal"], seen[0]["place"][:, :1])


def test_d3rlpy_2_has_arrays_for_each_episode(tmp_path):
    assert_holds(loaded(write_hdf5(tmp_path / "log.h5", formats.d3rlpy_2(EPISODES))), EPISODES)


@pytest.mark.parametrize(("version", "first_reward"), [({}, 1), ({"version": "1.0"}, 0)])
def test_the_first_d3rlpy_pays_a_row_late(tmp_path, version, first_reward):
    more = {"episode_terminals": ROWS["timeouts"], "rewards": ROWS["step"], "discrete_action": False}
    buffer = ReplayBuffer(EnvSpec(PLANE, MOVES), 1000)
    buffer.add_demonstrations(write_hdf5(tmp_path / "log.h5", pick(ROWS) | more | version))
    np.testing.assert_equal(buffer.paths()[1]["rewards"], first_reward + np.arange(13))


@pytest.mark.parametrize("library", [pandas, polars])
def test_frames_hold_numbers_or_lists(library):
    assert_holds(loaded(library.DataFrame(TRIALS), COLUMNS), EPISODES)
    lists = {name: values.tolist() for name, values in pick(ROWS, "episode").items()}
    assert_holds(loaded(library.DataFrame(lists)), EPISODES)


def test_a_frame_may_be_indexed_interleaved_or_shuffled():
    frame = pandas.DataFrame(TRIALS | {"step": ROWS["step"]})
    interleaved = frame.sort_values("step", kind="stable").drop(columns="step")
    in_batches = frame.iloc[np.argsort(ROWS["step"] // 5, kind="stable")]
    swapped = frame.iloc[[0, 2, 1, *range(3, len(frame))]]
    for variant in (frame.set_index(["trial", "step"]), frame.sample(frac=1, random_state=0), in_batches, swapped):
        assert_holds(loaded(variant, COLUMNS), EPISODES)
    with pytest.warns(UserWarning, match="taken to be in order"):
        assert_holds(loaded(interleaved, COLUMNS), EPISODES)
    with pytest.warns(UserWarning, match="each stretch is an episode"):
        loaded(in_batches.drop(columns="step"), COLUMNS)


def test_episodes_that_share_an_id_are_not_merged():
    rows = flat(episodes := played([10] * 12))
    arrays = pick(rows, "step") | {"episode": rows["episode"] // 3}
    by_time = np.argsort(np.arange(120) % 30, kind="stable")
    assert_holds(loaded({name: values[by_time] for name, values in arrays.items()}), episodes)
    assert_holds(loaded(arrays | {"episode": rows["episode"] % 4}), episodes)
    clock = rows["step"] + np.random.default_rng(0).uniform(0, 0.1, 120)
    assert_holds(loaded(arrays | {"step": clock}), episodes)
    assert_holds(loaded({name: values[by_time] for name, values in (arrays | {"step": clock}).items()}), episodes)
    shuffled = np.random.default_rng(0).permutation(120)
    with pytest.raises(UsageError, match="share their episode and step"):
        loaded({name: values[shuffled] for name, values in arrays.items()})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, r"no actions under a usual name. Its columns are \['trial', 'x'"),
        (COLUMNS | {"action": "vz"}, "Unknown column 'vz'"),
        (COLUMNS | {"actions": "vx"}, "Did you mean 'action'"),
        (COLUMNS | {"action": "trial"}, "must hold numbers"),
        (COLUMNS | {"action": []}, "must give names"),
        (["x"], "must be a dict"),
    ],
)
def test_columns_that_do_not_fit_are_named(columns, message):
    with pytest.raises(UsageError, match=message):
        open_recording(TRIALS, columns)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_gives_its_episodes(tmp_path, version):
    assert_holds(loaded(write_lerobot(tmp_path, EPISODES, version)), EPISODES)


@pytest.mark.parametrize(("version", "camera"), [("v2.1", "video"), ("v3.0", "video"), ("v3.0", "image")])
def test_each_row_gets_its_own_frame_shrunk(tmp_path, version, camera):
    folder = write_lerobot(tmp_path, played([5, 7, 6]), version, camera)
    paths = loaded(folder, {"achieved_goal": "state"}).paths()
    frames = np.concatenate([path["observations"]["images.top"] for path in paths])
    assert (frames.shape, frames.dtype) == ((15, 48, 64, 3), np.uint8)
    np.testing.assert_allclose(frames.mean(axis=(1, 2, 3)), 8 * np.delete(np.arange(18), [4, 11, 17]), atol=3)


def test_frames_take_the_size_of_the_envs(tmp_path):
    folder = write_lerobot(tmp_path, played([5]), "v2.1", "video")
    buffer = ReplayBuffer(EnvSpec(Dict(camera=Box(0, 255, (20, 30, 3), np.uint8), joints=PLANE), MOVES), 100)
    columns = {"camera": "images.top", "joints": "state", "reward": "timestamp"}
    buffer.add_demonstrations(open_recording(folder, columns))
    np.testing.assert_allclose(buffer.paths()[0]["observations"]["camera"][3], np.full((20, 30, 3), 24), atol=3)


@pytest.mark.parametrize("place", [*WRITERS, "data/0/001.parquet", "videos/observation.images.top/0/001.mp4"])
@pytest.mark.parametrize("fault", ["Git LFS pointer", "cut short", "missing|no file|No such file"])
def test_a_file_that_is_not_all_there_is_named(tmp_path, place, fault):
    path = tmp_path / place
    if place in WRITERS:
        source = WRITERS[place](path, ROWS)
    else:
        source = write_lerobot(tmp_path, played([4, 4]), "v2.1", "video")
    whole = path.read_bytes()
    path.unlink()
    if "missing" not in fault:
        path.write_bytes(
            b"version https://git-lfs.github.com/spec/v1\n" if "LFS" in fault else whole[: len(whole) // 2]
        )
    with pytest.raises(UsageError, match=fault) as caught:
        loaded(source)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(("module", "extra"), [("h5py", "hdf5"), ("pyarrow.parquet", "parquet"), ("av", "lerobot")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, extra):
    folder = write_lerobot(tmp_path, played([4]), "v2.1", "video")
    source = write_hdf5(tmp_path / "log.h5", ROWS) if extra == "hdf5" else folder
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        loaded(source)


def test_a_csv_file_is_sent_to_read_csv(tmp_path):
    pandas.DataFrame(TRIALS).to_csv(tmp_path / "log.csv")
    with pytest.raises(UsageError, match="read_csv"):
        open_recording(tmp_path / "log.csv")


def test_minari_may_hold_tuples_and_arrow_files(monkeypatch):
    space = Tuple([PLANE, PLANE])
    monkeypatch.setattr("tests.datasets.logs.rewards", lambda seen: np.ones(len(seen[0]) - 1))
    episodes = [((seen, -seen), actions) for seen, actions in played([3, 4])]
    for kind in ("hdf5", "arrow"):
        as_minari(episodes, f"{kind}-v0", flagged=False, observation_space=space, data_format=kind)
        stored = loaded(f"{kind}-v0").paths()[1]["next_observations"]["achieved_goal"]
        np.testing.assert_equal([second for _, second in stored], episodes[1][0][1][1:])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingExtraError, match="parquet"):
        open_recording("arrow-v0")


def test_the_report_shows_episodes_columns_bounds_and_what_looks_wrong():
    trials = TRIALS | {"x": np.where(np.arange(126) == 12, 9999, TRIALS["x"]), "vy": np.full(126, 0.25), "note": 0}
    report = check_dataset(trials, COLUMNS)
    for line in (
        "13 episodes, 112 steps, from 126 rows",
        "action: vx, vy (float64, [2])",
        "not used: note",
        "0.25] to [",
        "first 9999 in its number 0 at step 3 of episode 1",
        "'action' never changes in its numbers [1]",
    ):
        assert line in report
    assert check_dataset(TRIALS, COLUMNS).endswith("Nothing looks wrong.")


def test_the_command_line_checks_trains_and_resumes_with_columns(tmp_path, capsys):
    given = ["--dataset", str(write_parquet(tmp_path / "log.parquet", TRIALS))]
    assert main(["check", *given]) == 2
    given += ["--columns", "episode=trial", "action=vx,vy", "observation=x,y"]
    assert main(["check", *given]) == 0
    assert "12 episodes, 114 steps" in capsys.readouterr().out
    flags = ["--hidden-sizes", "4", "--batch-size", "8", "--no-progress", "--no-fused", "--backend", "torch"]
    assert main(["train", *given, *flags, "--updates", "1", "--logdir", str(tmp_path / "run")]) == 0
    assert_holds(goalrl.train(logdir=tmp_path / "run", updates=2).replay, EPISODES)


def test_a_policy_is_trained_on_a_folder_with_videos(tmp_path):
    policy = goalrl.train(
        dataset=write_lerobot(tmp_path, played([5, 7]), "v3.0", "video"), **TINY | {"updates": 1}
    ).policy
    seen = {"observation": np.zeros(2), "images.top": np.zeros((48, 64, 3), np.uint8)}
    action, _ = policy.get_action(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), seen))
    assert action in MOVES


def test_whole_numbers_in_the_first_file_or_demo_round_no_others(tmp_path):
    episodes = [(EPISODES[0][0], np.zeros((9, 2), int)), *EPISODES[1:]]
    path = write_hdf5(tmp_path / "log.hdf5", formats.robomimic(episodes))
    assert_holds(loaded(path, {"observation": "place"}), episodes, arrives=True)
    for number, episode in enumerate(episodes):
        write_parquet(tmp_path / f"{number:02d}.parquet", pick(flat([episode]), "timeouts"))
    assert_holds(loaded(tmp_path), episodes)


def test_a_parquet_file_that_lacks_a_column_of_the_others_is_named(tmp_path):
    write_parquet(tmp_path / "0.parquet", pick(ROWS, "timeouts"))
    write_parquet(tmp_path / "1.parquet", pick(ROWS))
    with pytest.raises(UsageError, match=r"1\.parquet lacks the column 'timeouts'"):
        loaded(tmp_path)


def test_parquet_files_are_read_in_the_order_of_their_numbers(tmp_path):
    for number, rows in enumerate(np.array_split(np.arange(ENDS[-1]), 12)):
        part = {name: values[rows] for name, values in pick(ROWS, "timeouts").items()}
        write_parquet(tmp_path / f"part-{number}.parquet", part)
    assert_holds(loaded(tmp_path), EPISODES)


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_gap_among_named_episodes_is_refused(library):
    names = [None if row == 3 else name for row, name in enumerate(TRIALS["trial"])]
    with pytest.raises(UsageError, match="'trial' is missing in row 3"):
        loaded(library.DataFrame(TRIALS | {"trial": names}), COLUMNS)


def test_pandas_may_give_the_names_of_columns_and_times_with_a_zone():
    frame = pandas.DataFrame(TRIALS | {"time": pandas.to_datetime(ROWS["step"], unit="s", utc=True)})
    assert_holds(loaded(frame, COLUMNS | {"step": "time", "observation": frame.columns[1:3]}), EPISODES)
    with pytest.raises(UsageError, match="several columns named 'trial'"):
        loaded(pandas.concat([frame, frame["trial"]], axis=1), COLUMNS)
