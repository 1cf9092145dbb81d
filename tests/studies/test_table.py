import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import goalrl
from goalrl.cli import main
from goalrl.studies.intervals import interquartile_mean
from goalrl.training.fingerprints import ARGUMENTS, FINGERPRINT
from tests.studies.logs import write_run


@pytest.mark.parametrize("count", [3, 5, 10, 23])
def test_the_intervals_agree_with_scipy(count):
    values = np.random.default_rng(count).random((count, 2))

    def trimmed(sample, axis=0):
        return stats.trim_mean(sample, 0.25, axis=axis)

    theirs = stats.bootstrap((values,), trimmed, method="percentile", n_resamples=20_000, rng=1).confidence_interval
    mean, *interval = interquartile_mean(values)
    np.testing.assert_allclose(mean, trimmed(values))
    np.testing.assert_allclose(interval, theirs, atol=0.015)


def test_each_setting_has_its_final_success_and_its_steps_to_the_target(succeed):
    for seed, values in enumerate([(1, 0.8), (0, 1), (0, 0.5, 0.9), (0, 0.2)]):
        write_run(f"runs/a{seed}", values, seed=seed)
    write_run("runs/b", (0.1, 0.3), replay_k=0)
    ours, theirs = goalrl.table("runs").rows
    assert (ours["replay_k"], ours["runs"], ours["reached"]) == (4, 4, 3)
    assert (ours["final"], ours["steps_to_target"]) == pytest.approx((0.85, 250))
    assert (ours["steps_to_target_low"], ours["steps_to_target_high"]) == (100, math.inf)
    assert (theirs["final"], theirs["steps_to_target"]) == (0.3, math.inf)
    head, first, second, *_ = succeed("table runs --output a.csv").splitlines()
    assert "Final success rate" in head and "Steps to 0.9" in head
    assert first.split() == ["ddpg", "4", "4", "0.85", "[0.20,", "1.00]", "3/4", "250", "[100,", "inf]"]
    assert second.split() == ["ddpg", "0", "1", "0.30", "0/1", "inf"]
    written = next(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert written == {key: str(value) for key, value in ours.items()}
    assert goalrl.table("runs/b", target=0.25).rows[0]["steps_to_target"] == 200


def test_a_users_text_stays_text():
    write_run("runs/a", (-2.5,), metric="eval/mean_return", mode="=1+1|<b>\x1b[2J")
    write_run("runs/b", (-1.0,), metric="eval/mean_return", mode=r"\input{a_b} & 5%")
    for name in ("a.csv", "a.md", "a.tex"):
        shown = str(goalrl.table("runs", name))
    assert "\x1b" not in shown and "Steps to" not in shown
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert (rows[0]["mode"], rows[0]["final"]) == ("'=1+1|<b>\x1b[2J", "-2.5")
    assert r"| ddpg | =1+1\|\<b\>\\x1b\[2J | 1 | -2.50 |" in Path("a.md").read_text()
    assert r"ddpg & \textbackslash{}input\{a\_b\} \& 5\% & 1 & $-$1.00 \\" in Path("a.tex").read_text()


def test_failed_and_unfinished_runs_are_counted(succeed):
    write_run("runs/k=4/seed-0", (0, 1), seed=0, steps=200)
    write_run("runs/k=4/seed-1", (0,), seed=1, steps=200)
    write_run("runs/k=4/seed-2", (0,), seed=2, steps=200)
    for k, seed, failed in [(4, 0, False), (4, 1, True), (4, 2, False), (4, 3, False), (0, 0, True)]:
        Path(f"runs/k={k}/seed-{seed}").mkdir(parents=True, exist_ok=True)
        note = {"version": 1, "varied": {"k": k}, "failed": failed}
        Path(f"runs/k={k}/seed-{seed}/trial.json").write_text(json.dumps(note))
    head, first, second, *_ = succeed("table runs").splitlines()
    assert head.split()[:4] == ["k", "Runs", "Failed", "Unfinished"]
    assert first.split() == ["0", "1", "1", "0", "none", "0/1", "inf"]
    assert second.split()[:6] == ["4", "4", "1", "2", "1.00", "1/4"]
    succeed("plot runs --output a.svg")
    assert "k=0; 1 failed" in Path("a.svg").read_text()


def test_runs_that_share_a_seed_count_as_one():
    for name, seed, value in [("a", 0, 1), ("b", 0, 1), ("c", 1, 0)]:
        write_run(f"runs/{name}", (value,), seed=seed)
    assert goalrl.table("runs").rows[0]["final"] == 0.5


@pytest.mark.parametrize(
    ("key", "values", "counts"),
    [
        (ARGUMENTS, [{"tolerance": 1}, {"tolerance": 1}, {"tolerance": 2}], [2, 1]),
        ("the dataset", ["one checksum", "one checksum", "another"], [2, 1]),
        (FINGERPRINT, [[0, 1], [0, 1], [0, 2]], [2, 1]),
        (FINGERPRINT, [[0, 1], [0, 3], [0, 2]], [3]),
    ],
    ids=["arguments", "data", "play", "an env that does not repeat"],
)
def test_other_tasks_are_kept_apart(key, values, counts):
    for seed, value in enumerate(values):
        write_run(f"runs/{seed}", seed=seed)
        path = Path(f"runs/{seed}/run.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"identity": {key: value}}))
    assert [row["runs"] for row in goalrl.table("runs").rows] == counts


def test_what_cannot_be_listed_is_refused(refuse):
    write_run("run")
    assert "must end in .csv" in refuse("table run --output a.xlsx")
    assert "target must be a number" in refuse("table run --target nan")
    for text in ('{"version": 1, "record": []}', '{"version": 1, "rec'):
        Path("run/run.json").write_text(text)
        assert "Restore it" in refuse("table run")


def test_a_terminal_that_lacks_a_letter_still_gets_the_table(monkeypatch):
    write_run("run", algo="\u03bb")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["table", "run"]) == 0
    assert b"\\u03bb" in terminal.buffer.getvalue()
