"""Trackers that are down, as mocks."""

import sys
import threading
import types
from unittest import mock

import pytest

from goalrl.run import MLflowLogger, WandbLogger
from goalrl.run.logging import outbox
from tests.run.parts import run

pytestmark = pytest.mark.filterwarnings("ignore:.*Logger failed")


class Server:
    """Stands for both packages. While it is down, a call raises, or hangs until it is up."""

    def __init__(self, hangs=False):
        self.up, self.has_news, self.hangs = threading.Event(), threading.Event(), hangs
        self.names, self.steps, self.finished = [], [], 0
        self.entities = types.SimpleNamespace(Param=mock.Mock(), Metric=lambda *fields: fields)
        made = mock.MagicMock(id="x", info=mock.Mock(run_id="x"), data=mock.Mock(params={}))
        made.log = self.call(lambda values: self.take([values["step"]] * ("time/updates" in values)))
        made.finish = self.call(self.finish)
        self.init = self.call(lambda name, **options: self.names.append(name) or made)
        client = mock.Mock(set_terminated=made.finish, search_runs=lambda *query: [made])
        client.get_experiment_by_name = self.call(mock.Mock())
        client.create_run = lambda experiment, tags, run_name: self.init(run_name)
        client.log_batch = self.call(
            lambda run_id, metrics=(), **more: self.take([step for key, *_, step in metrics if key == "time/updates"])
        )
        self.MlflowClient = lambda uri: client
        self.Histogram = list

    def call(self, function):
        def guarded(*arguments, **keywords):
            if not self.up.wait(None if self.hangs else 0):
                raise ConnectionError("down")
            return function(*arguments, **keywords)

        return guarded

    def take(self, steps):
        self.steps += steps
        if steps:
            self.has_news.set()

    def finish(self, *arguments):
        self.finished += 1


@pytest.fixture(params=[WandbLogger, MLflowLogger])
def tracker(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["raises", "hangs"])
def server(request, monkeypatch):
    server = Server(hangs=request.param)
    for package in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, package, server)
    monkeypatch.setattr(outbox, "_FIRST_ANSWER_SECONDS", 0.01)
    monkeypatch.setattr(outbox, "_SHORTEST_PAUSE", 0.01)
    return server


@pytest.mark.parametrize("down_from", [0, 15])
def test_training_goes_on_and_logging_catches_up(tracker, server, down_from, tmp_path):
    def weather(state):
        if state.steps == down_from:
            server.up.clear()
        if state.steps == 35:
            server.has_news.clear()
            server.up.set()
            assert server.has_news.wait(60)

    if down_from:
        server.up.set()
    run(logdir=tmp_path / "push", logger=tracker, log_every_steps=10, callbacks=[weather])
    assert (server.names, server.steps, server.finished) == (["push"], [10, 20, 30, 40], 1)


def test_what_is_unsent_at_the_end_goes_with_the_next_call(tracker, server, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="could not send .* Repeat the call"):
        patch.setattr(tracker, "patience", 0.05)
        run(logdir=tmp_path, logger=tracker, log_every_steps=10)
    later = Server()
    later.up.set()
    for package in ("wandb", "mlflow"):
        monkeypatch.setitem(sys.modules, package, later)
    run(logdir=tmp_path, logger=tracker)
    assert (later.steps, later.finished) == ([10, 20, 30, 40], 1)
    assert not list(tmp_path.glob("*unsent*"))


@pytest.mark.parametrize("server", [False], indirect=True)
@pytest.mark.parametrize(
    ("folder", "given", "name"),
    [
        ("study/seed-1", None, "study/seed-1"),
        ("study/algo=sac,replay_k=4/seed-0", None, "study/algo=sac,replay_k=4/seed-0"),
        ("study/env_kwargs.bits=7/seed-2", "mine", "mine/env_kwargs.bits=7/seed-2"),
        ("study/env_kwargs.token=hunter2/seed-0", None, "study/env_kwargs.token=~f52fbd/seed-0"),
        ("study/dataset=%2Fhome%2Fme/seed-0", None, "study/dataset=~"),
    ],
)
def test_runs_of_a_sweep_differ_in_name_and_show_no_secret_or_path(tracker, server, folder, given, name, tmp_path):
    server.up.set()
    run(logdir=tmp_path / folder, logger=lambda: tracker(name=given), steps=1, record={"env_kwargs": {"bits": 7}})
    assert server.names[0].startswith(name)
