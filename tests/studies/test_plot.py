import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import goalrl
from goalrl.studies import plotting
from tests.studies.logs import write_run


@pytest.fixture
def drawn(monkeypatch):
    found = {}

    def draw(curves, output, **labels):
        found.update(labels, curves={label: [tuple(run.tolist()) for run in runs] for label, runs in curves.items()})

    monkeypatch.setattr(plotting, "draw_curves", draw)
    return found


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_a_real_run_is_drawn(succeed, point_run, name, start):
    succeed(f"plot {point_run} --x time --output {name}")
    assert [path.name for path in Path().iterdir()] == [name]
    assert Path(name).read_bytes().startswith(start)


def test_equal_settings_are_joined_and_differences_named(succeed, drawn):
    write_run("runs/a", seed=0)
    write_run("runs/b", (0.5, None, 1.0), seed=1, steps=9, backend="tf")
    write_run("runs/more/c", replay_k=0)
    write_run("runs/more/d", algo="sac", entropy=1)
    succeed("plot runs runs/a --output a.png")
    assert list(drawn["curves"]) == ["ddpg, replay_k=4", "ddpg, replay_k=0", "sac"]
    assert drawn["curves"]["ddpg, replay_k=4"] == [([100, 200], [0.0, 1.0]), ([100, 300], [0.5, 1.0])]
    assert (drawn["title"], drawn["y_label"]) == ("Task-v0", "Success rate")
    succeed("plot runs/a runs/b --x time --output a.png")
    assert drawn["curves"]["ddpg, backend=tf"] == [([0.5, 2.5], [0.5, 1.0])]


def test_folders_name_runs_that_differ_in_much(succeed, drawn):
    for seed in range(2):
        write_run(f"runs/paper-{seed}", a=0, b=0, c=0, d=0)
        write_run(f"runs/ours/seed{seed}", a=1, b=1, c=1, d=1)
    succeed("plot runs --output a.png")
    assert list(drawn["curves"]) == ["ddpg, ours", "ddpg, paper"]


def test_the_return_stands_in_and_an_empty_run_is_counted(succeed, drawn):
    write_run("runs/a", metric="episode/return")
    write_run("runs/b", ())
    succeed("plot runs --output a.png")
    assert drawn["y_label"] == "Return in training" and len(drawn["curves"]["ddpg; 1 unfinished"]) == 1


def test_a_run_that_stopped_keeps_its_last_value():
    xs, ys = plotting.align([([0, 1], [0, 1]), ([0, 2], [0, 0.5]), ([0, 8], [0, 0.8])])
    np.testing.assert_allclose(xs, [0, 1, 2])
    np.testing.assert_allclose(ys, [[0, 1, 1], [0, 0.25, 0.5], [0, 0.1, 0.2]])


@pytest.mark.parametrize(
    ("band", "line", "words"), [("range", 0.1, "lowest to highest run"), ("interval", 0.2, "95% bootstrap interval")]
)
def test_the_figure_says_what_its_band_is(band, line, words, monkeypatch):
    for seed, value in enumerate([0, 0, 0.1, 0.5, 1]):
        write_run(f"runs/{seed}", (value, value), seed=seed)
    figures = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, path, **_: figures.append(figure) or path.touch()
    )
    goalrl.plot("runs", "a.png", band=band)
    (axes,) = figures[0].axes
    assert words in axes.texts[0].get_text()
    assert axes.lines[0].get_ydata() == pytest.approx([line, line])
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert [heights.min(), heights.max()] == pytest.approx([0, 1] if band == "range" else [0, 5 / 6])


def test_plotting_takes_less_memory_than_twice_the_metrics():
    write_run("warm")
    goalrl.plot("warm", "a.svg")
    write_run("run", [0.5] * 30_000)
    tracemalloc.start()
    try:
        goalrl.plot("run", "a.svg")
        assert tracemalloc.get_traced_memory()[1] < 2 * Path("run/metrics.jsonl").stat().st_size
    finally:
        tracemalloc.stop()


def test_what_cannot_be_drawn_is_refused(refuse, monkeypatch):
    write_run("run")
    write_run("empty", ())
    Path("folder.png").mkdir()
    assert "must end in .png" in refuse("plot run --output a.gif")
    assert "no folder figures" in refuse("plot run --output figures/a.png")
    assert "it is a folder" in refuse("plot run --output folder.png")
    assert "holds no run" in refuse("plot nowhere --output a.png")
    assert "nothing to draw" in refuse("plot empty --output a.png")
    assert "Did you mean 'eval/success_rate'" in refuse("plot run --metric eval/success --output a.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert '".[plot]"' in refuse("plot run --output a.png")
