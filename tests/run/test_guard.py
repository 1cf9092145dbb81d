"""No log, terminal or catchable signal costs a step."""

import contextlib
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from goalrl.errors import UsageError
from goalrl.run import default_logger, latest_checkpoint
from goalrl.run.logging import progress
from tests.run.parts import CountingEnv, ListLogger, run
from tests.run.test_loggers import read_events


def logged_run(logdir, *, shown=False, extra=(), **settings):
    def logger():
        return default_logger(logdir, 40, progress=shown, extra=extra)

    return run(logdir=logdir, logger=logger, log_every=0, **settings)


def logged_steps(path):
    return [line["step"] for line in map(json.loads, path.read_text().splitlines()) if "time/updates" in line]


def at(step, action):
    def callback(state):
        if state.steps == step:
            action()

    return callback


@contextlib.contextmanager
def handled(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_saves_even_if_it_comes_twice_and_ends_the_envs_too(name, tmp_path):
    number = getattr(signal, name)

    class Env(CountingEnv):
        def step(self, action):
            if self.steps == 13:
                signal.raise_signal(number)
                signal.raise_signal(number)
                raise RuntimeError("The simulator has gone.")
            return super().step(action)

    with handled(number, signal.SIG_DFL):
        with pytest.raises(SystemExit) as caught:
            run(env=lambda index: Env(), logdir=tmp_path)
        assert signal.getsignal(number) == signal.SIG_DFL
    assert caught.value.code == 128 + number
    assert latest_checkpoint(tmp_path).name == "ckpt-13"


def test_a_signal_that_the_user_ignores_or_handles_is_left_to_them(tmp_path):
    hang_up = at(5, lambda: signal.raise_signal(signal.SIGHUP))
    with handled(signal.SIGHUP, signal.SIG_IGN):
        assert run(callbacks=[hang_up]).steps == 40
    with handled(signal.SIGHUP, lambda *details: sys.exit(7)), pytest.raises(SystemExit, match="7"):
        run(callbacks=[hang_up], logdir=tmp_path)
    assert latest_checkpoint(tmp_path).name == "ckpt-5"


FORKING_RUN = """
import multiprocessing, os, signal
from tests.run.parts import run

def fork(state):
    child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[signal.SIGTERM])
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGTERM
    os.kill(os.getpid(), signal.SIGTERM)

run(callbacks=[fork])
"""


def test_the_exit_status_is_the_usual_one_and_a_forked_child_can_still_be_ended():
    ended = subprocess.run([sys.executable, "-c", FORKING_RUN], cwd=Path(__file__).parents[2], check=False)
    assert ended.returncode == 143


def test_a_full_disk_warns_once_and_the_logs_are_whole_once_there_is_room(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        # The system then takes part of a line and refuses the rest, as a disk that fills up does.
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "metrics.jsonl").stat().st_size + 20, limits[1]))

    def free():
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    try:
        with pytest.warns(UserWarning, match="Training goes on") as caught:
            logged_run(tmp_path, callbacks=[at(5, fill), at(30, free)])
    finally:
        free()
    assert len(caught) == 1
    assert logged_steps(tmp_path / "metrics.jsonl") == list(range(1, 41))
    events = read_events(tmp_path / "tensorboard")
    steps = [event.step for event in events for value in event.summary.value if value.tag == "time/updates"]
    assert steps == list(range(1, 41))


@pytest.mark.parametrize("fault", ["closed", "hung up", "missing"])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_broken_terminal_costs_nothing(fault, is_terminal, tmp_path, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

        def write(self, text):
            if fault == "hung up":
                raise BrokenPipeError
            return super().write(text)

    def talk(state):
        if stream:
            stream.close()
        print("step", state.steps, flush=True)
        print("a warning", file=sys.stderr)

    stream = None if fault == "missing" else Stream()
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        logged_run(tmp_path, shown=True, steps=5, callbacks=[talk])
        assert sys.stdout is sys.stderr is stream
    assert latest_checkpoint(tmp_path).name == "ckpt-5"


def test_a_logger_that_raises_stops_neither_the_run_nor_the_others(tmp_path):
    class Broken:
        def start(self, *arguments):
            raise KeyError("no such project")

        write = close = start

    sound = ListLogger()
    with pytest.warns(UserWarning, match="Broken failed .*no such project") as caught:
        logged_run(tmp_path, extra=[Broken(), sound])
        assert run(logger=Broken).steps == 40
    assert len(caught) == 2
    assert len(sound.values("time/updates")) == 40 and sound.closed


def test_a_logdir_whose_checkpoints_were_deleted_keeps_its_metrics(tmp_path):
    for count in (1, 2):
        logged_run(tmp_path, steps=10 * count)
        before = (tmp_path / "metrics.jsonl").read_bytes()
        for checkpoint in tmp_path.glob("ckpt-*"):
            shutil.rmtree(checkpoint)
        with pytest.warns(UserWarning, match=f"kept in .*superseded-{count}"):
            logged_run(tmp_path, steps=3)
        assert (tmp_path / f"metrics.superseded-{count}.jsonl").read_bytes() == before
        assert logged_steps(tmp_path / "metrics.jsonl") == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*Logger failed")
@pytest.mark.parametrize("step", [7, 40])
def test_a_renamed_logdir_stops_the_run_whole_in_its_new_place(step, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"

    def rename(state):
        if state.steps == step:
            old.rename(new)
            state.log({"late": 1})

    with pytest.raises(UsageError, match=f"was moved .* saved in {new}"):
        logged_run(old, callbacks=[rename])
    assert not old.exists()
    assert latest_checkpoint(new).name == f"ckpt-{step}"
    assert logged_run(new, steps=45).agent.calls["load"] == 1


def test_a_deleted_logdir_stops_the_run_with_a_save(tmp_path):
    logdir = tmp_path / "run"
    with pytest.raises(UsageError, match="was deleted"):
        logged_run(logdir, callbacks=[at(7, lambda: shutil.rmtree(logdir))])
    assert latest_checkpoint(logdir).name == "ckpt-7" and (logdir / "run.json").is_file()


def test_a_change_of_the_working_folder_does_not_split_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").mkdir()
    logged_run("run", callbacks=[at(7, lambda: os.chdir("assets"))])
    assert logged_steps(tmp_path / "run/metrics.jsonl") == list(range(1, 41))
    assert latest_checkpoint(tmp_path / "run").name == "ckpt-40"
