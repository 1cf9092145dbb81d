import os
import sys
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest

import goalrl
from goalrl.envs.tasks.point_reach import PointReach
from goalrl.evaluation.episodes import episode_seeds


@pytest.fixture(autouse=True)
def _headless(monkeypatch):
    names = ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    monkeypatch.setattr(os, "environ", {key: value for key, value in os.environ.items() if key not in names})


class Tiny(PointReach):
    """Its picture is 3 by 7, and grows lighter with each call."""

    shade = 0

    def render(self):
        self.shade += 10
        return np.full((3, 7, 3), self.shade, np.uint8)


class Failing(Tiny):
    def step(self, action):
        if self.shade > 30:
            raise RuntimeError("The env broke.")
        return super().step(action)


def film(run, env, output):
    goalrl.record(run, output, env=env, episodes=2, max_episode_length=3)


def test_a_gif_begins_with_the_reset_that_evaluation_plays(succeed, point_run):
    succeed(f"record {point_run} --which best --episodes 1 --seed 4 --output a.gif")
    env = gymnasium.make("goalrl/PointReach-v0", render_mode="rgb_array")
    env.reset(seed=episode_seeds(4, 1)[0])
    np.testing.assert_array_equal(imageio.mimread("a.gif")[0][..., :3], env.render())


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_every_step_is_a_frame_and_tiny_ones_are_enlarged(point_run, name, capfd):
    film(point_run, Tiny, name)
    assert capfd.readouterr() == ("", "")
    frames = np.array(imageio.mimread(name))
    assert frames.shape[:3] == (8, 112, 260)
    np.testing.assert_allclose(frames[:, 50, 50, 0], np.arange(20, 100, 10), atol=3)


def test_a_function_is_filmed_on_an_env_that_stays_open(monkeypatch):
    env = Tiny(render_mode="rgb_array")
    monkeypatch.setattr(env, "close", pytest.fail)
    goalrl.record(lambda observation: [0, 0], "a.gif", env=env, episodes=1, max_episode_length=2)
    assert len(imageio.mimread("a.gif")) == 3
    with pytest.raises(goalrl.UsageError, match="pass env too"):
        goalrl.record(lambda observation: [0, 0], "a.gif")


def test_a_run_that_plans_is_filmed_and_mapped(succeed):
    settings = {"steps": 310, "warmup_steps": 300, "hidden_sizes": (4,), "eval_every": None, "progress": False}
    assert goalrl.train("goalrl/Maze-v0", logdir="maze", max_episode_length=60, **settings).agent.planning is True
    succeed("record maze --episodes 1 --output a.gif")
    succeed("map maze --output a.svg --start 1 1 --goal 19 19 --axes 1 0")
    assert imageio.mimread("a.gif")[0].shape[:2] == (336, 336) and "Route" in Path("a.svg").read_text()


def test_a_failure_leaves_the_old_file(point_run):
    Path("a.gif").write_text("old")
    with pytest.raises(RuntimeError, match="broke"):
        film(point_run, Failing, "a.gif")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_what_cannot_be_filmed_is_refused(refuse, point_run, monkeypatch):
    assert "must end in .gif or .mp4" in refuse("record nowhere --output a.avi")
    assert "no folder films" in refuse(f"record {point_run} --output films/a.gif")
    with pytest.raises(goalrl.UsageError, match="cannot be filmed"):
        film(point_run, lambda: PointReach(), "a.gif")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert '".[video]"' in refuse(f"record {point_run} --output a.mp4")


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems always have a renderer.")
def test_mujoco_gets_a_renderer_or_a_message(point_run, monkeypatch):
    monkeypatch.setattr(Tiny, "mujoco_renderer", None, raising=False)
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    with pytest.raises(goalrl.UsageError, match="libosmesa6"):
        film(point_run, Tiny, "a.gif")
    monkeypatch.setattr("ctypes.util.find_library", lambda name: name)
    film(point_run, Tiny, "a.gif")
    assert os.environ["MUJOCO_GL"] == "osmesa"
    os.environ["MUJOCO_GL"] = "egl"
    film(point_run, Tiny, "a.gif")
    assert os.environ["MUJOCO_GL"] == "egl"


@pytest.mark.skipif(not hasattr(os, "RTLD_DEEPBIND"), reason="Only there can libraries clash so.")
def test_beside_tensorflow_osmesa_is_loaded_with_its_own_symbols_before_the_env(monkeypatch):
    events = []
    monkeypatch.setitem(sys.modules, "tensorflow", sys.modules.get("tensorflow"))
    monkeypatch.setattr("ctypes.util.find_library", lambda name: name)
    monkeypatch.setattr("ctypes.CDLL", lambda *arguments: events.append(arguments))

    def make(render_mode):
        events.append("env")
        return Tiny(render_mode=render_mode)

    goalrl.record(lambda observation: [0, 0], "a.gif", env=make, episodes=1, max_episode_length=1)
    assert events == [("OSMesa", os.RTLD_DEEPBIND), "env"]
