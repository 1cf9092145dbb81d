"""Calls that repeat a stored run are not refused, and its figures are not flattered."""

import dataclasses
import json
import shutil
import sys
import threading
import types
import uuid
from pathlib import Path
from unittest import mock

import pytest

import goalrl
from goalrl import agents
from goalrl.envs import GymEnv
from goalrl.run import MLflowLogger
from goalrl.run.logging import outbox
from goalrl.stored.migrations import upgrade
from goalrl.studies.sweeping import _make_setting
from goalrl.studies.variations import combinations, folder_name
from tests.training import small
from tests.training.test_other_runs import Unseeded
from tests.training.walkers import Walker, train

pytestmark = pytest.mark.filterwarnings("ignore:.*(time limit|ignores its seed)")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_built_agent_resumes_a_run_of_the_first_release(tmp_path):
    def resume(steps, **settings):
        agent = agents.DDPG(GymEnv(small.POINT).spec, hidden_sizes=(3,), batch_size=4, **settings)
        return goalrl.train(small.POINT, agent=agent, steps=steps, logdir=tmp_path, progress=False, eval_every=None)

    shutil.unpack_archive(FIXTURES / "runs_v1/ddpg.zip", tmp_path)
    with pytest.raises(goalrl.UsageError, match=r"nearing was 0.0 and is now 1.5"):
        resume(40, nearing=1.5)
    for steps in (40, 44):
        run = resume(steps)
        assert (run.steps, run.agent.settings.nearing, run.agent.planning) == (steps, 0, False)
        assert run.agent.critics[0].options.hidden_nonlinearity == "relu"


def test_a_setting_that_an_algorithm_gains_keeps_its_earlier_value(tmp_path):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(agents.SAC.settings_type):
        spice: float = agents.setting(2.0, "Came later", before=0.0)

    small.train(algo="sac", steps=4, logdir=tmp_path)
    stored = json.loads((tmp_path / "run.json").read_text())
    stored["identity"]["algo"] = "SAC"
    (tmp_path / "run.json").write_text(json.dumps(stored))
    algo = type("SAC", (agents.SAC,), {"settings_type": Later})
    with pytest.raises(goalrl.UsageError, match="before the setting spice"):
        small.train(algo=algo, steps=8, logdir=tmp_path, spice=1)
    assert small.train(algo=algo, steps=8, logdir=tmp_path).settings["spice"] == 0


def test_the_stored_explorers_of_workers_load():
    agent = agents.DDPG(GymEnv(small.POINT).spec, hidden_sizes=(3,))
    present = agent.save_exploration()["explorer/Approach/0"]
    sums = {key: value for key, value in present["sums"].items() if key != "origin"}
    old = {name: present[name] for name in ("idleness", "contacts")} | {"steps": 7, "sums": sums}
    parts = upgrade("checkpoint", {"exploration": {"0": {"explorer/Approach/0": old}}}, version=1)
    agent.load_exploration(parts["exploration"]["0"])
    assert agent.save_exploration()["explorer/Approach/0"]["steps"] == 7


@dataclasses.dataclass
class Config:
    tolerance: float


class Configured(Walker):
    def __init__(self, config):
        super().__init__()
        self.config = config


class Labelled(Walker):
    def __init__(self, clips, tag, run_name):
        super().__init__()
        self.clips, self.tag, self.run_name = clips, tag, run_name


def test_places_and_labels_are_not_of_the_task(tmp_path):
    for steps, name in ((4, "fox"), (8, "owl")):
        env = Labelled(f"clips/{uuid.uuid4()}", f"2030-01-0{steps}", name)
        assert train(env, steps=steps, logdir=tmp_path).steps == steps


@pytest.mark.parametrize("kind", [Config, dict])
def test_a_configuration_is_of_the_task(kind, tmp_path):
    train(Configured(kind(tolerance=0.1)), steps=4, logdir=tmp_path)
    with pytest.raises(goalrl.UsageError, match=r"config.tolerance was 0.1 and is now 0.2"):
        train(Configured(kind(tolerance=0.2)), steps=8, logdir=tmp_path)


def test_lone_runs_that_play_otherwise_are_joined_only_as_numbered_seeds(tmp_path):
    for seed in (0, 1):
        train(Unseeded, steps=2, seed=seed, logdir=tmp_path / f"seed-{seed}")
    assert [row["runs"] for row in goalrl.table(tmp_path).rows] == [2]
    for seed, name in enumerate(("easy", "hard")):
        (tmp_path / f"seed-{seed}").rename(tmp_path / name)
    assert [row["folder"] for row in goalrl.table(tmp_path).rows] == ["easy", "hard"]


def test_a_run_that_a_callback_stopped_is_finished(tmp_path):
    train(Walker, steps=40, eval_every=4, logdir=tmp_path, callback=lambda state: state.steps == 4)
    assert goalrl.table(tmp_path).rows[0]["unfinished"] == 0
    with pytest.raises(ZeroDivisionError):
        train(Walker, steps=40, eval_every=4, logdir=tmp_path, callback=lambda state: 1 / (8 - state.steps) < 0)
    assert goalrl.table(tmp_path).rows[0]["unfinished"] == 1


def test_the_figure_that_stopped_a_run_is_not_its_final_one(tmp_path):
    class Lucky(Walker):
        luck = 2

        def step(self, action):
            self.luck -= 1
            return *super().step(action)[:2], False, True, {"is_success": self.luck >= 0}

    settings = {"steps": 9, "eval_every": 1, "eval_episodes": 2, "target_success": 1, "check": False}
    assert train(Walker, eval_env=Lucky(), logdir=tmp_path, **settings).steps == 1
    (row,) = goalrl.table(tmp_path).rows
    assert (row["reached"], row["unfinished"], row["final"]) == (1, 0, 0)


def test_a_sweep_finds_a_stored_folder_that_spells_out_a_path(tmp_path):
    ((varied, shown),) = combinations({"env_kwargs.scene": [str(tmp_path / "scene.xml")]}, 1)
    setting = _make_setting({"env": lambda scene: Walker()}, varied, shown, None)
    assert setting.folder_in(tmp_path).name.startswith("env_kwargs.scene=scene.xml~")
    (stored := tmp_path / folder_name(varied)).mkdir()
    assert setting.folder_in(tmp_path) == stored


def test_a_database_of_mlflow_that_hangs_does_not_hold_up_the_start(monkeypatch):
    is_up, client = threading.Event(), mock.MagicMock()
    mlflow = types.SimpleNamespace(MlflowClient=lambda uri: is_up.wait(30) and client, entities=mock.Mock())
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    monkeypatch.setattr(outbox, "_FIRST_ANSWER_SECONDS", 0.01)
    logger = MLflowLogger(tracking_uri="postgresql://stand-in/runs")
    logger.start(0)
    logger.write(1, {"loss": 2.0})
    is_up.set()
    logger.close()
    assert mlflow.entities.Metric.call_args.args[:2] == ("loss", 2.0)
