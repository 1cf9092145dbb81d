"""The command, called in this process, and a small finished run."""

import shlex

import pytest

import goalrl
from goalrl.cli import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def succeed(capfd):
    """Runs a command line, and gives its output."""

    def call(line):
        capfd.readouterr()
        status = main(shlex.split(line))
        output, errors = capfd.readouterr()
        assert status == 0, errors
        call.errors = errors
        return output

    return call


@pytest.fixture
def refuse(capfd, tmp_path):
    """Runs a bad command line, which must write no file, and gives its one line of error."""

    def call(line):
        before = set(tmp_path.rglob("*"))
        capfd.readouterr()
        assert main(shlex.split(line)) == 2
        output, errors = capfd.readouterr()
        (message,) = errors.splitlines()
        assert message.startswith("goalrl: error: ") and not output
        assert set(tmp_path.rglob("*")) == before
        return message

    return call


@pytest.fixture(scope="session")
def point_run(tmp_path_factory):
    logdir = tmp_path_factory.mktemp("point")
    sizes = {"steps": 60, "warmup_steps": 50, "batch_size": 8, "hidden_sizes": (8,), "max_episode_length": 5}
    goalrl.train("goalrl/PointReach-v0", logdir=logdir, eval_every=30, eval_episodes=2, progress=False, **sizes)
    return logdir
