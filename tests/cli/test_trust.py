"""Opening a run imports no code that the command did not name."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from goalrl.training.trust import refuse_stored_code, stored_env

MARKING = "import pathlib\npathlib.Path(__file__).with_name('imported').touch()\n"
REGISTERING = "import gymnasium\ngymnasium.register('Own-v0', 'goalrl.envs.tasks.point_reach:PointReach')\n"


@pytest.fixture
def stranger(point_run, monkeypatch):
    """Gives a copy of a run another record, and a module that leaves a mark when it is imported."""

    def edit(**changes):
        shutil.copytree(point_run, "run")
        stored = json.loads(Path("run/run.json").read_text())
        stored["record"] |= changes
        Path("run/run.json").write_text(json.dumps(stored))
        Path("run/marking.py").write_text(MARKING + REGISTERING)

    monkeypatch.setattr(sys, "path", ["", *sys.path])  # As under `python -m goalrl`.
    yield edit
    for name in ("run", "run.marking", "marking"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("line", ["eval run", "record run --output a.gif", "train --config run", "sweep --config run"])
@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"env": "run.marking:Own-v0"}, "pass --env 'run.marking:Own-v0'"),
        ({"env_kwargs": {"config": {"vehicle": "run.marking.Car"}}}, "--env-kwargs"),
    ],
)
def test_a_record_cannot_name_code(stranger, refuse, line, changes, advice):
    stranger(**changes)
    assert advice in refuse(line)


@pytest.mark.parametrize(
    "changes",
    [
        {"eval_env": "run.marking:Own-v0"},
        {"algo": "run.marking:Agent"},
        {"env": "gymnasium_robotics:register_robotics_envs"},
        {"ray_address": "127.0.0.1:1"},
        {"demonstrations": "../run"},
    ],
)
def test_nor_can_the_rest_of_a_record_that_is_repeated(stranger, refuse, changes):
    stranger(**changes)
    assert "Only you can ask for that" in refuse("train --config run/run.json --print-config")


def test_a_toml_file_in_a_run_is_trusted_no_more(stranger, refuse):
    stranger()
    Path("run/a.toml").write_text('env = "run.marking:Own-v0"')
    assert "Only you can ask for that" in refuse("train --config run/a.toml")


def test_a_class_gets_the_arguments_of_a_run_that_was_made_in_python(stranger):
    stranger(env=None, env_kwargs={"size": 2})
    assert stored_env("run", "my_env:Arm", None, None) == ("my_env:Arm", {"size": 2}, 5)
    assert stored_env("run", "Other-v0", None, None) == ("Other-v0", {}, None)


def test_known_suites_and_plain_arguments_pass():
    arguments = {"xml_file": "ant.xml", "config": {"kind": "highway_env.vehicle.Car", "mode": "random"}}
    assert refuse_stored_code({"env": "panda_gym:PandaReach-v3", "env_kwargs": arguments}, "run") is None


def test_the_advised_flag_works_and_opens_the_folder_to_nothing_else(stranger, succeed, refuse, monkeypatch):
    stranger(env="marking:Own-v0")
    monkeypatch.chdir("run")
    monkeypatch.setattr("goalrl.envs.instances.making.SUITES", ("absent_suite",))
    Path("absent_suite.py").write_text("raise AssertionError")
    assert "Unknown env id" in refuse("eval . --env Nowhere-v0")
    assert not Path("imported").exists()
    assert json.loads(succeed("eval . --env marking:Own-v0 --episodes 1 --json"))["mean_length"] == 5
    assert Path("imported").exists()
    assert 'env = "marking:Own-v0"' in succeed("train --config . --env marking:Own-v0 --print-config")
    assert "Unknown env id" in refuse("eval . --env marking:Nowhere-v0")
