"""Play is told beside cameras, and beside a number in other units."""

import numpy as np
import pytest

import goalrl
from goalrl.networks.goal_stages import MoveByMove
from goalrl.replay.datasets import lerobot
from tests.datasets.formats import played, write_lerobot
from tests.datasets.logs import TINY
from tests.datasets.tables import play


def test_frames_beside_a_state_goal_are_decoded_once(tmp_path, monkeypatch):
    folder, decode, opened = write_lerobot(tmp_path, played([5, 7]), "v2.1", "video"), lerobot.video_frames, []
    monkeypatch.setattr(lerobot, "video_frames", lambda path, *more: opened.append(path) or decode(path, *more))
    goalrl.train(dataset=folder, columns={"achieved_goal": "state"}, **TINY | {"updates": 1})
    assert len(opened) == len(set(opened)) == 2


def parts_in(log):
    run = goalrl.train(dataset=log, **TINY | {"updates": 1})
    assert run.settings["algo"] == "guided_bc"
    return run.policy.stages[MoveByMove.__name__].parts


@pytest.mark.parametrize("kind", ["clock", "noise", "encoder"])
def test_a_number_in_other_units_does_not_hide_play(kind):
    seen = play()["observations"]
    large = {
        "clock": np.tile(50.0 * np.arange(500), (20, 1)),
        "noise": np.random.default_rng(0).uniform(0, 25_000, (20, 500)),
        "encoder": 12_500 * (1 + seen[..., 0]),
    }[kind]
    parts = parts_in(play() | {"observations": np.dstack([seen, large])})
    assert sorted(np.flatnonzero(part).tolist() for part in parts.members[~parts.is_lively]) == [[3, 4], [5, 6]]
    np.testing.assert_allclose(1 / parts.precision[[3, 7]], [0.1 * seen[..., 3].std(), 0.1 * large.std()], rtol=0.2)
