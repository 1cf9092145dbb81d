"""Secrets and absolute paths reach neither a run's files nor a tracker."""

import json
import shutil
import tomllib
from pathlib import Path

import gymnasium
import pytest

import goalrl
from goalrl.cli import main
from goalrl.privacy import hidden
from goalrl.training.trust import stored_env
from tests.training.small import snapshot
from tests.training.walkers import Walker, train


class Remote(Walker):
    def __init__(self, stride=0.25, api_token=None, model=None):
        super().__init__(stride)
        self.api_token, self.model = api_token, model


@pytest.fixture
def remote():
    gymnasium.register("Remote-v0", Remote, max_episode_steps=8)
    yield "Remote-v0"
    del gymnasium.registry["Remote-v0"]


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            {name: "hunter2"}
            for name in ("token", "apiKey", "X-API-Key", "HF_TOKEN", "db_pass", "clientsecret", "auth")
        ),
        {"openai_key": "A-hunter2"},
        {"pin": 12345, "credentials": {"user": "me", "other": ["hunter2"]}},
        {"config": [{"headers": {"Authorization": "hunter2"}}]},
        {"headers": [["Cookie", "hunter2"]]},
        {"command": ["sim", "--password", "hunter2"]},
        *(
            {"where": text}
            for text in (
                "sim://me:hunter2@robot.invalid",
                "sim://me:a/hunter2@robot.invalid",
                "me:hunter2@robot.invalid",
                "https://hunter2@robot.invalid/a",
                "https://robot.invalid/a?b=1&access_token=hunter2",
                "https://robot.invalid/hooks/T0aB3hunter2xY9zQ8wE7rT6yU5",
                "Server=a;Pwd=hunter2",
                "sim --token hunter2",
                '{"secret": "hunter2"}',
                "Bearer hunter2",
                "/home/hunter2/arm.xml",
                "C:\\Users\\hunter2\\models",
                "sim --model=/home/hunter2/arm.xml",
            )
        ),
    ],
    ids=str,
)
def test_a_secret_is_hidden(arguments):
    shown = hidden(arguments)
    assert "hunter2" not in str(shown) and "12345" not in str(shown)
    assert hidden(shown) == shown


def test_ordinary_arguments_are_kept():
    arguments = {"goal_key": "achieved_goal", "max_tokens": 4096, "use_auth": True, "token": None, "author": "me"}
    arguments |= {"url": "https://robot.invalid:80/a?b=1", "topic": "/camera/rgb", "xml_file": "assets/ant.xml"}
    arguments |= {"key_position": [1, 2], "passive": "yes", "tokenizer": "words", "map": [[1, "r"], ["g", 0]]}
    arguments |= {"env": "panda_gym:PandaReach-v3", "task": "HandManipulateBlockRotateXYZ_ContinuousTouchSensors-v1"}
    assert hidden(arguments) == arguments


class Tracker:
    def set_run(self, logdir, settings):
        self.settings = settings

    def write(self, step, metrics): ...

    def close(self): ...


def test_a_run_asks_for_its_secret_again_and_finds_a_file_beside_it(remote, tmp_path):
    (model := tmp_path / "arm.xml").touch()
    logdir, arguments = tmp_path / "run", {"api_token": "hunter2", "model": str(model), "stride": 0.3}
    run = train(remote, env_kwargs=arguments, logdir=logdir, steps=4, logger=(tracker := Tracker()))
    assert run.settings["env_kwargs"] == arguments
    for written in (*snapshot(logdir).values(), repr(tracker.settings).encode()):
        assert b"hunter2" not in written and str(tmp_path).encode() not in written

    for call in (lambda: goalrl.train(logdir=logdir, steps=8), lambda: stored_env(logdir, None, None, None)):
        with pytest.raises(goalrl.UsageError, match=r"--env-kwargs api_token=...$"):
            call()
    fresh = {"api_token": "another"}
    assert stored_env(logdir / "best", None, fresh, None)[1] == arguments | fresh
    assert goalrl.train(logdir=logdir, steps=8, env_kwargs=fresh).settings["env_kwargs"] == arguments | fresh

    moved = shutil.move(logdir, tmp_path / "elsewhere" / "run")
    with pytest.raises(goalrl.UsageError, match=r"model held <path to arm.xml>"):
        goalrl.train(logdir=moved, steps=12, env_kwargs=fresh)


def test_a_resume_clears_the_secret_out_of_an_earlier_record(remote, tmp_path):
    train(remote, env_kwargs={"api_token": "hunter2"}, logdir=tmp_path, steps=4)
    stored = (tmp_path / "run.json").read_text().replace("<secret>", "hunter2")
    (tmp_path / "run.json").write_text(json.dumps(json.loads(stored) | {"version": 1}))
    assert goalrl.train(logdir=tmp_path, steps=8).steps == 8
    assert "hunter2" not in (tmp_path / "run.json").read_text()


def test_a_printed_config_holds_no_secret_and_asks_for_it(remote, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", remote, "--env-kwargs", "api_token=hunter2", "stride=0.3", "--print-config"]) == 0
    Path("a.toml").write_text(printed := capsys.readouterr().out)
    assert tomllib.loads(printed)["env_kwargs"] == {"api_token": "<secret>", "stride": 0.3}
    assert main(["train", "--config", "a.toml"]) == 2
    assert "api_token=..." in capsys.readouterr().err
    assert main(["train", "--config", "a.toml", "--env-kwargs", "api_token=a", "--print-config"]) == 0
    assert tomllib.loads(capsys.readouterr().out) == tomllib.loads(printed)
