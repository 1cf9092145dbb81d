"""Logs as users save them: padded, rounded, with rows twice, or with other things under a usual name."""

import numpy as np
import pandas
import pytest

from goalrl.errors import UsageError
from goalrl.outputs.dataset_report import check_dataset
from goalrl.replay.datasets.opening import open_recording
from tests.datasets.formats import LENGTHS, flat, pick, played, robomimic, write_hdf5, write_parquet
from tests.datasets.logs import assert_holds, loaded

EPISODES = played()
ROWS = flat(EPISODES)
STEPS, LASTS = np.arange(max(LENGTHS)), np.array(LENGTHS)[:, None] - 1


def padded(arrives, filler=0.0):
    seen, actions = (np.full((len(LENGTHS), len(STEPS) + more, 2), filler, np.float32) for more in (arrives, 0))
    for number, (own, acted) in enumerate(EPISODES):
        seen[number, : len(acted) + arrives], actions[number, : len(acted)] = own[: len(acted) + arrives], acted
    return {"observations": seen, "actions": actions}


def taken(arrays, rows):
    return {name: values[rows] for name, values in arrays.items()}


@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("filler", [0, np.nan])
@pytest.mark.parametrize("marks", [{"dones": STEPS >= LASTS}, {"dones": STEPS == LASTS}, {"dones": STEPS > LASTS}, {}])
def test_padding_is_reported_and_left_out(arrives, filler, marks):
    with pytest.warns(UserWarning, match="11 episodes end in .* padding"):
        assert_holds(loaded(padded(arrives, filler) | marks), EPISODES, arrives)


def test_a_padded_episode_keeps_its_ending():
    report = check_dataset(padded(arrives=True) | {"dones": STEPS >= LASTS})
    assert "12 end in a terminal step" in report
    assert "padding" in report


@pytest.mark.parametrize("arrives", [False, True])
def test_stated_lengths_leave_out_any_padding(tmp_path, monkeypatch, arrives):
    monkeypatch.setattr("goalrl.replay.datasets.table.PIECE_BYTES", 200)
    np.savez(tmp_path / "log.npz", **padded(arrives, -1), episode_lengths=LENGTHS, dones=STEPS >= LASTS)
    assert_holds(loaded(tmp_path / "log.npz"), EPISODES, arrives)
    with pytest.raises(UsageError, match="episode 5 the length 17, and the actions have room for 16"):
        loaded(padded(arrives) | {"episode_lengths": np.add(LENGTHS, 1)})


def test_zeros_on_a_grid_are_no_padding():
    actions = np.random.default_rng(0).integers(-1, 2, (60, 6, 1))
    recording = open_recording({"observations": actions.cumsum(axis=1) - actions, "actions": actions})
    assert (recording.steps, recording.findings) == (300, [])


@pytest.mark.parametrize("marks", [(), ("episode",), ("timeouts",)])
@pytest.mark.parametrize("noise", [0, 1e-4, 1e-2])
def test_noisy_or_rounded_next_observations_cut_no_episode(marks, noise):
    exact = ROWS["next_observations"]
    following = exact + np.random.default_rng(0).normal(0, noise, exact.shape) if noise else exact.astype(np.float16)
    lasts = following[ROWS["timeouts"]].astype(np.float32)
    episodes = [(np.vstack([seen[:-1], last]), actions) for (seen, actions), last in zip(EPISODES, lasts, strict=True)]
    with pytest.warns(UserWarning, match="taken for noise"):
        assert_holds(loaded(pick(ROWS, *marks) | {"next_observations": following}), episodes, arrives=True)


def test_shuffled_or_thinned_rows_are_no_noise():
    rows = flat(played([100] * 6))
    shuffled = taken(pick(rows, "next_observations"), np.random.default_rng(0).permutation(600))
    assert open_recording(shuffled).episodes > 590
    thinned = open_recording(taken(pick(rows, "next_observations", "episode"), slice(None, None, 2)))
    assert thinned.episodes == 300
    assert "episodes of one step" in thinned.findings[0]


@pytest.mark.parametrize("again", [[3, 8, 40], range(9, 23), range(126)])
@pytest.mark.parametrize("arrange", [np.sort, np.array, np.random.default_rng(0).permutation])
def test_repeated_rows_are_reported_and_left_out(again, arrange):
    arrays = taken(pick(ROWS, "episode", "step", "timeouts"), arrange([*range(126), *again]))
    with pytest.warns(UserWarning, match=f"repeat another exactly are left out: {len(again)},"):
        assert_holds(loaded(arrays), EPISODES)


def test_episodes_that_share_an_id_and_a_first_row_are_no_repeats():
    arrays = {name: values.copy() for name, values in pick(ROWS, "step").items()}
    arrays["observations"][ROWS["step"] == 0] = arrays["actions"][ROWS["step"] == 0] = 0
    assert open_recording(arrays | {"episode": ROWS["episode"] % 2}).steps == 114


@pytest.mark.parametrize("other", [{"timestep": 0.02}, {"step": [5000]}, {"step": ["reach", "grasp"] * 63}])
def test_what_counts_no_steps_is_passed_over_unless_it_is_named(tmp_path, other):
    np.savez(path := tmp_path / "log.npz", **pick(ROWS, "timeouts"), **other)
    assert_holds(loaded(path), EPISODES)
    assert open_recording(path).roles.unused == list(other)
    with pytest.raises(UsageError, match="step'"):
        loaded(path, {"step": list(other)})


def test_text_may_label_phases_or_count_steps(tmp_path):
    arrays = pick(ROWS, "episode") | {"step": np.array(["reach", "grasp"] * 63)}
    assert_holds(loaded(write_parquet(tmp_path / "log.parquet", arrays)), EPISODES)
    assert_holds(loaded(pick(ROWS) | {"step": ROWS["step"].astype(str)}), EPISODES)


def test_a_mask_that_names_an_absent_demo_is_named(tmp_path):
    path = write_hdf5(tmp_path / "log.hdf5", robomimic(EPISODES) | {"mask/train": [b"demo_2", b"demo_99"]})
    with pytest.raises(UsageError, match=r"'mask/train' .* lacks, first 'demo_99'"):
        loaded(path)


def test_flags_as_text_are_named():
    lists = {name: values.tolist() for name, values in pick(ROWS).items()}
    with pytest.raises(UsageError, match=r"'done' .* holds text, such as 'False'"):
        loaded(pandas.DataFrame(lists | {"done": ROWS["timeouts"].astype(str)}))
