"""Short episodes from all over a U-shaped corridor, none of which goes round its wall."""

import numpy as np
import pytest

import goalrl
from goalrl.outputs.mapping import draw_map
from goalrl.planning.codes import Codes
from tests.datasets.logs import TINY, as_file, as_paths

MIXING = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]


def place(way):
    """The corridor runs up at x = 0, across, and down at x = 4."""
    return np.stack([np.clip(way - 10, 0, 4), np.minimum(np.minimum(way, 10), 24 - way)], axis=-1)


def whole_state(places, generator):
    """The place, hidden among ten numbers that swing much further at every step."""
    return np.concatenate([places, generator.uniform(-9, 9, (len(places), 10))], axis=1) @ MIXING


def episodes(is_whole):
    generator = np.random.default_rng(0)
    for _ in range(300):
        ways = generator.uniform(0, 24) + generator.choice([-0.1, 0.1]) * np.arange(21)
        places = place(ways.clip(0, 24))
        yield whole_state(places, generator) if is_whole else places, 9 * np.diff(places, axis=0)


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_stored_policy_is_led_round_the_wall(tmp_path, is_whole):
    settings = TINY | {"dataset": as_paths(episodes(is_whole)), "planning": is_whole or "auto"}
    run = goalrl.train(**settings, logdir=tmp_path)
    policy, generator, here = goalrl.load_policy(tmp_path), np.random.default_rng(1), np.zeros(2)
    way = [here]
    for _ in range(300):
        seen, goal = np.array([here, [4, 0]])
        if is_whole:
            seen, goal = whole_state(np.array([seen, goal]), generator)
        shown = policy.waypoint({"observation": seen, "achieved_goal": seen, "desired_goal": goal})
        gap = (shown @ MIXING.T)[:2] - here if is_whole else shown - here
        way.append(here := here + gap * min(1, 0.1 / (np.linalg.norm(gap) + 1e-9)))
    assert np.max(way, axis=0)[1] > 9
    assert here == pytest.approx([4, 0], abs=0.1)

    batch = run.replay.sample(500)
    gaps = batch["goals/actor/desired_goal"][:, 0] - batch["achieved_goal"][:, 0]
    assert np.linalg.norm((gaps @ MIXING.T)[:, :2] if is_whole else gaps, axis=1).max() < 2.01
    resumed, whole = (
        goalrl.train(**settings | {"updates": 6}, logdir=tmp_path),
        goalrl.train(**settings | {"updates": 6}),
    )
    np.testing.assert_equal(resumed.agent.get_weights(), whole.agent.get_weights())


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_map_shows_the_dataset_and_a_route_round_the_wall(tmp_path, monkeypatch, is_whole):
    lines = {}
    monkeypatch.setattr("matplotlib.axes.Axes.plot", lambda _, x, y, *form, label, **more: lines.update({label: y}))
    log = as_file(
        ((np.c_[seen, seen[:, :1].repeat(4 * is_whole, 1)], acts) for seen, acts in episodes(False)), tmp_path
    )
    goalrl.train(dataset=log, planning=is_whole, logdir=tmp_path / "run", **TINY)
    ends = {"start": [0, 0] + [0] * 4 * is_whole, "goal": [4, 0] + [4] * 4 * is_whole}
    draw_map(tmp_path / "run", tmp_path / "map.svg", **ends)
    assert len(lines["Visited"]) == 300 * 21 and lines["Route"].max() > 9
    if is_whole:
        log.unlink()
        with pytest.warns(UserWarning, match="dataset is left out"):
            draw_map(tmp_path / "run", tmp_path / "map.svg")
        assert len(lines["Visited"]) == 0 and lines["Route"].max() > 9


def test_whole_states_are_planned_over_only_if_asked():
    assert not goalrl.train(dataset=as_paths(episodes(True)), **TINY).policy.stages


def test_codes_leave_out_what_never_moves_within_an_episode():
    generator, steps = np.random.default_rng(0), np.tile(np.arange(50), 20)
    goals = np.stack([steps, np.arange(1000) // 50, generator.normal(size=1000), 2 * steps], axis=1).astype(float)
    codes = Codes()
    codes.fit(goals, steps > 0, 4)
    assert abs(np.corrcoef(codes(goals).T, steps)[0, 1]) > 0.999
    assert codes(goals).shape == (1000, 1)
